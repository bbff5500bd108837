import ast
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from helpers import G3, J, eps, exact_step, in_form, rational, skew, squared_error
from hypothesis import given
from hypothesis import strategies as st

from refimpl import ConvergenceError, Game, oracle
from refimpl._core import inputs
from refimpl.backend import Backend
from refimpl.oracle.exact import Sum
from refimpl.testing.strategies import decades, games, vectors


def assert_certified(result, G, c, x, eta):
    exact = exact_step(G, c, x, eta)
    error = squared_error(result.x, exact)
    assert error <= Fraction(result.error_bound) ** 2
    assert error <= Fraction(4 * eps(x)) ** 2 * max((exact**2).sum(), (rational(x) ** 2).sum())


@given(games(max_size=7), decades(-8, 13), st.data())
def test_step_is_within_four_eps_of_rational_arithmetic(known, stiffness, data):
    x, c = (data.draw(vectors(len(known.G), known.G.dtype)) for _ in range(2))
    eta = stiffness / (known.norm or 1)
    assert_certified(oracle.step(known.game(c), x, eta), known.G, c, x, eta)


@given(games(max_size=5), decades(-3, 13))
def test_cayley_bound_covers_its_rational_error(known, stiffness):
    n, eta = len(known.G), stiffness / (known.norm or 1)
    result = oracle.cayley(known.G, eta)
    exact = np.column_stack([exact_step(known.G, np.zeros(n), column, eta) for column in np.eye(n)])
    assert result.R.dtype == known.G.dtype
    assert squared_error(result.R, exact) <= Fraction(result.error_bound) ** 2
    assert result.error_bound <= 4 * eps(known.G) * np.sqrt(n)


@given(games(max_size=5, dtypes=[float]), decades(13, 40), st.data())
def test_past_its_limit_it_certifies_or_raises(known, stiffness, data):
    x, c = (data.draw(vectors(len(known.G))) for _ in range(2))
    eta = stiffness / (known.norm or 1)
    try:
        result = oracle.step(known.game(c), x, eta)
    except ConvergenceError:
        return
    assert_certified(result, known.G, c, x, eta)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("eta", [1.0, 1e12])
def test_extreme_scales(scale, eta):
    x, c = np.array([1, 0.3, -2]), np.array([0.1, 0.7, 0.2])
    assert_certified(oracle.step(Game(G3, c * scale), x * scale, eta), G3, c * scale, x * scale, eta)
    G = G3 * scale
    assert_certified(oracle.step(Game(G, c * scale), x, eta / scale), G, c * scale, x, eta / scale)


def test_a_larger_singular_game_at_the_limit():
    G, x = skew(21), np.linspace(-1, 1, 21)
    assert_certified(oracle.step(Game(G, x[::-1]), x, 1e13), G, x[::-1], x, 1e13)


def test_stacks_have_one_bound_each():
    result = oracle.step(Game(in_form(J, "sparse")), [[[1, 0]], [[0, 0]]], 1)
    assert result.x.tolist() == [[[0.6, 0.8]], [[0, 0]]]
    assert result.error_bound.shape == (2, 1)
    assert oracle.cayley(J, [1, 3]).R.tolist() == [
        [[0.6, -0.8], [0.8, 0.6]],
        [[-5 / 13, -12 / 13], [12 / 13, -5 / 13]],
    ]


def test_it_refuses_what_it_cannot_certify():
    with pytest.raises(TypeError, match="entries"):
        oracle.step(Game(in_form(J, "operator")), [1, 0], 1)
    with pytest.raises(ConvergenceError, match="1e13"):
        oracle.cayley(G3, 1e200)


@given(st.lists(st.tuples(decades(-30, 30), st.floats(-1, 1, width=32)), min_size=1, max_size=20))
def test_the_double_double_sum_knows_its_own_error(terms):
    total = Sum(np.zeros(1))
    for a, b in terms:
        total.add_product(a, np.array([b]))
    error = abs(Fraction(total.value()[0]) - sum(Fraction(a) * Fraction(b) for a, b in terms))
    assert error <= total.error_bound()[0] * (1 + 1e-9)


