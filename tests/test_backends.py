import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from helpers import G3, J, distance, size, skew

from refimpl import Game, Stepper, advance, cayley, skew_schur, solve, step
from refimpl._core.arrays import on_device, to_host
from refimpl.backend import MissingBackendError, limits, registry, resolve
from validation.bench.timing import peak_memory

ROOT = Path(__file__).parents[1]


def banded(n):
    return sp.diags([1.0, -0.7, 0.2], [0, 1, -40], shape=(n, n + 3), format="csr")


def work(backend):
    """Enough of each kernel to start its threads."""
    R = cayley(np.tile(skew(6), (30_000, 1, 1)), 2, backend=backend)
    x = step(Game.bilinear(banded(250_000)), np.ones(500_003), 1, solver="minres", backend=backend).x
    return float(R.sum()), float(x.sum())


def test_threads_get_the_same_bits(backend):
    stepper = Stepper(Game(skew(80)), 5, backend=backend)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(work, [backend] * 6))) == 1
        assert len(set(pool.map(lambda x: float(stepper(x).x.sum()), np.ones((200, 80))))) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_works_after_its_parent_did(backend):
    expected = work(backend)
    # CUDA itself does not survive a fork.
    with multiprocessing.get_context("spawn" if backend == "cupy" else "fork").Pool(1) as pool:
        assert pool.apply_async(work, [backend]).get(120) == expected


