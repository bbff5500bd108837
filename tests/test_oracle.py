from fractions import Fraction

import numpy as np
import pytest
from helpers import G3, J, eps, exact_step, in_form, rational, skew, squared_error
from hypothesis import given
from hypothesis import strategies as st

from refimpl import ConvergenceError, Game, oracle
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
    assert error <= total.doubt()[0] * (1 + 1e-9)