def monotone(n, rank, skew_share, seed):
    """BBᵀ plus a skew matrix, of small integers, so that G + Gᵀ is exactly semidefinite, and singular if rank < n."""
    rng = np.random.default_rng(seed)
    B = rng.integers(-9, 10, (n, rank))
    K = rng.integers(-9, 10, (n, n))
    return (B @ B.T + skew_share * (K - K.T)).astype(float)


def assert_certifies(G, c, x, eta):
    x_next, bounds = oracle.certify(G, c, x[None], eta, x.dtype)
    assert x_next.dtype == x.dtype
    assert_certified(oracle.CertifiedStep(x_next[0], bounds[0]), G, c, x, eta)


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([0, 1, 1000]), decades(-8, 13), st.data())
def test_certify_takes_any_monotone_matrix(n, rank, skew_share, eta_times_norm, data):
    dtype = data.draw(st.sampled_from([np.dtype("f"), np.dtype("d")]))
    G = monotone(n, rank, skew_share, seed=data.draw(st.integers(0, 99))).astype(dtype)
    x, c = (data.draw(vectors(n, dtype)) for _ in range(2))
    assert_certifies(G, c, x, eta_times_norm / float(np.linalg.norm(G, 2) or 1))


@pytest.mark.parametrize("eta", [1e-3, 1.0, 1e11])
def test_certify_takes_a_matrix_that_is_far_from_normal(eta):
    G = np.asfortranarray(2 * np.tri(12) - np.eye(12))  # G + Gᵀ is all twos, of rank one.
    assert_certifies(G, np.zeros(12), np.cos(np.arange(12)) * 1e-250, eta)


def test_certify_bears_rounding_and_refuses_a_matrix_that_is_not_monotone():
    G = np.diag([1, -1e-7])
    assert_certifies(G, np.ones(2), np.ones(2), 9e6)
    with pytest.raises(ValueError, match="not monotone"):
        oracle.certify(G, None, np.eye(2), 2e7, float)
    with pytest.raises(ValueError, match="NaN"):
        oracle.certify(G * np.nan, None, np.eye(2), 1, float)


def test_a_nearly_skew_matrix_stands_for_its_skew_part(monkeypatch):
    with pytest.raises(ValueError, match="not skew"):
        oracle.cayley(G3 + 1e-12 * np.eye(3), 1)
    monkeypatch.setattr(inputs, "skew_part", lambda G: 0 * G)
    for scale in (1.0, 2.0**1022):
        nearly_skew = (G3 + 1e-14 * np.eye(3)) * scale
        assert (oracle.cayley(nearly_skew, 1e12 / scale).R == oracle.cayley(G3, 1e12).R).all()


def test_it_imports_only_input_checks_types_and_errors():
    allowed = {
        "refimpl._core": {"inputs"},
        "refimpl._core.arrays": {"Array", "EPS", "FLOAT64", "to_host"},
        "refimpl._core.errors": {"ConvergenceError"},
        "refimpl.games.game": {"Game", "require_game"},
    }
    for file in Path(oracle.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("refimpl") for alias in node.names), file
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("refimpl"):
                names = {alias.name for alias in node.names}
                assert node.module.startswith("refimpl.oracle") or names <= allowed[node.module], file


def test_it_answers_when_every_kernel_of_the_backend_is_broken(monkeypatch):
    cases = [Game(G3, [1, 2, 3]), Game.bilinear(in_form(G3[:2], "sparse"), [1, 2])]
    for name in dir(Backend):
        if callable(getattr(Backend, name)) and not name.startswith("_") and name != "asarray":
            monkeypatch.setattr(Backend, name, None)
    for game in cases:
        x = np.ones(game.n)
        assert_certified(oracle.step(game, x, 3.0), game.toarray(), game.c, x, 3.0)
    assert oracle.cayley(J, 1).R.tolist() == [[0.6, -0.8], [0.8, 0.6]]
