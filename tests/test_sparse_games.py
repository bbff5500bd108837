"""Sparse and matrix-free games that are hard for one family of solvers or another."""

import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import distance, incidence, size
from scipy.sparse.linalg import aslinearoperator

from refimpl import ConvergenceError, Game, Stepper, solve, step
from refimpl._core.arrays import to_host
from refimpl.backend import Backend, fill, sparse_lu
from refimpl.derivatives import step_vjp


def path(n):
    return incidence(np.arange(n - 1), np.arange(1, n))


def tree(n):
    return incidence(np.arange(1, n), np.arange(n - 1) // 2)


def grid(*sides):
    nodes = np.arange(np.prod(sides)).reshape(sides)
    layers = [np.moveaxis(nodes, axis, 0) for axis in range(len(sides))]
    return incidence(*(np.concatenate([layer[cut].ravel() for layer in layers]) for cut in (np.s_[:-1], np.s_[1:])))


def bordered(n):
    return sp.vstack([np.ones((1, n)), path(n)], format="csr")


GRAPHS = {
    "bordered": (lambda: bordered(10_000), "direct"),
    "tree": (lambda: tree(20_000), "direct"),
    "cube": (lambda: grid(22, 22, 22), "minres"),
}


@pytest.mark.parametrize("eta", [1e3, 1e6, 1e8, 1e13, 1e200])
@pytest.mark.parametrize("name", GRAPHS)
def test_every_step_size_goes_to_the_solver_that_suits_the_graph(name, eta):
    matrix, solver = GRAPHS[name]
    game = Game.bilinear(matrix())
    x = np.random.default_rng(0).standard_normal(game.n)
    result = step(game, x, eta)
    assert result.solver == solver
    assert result.operator_calls < 1000
    assert size(result.x) == pytest.approx(size(x), rel=1e-14)
    assert size(result.x - x + eta * game.field(result.midpoint)) <= max(2e-10, 1e-13 * eta) * size(x)


@pytest.mark.parametrize("wrap", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("eta", [1e14, 1e200])
def test_a_very_stiff_step_is_still_accurate(wrap, eta):
    """It reverses all but the kernel, which is the constants on the nodes and the cycles on the edges."""
    A, rng = grid(12, 12, 12), np.random.default_rng(0)
    u, v = A @ rng.standard_normal(A.shape[1]), rng.standard_normal(A.shape[1])
    result = step(Game.bilinear(wrap(A)), np.concatenate([u, v]), eta)
    assert distance(result.x, np.concatenate([-u, 2 * v.mean() - v])) < 1e-8 * size(u)


def test_a_dense_row_does_not_fill_in():
    class Watching(Backend):
        def sparse_lu(self, factors):
            self.entries = factors.nnz
            return super().sparse_lu(factors)

    A, backend = bordered(10_000), Watching()
    centre = np.random.default_rng(0).standard_normal(20_000)
    result = solve(Game.bilinear(A, -A @ centre[10_000:], -A.T @ centre[:10_000]), backend=backend)
    assert distance(result.x, centre) < 1e-8 * size(centre)
    assert backend.entries < 10 * A.nnz


def test_the_estimate_of_the_fill_tells_graphs_apart():
    flops = {}
    for name, A in {"tree": tree(30_000), "square": grid(170, 170), "cube": grid(31, 31, 31)}.items():
        flops[name] = fill.factorisation_flops(A.T @ A) / A.shape[1]
    assert flops["tree"] < 1000 < flops["square"] < 20_000 < flops["cube"]


def test_without_memory_for_a_factorisation_products_take_over_or_name_the_remedy(monkeypatch):
    def refuse(*_, **__):
        raise MemoryError

    monkeypatch.setattr(sparse_lu, "splu", refuse)
    game = Game.bilinear(tree(8000))
    assert Stepper(game, 100)(np.ones(game.n)).solver == "minres"
    game = Game.bilinear(path(8000))
    with pytest.raises(ConvergenceError, match="did not fit in memory"):
        step(game, np.arange(game.n), 1e5, max_calls=50)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send Ctrl-C to one process")
def test_ctrl_c_ends_a_factorisation_that_would_take_minutes():
    code = """if True:
        import signal, numpy as np, scipy.sparse as sp, refimpl
        from refimpl.backend import sparse_lu
        signal.signal(signal.SIGINT, signal.default_int_handler)
        splu = sparse_lu.splu
        sparse_lu.splu = lambda *given, **options: (print(flush=True), splu(*given, **options))[1]
        line = sp.diags([-1.0, 1.0], [-1, 1], shape=(60, 60))
        game = refimpl.Game(sp.kronsum(sp.kronsum(line, line), line))
        refimpl.step(game, np.ones(game.n), 100, solver="direct")
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()


def test_factors_that_live_until_the_exit_leave_quietly():
    code = "import scipy.sparse as sp, refimpl; s = refimpl.Stepper(refimpl.Game.bilinear(sp.identity(5000)), 1e4)"
    done = subprocess.run([sys.executable, "-c", f"{code}; print(s([1] * 10000).solver)"], capture_output=True)
    assert (done.stdout.strip(), done.stderr) == (b"direct", b"")


@pytest.mark.parametrize("wrap", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("eta", [0.3, 40])
def test_iterative_steps_keep_the_distance_to_the_equilibrium(backend, wrap, eta):
    if backend == "cupy":
        wrap = sp.csr_array
    A = grid(9, 9)
    u, v = (np.random.default_rng(0).integers(-9, 9, n).astype(float) for n in A.shape)
    stepper = Stepper(Game.bilinear(wrap(A), -A @ v, -A.T @ u), eta, solver="minres", backend=backend)
    centre = np.concatenate([u, v])
    x = np.zeros(len(centre))
    for _ in range(30):
        x = to_host(stepper(x).x)
    assert distance(x, centre) == pytest.approx(size(centre), rel=1e-14)


def test_a_sparse_gradient_needs_little_more_memory_than_the_step():
    game = Game.bilinear(sp.random_array((500, 500), density=0.2, rng=0))
    x = np.random.default_rng(0).standard_normal((200, game.n))
    peaks = []
    for call in (lambda: step(game, x, 0.01), lambda: step_vjp(game, x, 0.01, x)):
        tracemalloc.start()
        call()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 3 * peaks[0]
