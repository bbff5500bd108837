import numpy as np
import pytest
import scipy.sparse as sp
from helpers import FORMS, build, distance, size, skew
from hypothesis import given

from refimpl import Game, oracle
from refimpl._core.arrays import to_host
from refimpl.derivatives import cayley_jvp, cayley_vjp, step_jvp, step_vjp
from refimpl.testing.games import random_game
from refimpl.testing.strategies import decades, games


def complex_step(G, c, x, eta):
    """The imaginary part of a complex step is a derivative that suffers no cancellation."""
    return 2 * np.linalg.solve(np.eye(len(G)) + eta / 2 * G, (x - eta / 2 * c).T).T - x


@given(games(dtypes=[float], max_scale=1), decades(-6, 3))
def test_step_derivatives_match_complex_steps_and_each_other(backend, known, eta):
    n, rng = len(known.G), np.random.default_rng(0)
    (c, dc), (x, dx, w) = rng.standard_normal((2, n)), rng.standard_normal((3, 2, n))
    game = known.game(c)
    dmatrix = rng.standard_normal(game.matrix.shape)
    dG = (dmatrix - dmatrix.T) / 2 if known.A is None else Game.bilinear(dmatrix).toarray()
    change = step_jvp(game, x, eta, dmatrix=dmatrix, dc=dc, dx=dx, deta=0.7, backend=backend)
    i = 1e-30j
    expected = complex_step(known.G + i * dG, c + i * dc, x + i * dx, eta + i * 0.7).imag / 1e-30
    assert distance(change, expected) <= 1e-13 * (1 + eta) * size(expected)
    gradient = step_vjp(game, x, eta, w, backend=backend)
    paired = sum(np.sum(to_host(g) * d) for g, d in zip(gradient, (dmatrix, dc, dx, 0.7), strict=True))
    assert abs(paired - np.sum(w * expected)) <= 1e-13 * (1 + eta) * size(expected) * size(w)


@pytest.mark.parametrize("shape", [5, (3, 4)])
def test_sparse_games_and_operators_have_the_same_gradients(backend, shape):
    known = random_game(shape, "spread", np.random.default_rng(0))
    c, x, w = np.random.default_rng(1).standard_normal((3, len(known.G)))
    dense, sparse, operator = (step_vjp(build(known, c, form, backend), x, 2, w, backend=backend) for form in FORMS)
    assert distance(sparse.matrix.toarray(), dense.matrix) < 1e-13
    assert operator.matrix is None
    assert distance(operator.x, dense.x) + distance(operator.c, dense.c) < 1e-8
    tangents = np.triu(known.G if known.A is None else known.A)
    changes = (
        step_jvp(known.game(c), x, 2, dmatrix=form(tangents), backend=backend) for form in (np.array, sp.csr_array)
    )
    assert distance(*changes) < 1e-14


def test_cayley_derivatives_broadcast(backend):
    rng, G, eta = np.random.default_rng(0), np.stack([skew(5, 0), skew(5, 1)]), np.array([[0.01], [2], [30]])
    dG, deta, W = np.stack([skew(5, 2), skew(5, 3)]), rng.standard_normal((3, 1)), rng.standard_normal((3, 2, 5, 5))
    ahead, behind = (oracle.cayley(G + t * dG, eta + t * deta).R for t in (1e-6, -1e-6))
    change = cayley_jvp(G, eta, dG=dG, deta=deta, backend=backend)
    assert distance(change, (ahead - behind) / 2e-6) < 1e-7
    in_G, in_eta = map(to_host, cayley_vjp(G, eta, W, backend=backend))
    assert (in_G.shape, in_eta.shape) == (G.shape, eta.shape)
    assert np.sum(in_G * dG) + np.sum(in_eta * deta) == pytest.approx(np.sum(W * to_host(change)), rel=1e-12)


def test_the_autograd_primitives_work_in_both_modes():
    pytest.importorskip("autograd", reason="the adapter is optional")
    from autograd.test_util import check_grads

    from numerics import autodiff

    rng = np.random.default_rng(0)
    M, A, (c, x) = rng.standard_normal((5, 5)), rng.standard_normal((2, 3)), rng.standard_normal((2, 5))
    for function, arguments in [
        (lambda M, c, x, eta: autodiff.step(M - M.T, c, x, eta), (M, c, x, 1.3)),
        (lambda *case: autodiff.bilinear_step(*case)[1], (A, c[:2], c[2:], x[:2], x[2:], 1.3)),
        (lambda M, eta: autodiff.cayley(M - M.T, eta), (M, 1.3)),
    ]:
        check_grads(function, tuple(range(len(arguments))), order=1)(*arguments)
    with pytest.raises(NotImplementedError, match="first derivatives"):
        check_grads(lambda eta: autodiff.cayley(M - M.T, eta), order=2)(1.3)


def test_losses_give_the_field_and_its_jacobian():
    anp = pytest.importorskip("autograd.numpy", reason="the adapter is optional")
    from numerics.autodiff import Losses

    def loss(u, v):
        return anp.sum(u**2 * v)

    x, v = np.array([2.0, 3]), np.array([1.0, 10])
    zero_sum, general = Losses(loss, 1), Losses(loss, 1, lambda u, v: anp.sum(u * v**2))
    assert (zero_sum.field(x).tolist(), zero_sum.jvp(x, v).tolist()) == ([12, -4], [46, -4])
    assert (general.field(x).tolist(), general.jvp(x, v).tolist()) == ([12, 12], [46, 46])
    x[0] = 1
    assert zero_sum.jvp(x, v).tolist() == [26, -2]