def test_numba_runs_where_no_cache_can_be_written(backend, tmp_path):
    if backend != "numba":
        pytest.skip("only numba writes beside its source")
    for package in ("refimpl", "numerics"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the place of each cache folder stops even the superuser.
    for blocker in ("numerics/numba_backend/__pycache__", "home"):
        (tmp_path / blocker).touch()
    env = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home"), "PYTHONPATH": str(tmp_path)}
    code = "from refimpl import *; print(step(Game([[0, 1], [-1, 0]]), [1, 0], 1, solver='minres', backend='numba').x)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True) == "[0.6 0.8]\n"


def test_a_backends_own_arrays_go_in_and_come_out(backend):
    on = resolve(backend).asarray
    for matrix in (on(G3), on(sp.csr_matrix(G3))):
        for game in (Game(matrix), Game.bilinear(matrix, on(G3[0]), on(G3[1]))):
            x = on(np.ones(game.n))
            results = step(game, x, 1).x, Stepper(game, 1)(x).x, advance(game, x, 1, 1).x
            assert distance(results[0], results[1]) + distance(results[0], results[2]) < 1e-13
            for result in (*results, solve(game, x).x, skew_schur(game).Q, cayley(on(J), 1)):
                assert on_device(result) == (backend == "cupy")


@pytest.mark.parametrize("per_row", [1, 6, 12, 40, 300, "hub"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_products_of_any_density(backend, per_row, dtype):
    A = sp.random_array((3000, 2001), density=(3 if per_row == "hub" else per_row) / 2001, rng=0, dtype=dtype)
    A = sp.vstack([A, np.ones((1, 2001), dtype)]) if per_row == "hub" else A
    game, kernels = Game.bilinear(A), resolve(backend)
    for count in (1, 3):
        x = np.random.default_rng(0).standard_normal((count, game.n)).astype(dtype)
        expected = 0.5 * np.hstack([x[:, A.shape[0] :] @ A.T, -x[:, : A.shape[0]] @ A])
        out = kernels.xp.empty(x.shape, dtype)
        squares = game.operator(kernels).multiply(kernels.asarray(x), out, 0.5)
        assert distance(out, expected) <= 30 * np.finfo(dtype).eps * size(expected)
        assert float(squares) == pytest.approx(size(expected) ** 2, rel=1e-5)


def test_a_failed_factorisation_raises(backend):
    kernels = resolve(backend)
    with pytest.raises(np.linalg.LinAlgError):
        kernels.lu(kernels.xp.ones((3, 3)))
    with pytest.raises(np.linalg.LinAlgError):
        kernels.gram_cholesky(kernels.xp.ones((4, 3)), 2.0**40)


def test_the_planes_are_found_when_lapacks_fast_svd_fails(monkeypatch):
    lapack_svd = scipy.linalg.svd

    def unreliable(A, lapack_driver="gesdd", **options):
        if lapack_driver == "gesdd":
            raise np.linalg.LinAlgError("SVD did not converge")
        return lapack_svd(A, lapack_driver=lapack_driver, **options)

    monkeypatch.setattr(scipy.linalg, "svd", unreliable)
    for game in (Game(skew(9)), Game.bilinear(skew(101))):
        form = skew_schur(game)
        assert distance(form.Q @ form.T @ form.Q.T, game.toarray()) < 1e-12


def peak_bytes(call, backend):
    call()
    return peak_memory(call, backend == "cupy")


@pytest.mark.parametrize("two_players", [False, True])
def test_a_matrix_free_step_needs_a_few_vectors(backend, two_players):
    A, on = banded(200_000), resolve(backend).asarray
    game = Game.bilinear(A, np.ones(200_000)) if two_players else Game(A[:, :-3] - A[:, :-3].T, np.ones(200_000))
    x = on(np.ones(game.n))
    assert peak_bytes(lambda: step(game, x, 5, backend=backend), backend) <= 12 * x.nbytes


@pytest.mark.parametrize(("n", "eta"), [(2, 1), (7, 1), (7, 1e6), (40, 1e6)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_batched_call_stays_within_twice_its_output(backend, n, eta, dtype):
    G = resolve(backend).asarray(np.tile(skew(n).astype(dtype), (2_000_000 // n**2, 1, 1)))
    assert peak_bytes(lambda: cayley(G, eta, backend=backend), backend) <= 2 * G.nbytes
    assert distance(to_host(cayley(G, eta, backend=backend))[-1], cayley(G[0], eta)) < 1e-5 * eta


def test_a_missing_backend_is_an_error_and_no_fallback():
    code = "import sys, refimpl; sys.modules['numba'] = None; refimpl.cayley([[0]], 1, backend='numba')"
    failed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Install the numba extra" in failed.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.parametrize(
    ("file", "definitions"),
    [
        ("batched.cu", "typedef float T; constexpr int N = 5, OWN = 1, WARPS = 2, STIFF = 1;"),
        ("batched.cu", "typedef double T; constexpr int N = 32, OWN = 2, WARPS = 2, STIFF = 0;"),
        ("krylov.cu", "typedef double T; constexpr int LANES = 4;"),
    ],
)
def test_the_cuda_kernels_compile(tmp_path, file, definitions):
    (tmp_path / file).write_text(definitions + (ROOT / "numerics" / "cupy_backend" / file).read_text())
    subprocess.run(["nvcc", "-cubin", "-o", "kernel.cubin", file], cwd=tmp_path, check=True)
    assert (tmp_path / "kernel.cubin").stat().st_size


def test_the_cuda_kernel_has_the_limits_of_the_other_backends():
    source = (ROOT / "numerics" / "cupy_backend" / "batched.cu").read_text("ascii")
    for name in ("MOST_POLISHING_STEPS", "POLISHABLE_SQUARED_DEFECT", "NEGLIGIBLE_DEFECT"):
        assert f" {name} = {getattr(limits, name)};" in source


@pytest.mark.parametrize(("name", "remedy"), [("cupy", "CUDA Toolkit"), ("other", "Install what it needs")])
def test_a_missing_backend_says_what_to_install(monkeypatch, name, remedy):
    registered = EntryPoints([EntryPoint(name, "no_such_module:Backend", registry.ENTRY_POINT_GROUP)])
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: registered)
    monkeypatch.setattr(registry, "_load", registry._load.__wrapped__)
    with pytest.raises(MissingBackendError, match=f"no_such_module.*{remedy}"):
        resolve(name)


def recording_subclass(backend, method, calls):
    """An instance of a subclass with no name of its own, which notes each call of one method."""
    parent = type(resolve(backend))

    def override(self, *arguments, **options):
        calls.append(method)
        return getattr(parent, method)(self, *arguments, **options)

    return type("Recording", (parent,), {method: override})()


@pytest.mark.parametrize(
    ("method", "solver"), [("lu", "direct"), ("skew_planes", "schur"), ("multiplier", "minres"), ("recur", "minres")]
)
def test_a_subclass_is_called_on_a_game_that_its_parent_has_stepped(backend, method, solver):
    game = Game(skew(40))
    expected = step(game, np.ones(40), 1, solver=solver, backend=backend).x
    for calls in ([], []):
        result = step(game, np.ones(40), 1, solver=solver, backend=recording_subclass(backend, method, calls))
        assert calls
        assert distance(result.x, expected) == 0


def test_a_subclass_is_called_on_a_batch_of_tiny_matrices(backend):
    calls = []
    method = "inverse" if backend == "numpy" else "small_cayley"
    R = cayley(np.tile(J, (100, 1, 1)), 1, backend=recording_subclass(backend, method, calls))
    assert calls
    assert distance(R[-1], [[0.6, -0.8], [0.8, 0.6]]) < 1e-15
