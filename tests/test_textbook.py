"""The textbook agrees with the oracle on mild steps, and stops being accurate where it says."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse.linalg
from helpers import G3, J, distance, orthogonality, size, skew
from hypothesis import given
from hypothesis import strategies as st

from refimpl import Game, oracle, textbook

SIZES = st.integers(1, 24)
SEEDS = st.integers(0, 1000)


def problem(n, seed):
    """A G of norm at most 1, with c and x."""
    G = skew(n, seed)
    c, x = np.random.default_rng(seed).standard_normal((2, n))
    return G / max(1, np.linalg.norm(G, 2)), c, x


def error_of(x_next, G, c, x, eta):
    exact = oracle.step(Game(G, c), x, eta).x
    return distance(x_next, exact) / max(size(x), size(exact))


@given(SIZES, SEEDS, st.floats(1e-3, 10))
def test_cayley_and_the_step(n, seed, eta):
    G, c, x = problem(n, seed)
    assert distance(textbook.cayley(G, eta), oracle.cayley(G, eta).R) < 1e-13
    assert error_of(textbook.step(G, c, x, eta), G, c, x, eta) < 1e-13


@given(st.floats(-100, 100), st.floats(1e-3, 100))
def test_the_angle_is_that_of_the_exact_step(omega, eta):
    theta = textbook.rotation_angle(omega, eta)
    assert distance(oracle.cayley(omega * J, eta).R[:, 0], [np.cos(theta), np.sin(theta)]) < 1e-15


@given(SIZES, SEEDS, st.floats(1e-3, 1))
def test_the_fixed_point_iteration_converges_on_short_steps(n, seed, eta):
    G, c, x = problem(n, seed)
    assert error_of(textbook.fixed_point_step(G, c, x, eta, 60), G, c, x, eta) < 1e-13


@given(SIZES, SEEDS, st.floats(1e-3, 30), st.sampled_from([1, 10]))
def test_the_minimal_residual_iteration_converges_and_stays(n, seed, eta, excess):
    G, c, x = problem(n, seed)
    iterations = excess * int(20 * (1 + eta))
    assert error_of(textbook.minimal_residual_step(G, c, x, eta, iterations), G, c, x, eta) < 1e-12


@pytest.mark.parametrize("n", [2, 3, 4, 6])
def test_it_stays_at_an_answer_that_it_reaches_in_n_iterations(n):
    for seed in range(50):
        G, c, x = problem(n, seed)
        assert distance(textbook.minimal_residual_step(G, c, x, 1, 40), textbook.step(G, c, x, 1)) < 1e-13


@pytest.mark.parametrize("iterations", [1, 2, 3, 8])
def test_its_iterates_are_those_of_gmres(iterations):
    G, c, x = problem(20, 0)
    m, _ = scipy.sparse.linalg.gmres(np.eye(20) + 5 * G, x - 5 * c, rtol=0, restart=iterations, maxiter=1)
    assert distance(textbook.minimal_residual_step(G, c, x, 10, iterations), 2 * m - x) < 1e-12


def test_restarts_find_the_nearest_equilibrium():
    x = np.array([1.0, -2, 5])
    c = G3 @ [3, 1, 4]
    nearest = x - np.linalg.pinv(G3) @ (G3 @ x + c)
    assert distance(textbook.solve(G3, c, x, 10, 15), nearest) < 1e-12
    assert size(textbook.solve(J, [0, 0], [1, 0], 2, 6)) == pytest.approx(2**-3)


def test_each_stops_being_accurate_where_it_says():
    assert orthogonality(textbook.cayley(skew(5), 1e12)) > 1e-8
    assert abs(size(textbook.step(skew(5), np.zeros(5), np.eye(5)[0], 1e12)) - 1) > 1e-8
    assert size(textbook.fixed_point_step(J, [0, 0], [1, 0], 2.2, 100)) > 1e3
    assert size(textbook.solve(G3, [3, -2, 1], [0, 0, 0], 2, 100)) == pytest.approx(100 * np.sqrt(14))


def test_the_tutorials_figure_is_drawn(tmp_path):
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    script = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "orbits.py"))
    script["draw"]().savefig(tmp_path / "orbits.png")
    distances = [distance(script["orbit"](method)[-1], script["EQUILIBRIUM"]) for method in script["METHODS"].values()]
    assert distances == pytest.approx([1.25**4.5, 1, 0.5**4.5])
