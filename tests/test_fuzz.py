"""A short fuzz run finds nothing, and its judges do catch planted faults."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import distance, size

import refimpl
from refimpl import ConvergenceError, NoEquilibriumError, oracle, textbook

pytest.importorskip("tqdm", reason="the validation extra is not installed")
from validation import fuzz
from validation.fuzz.draw import Draw
from validation.fuzz.exact_game import ExactGame

SOLVE = refimpl.solve
ADVANCE = refimpl.advance


def test_no_generated_case_is_wrong_in_silence(backend):
    outcomes = {seed: fuzz.outcome(seed, [backend]) for seed in range(600)}
    assert {seed: result for seed, result in outcomes.items() if result.verdict == "wrong"} == {}
    assert sum(result.verdict == "right" for result in outcomes.values()) > 500


@pytest.mark.parametrize(
    ("call", "seeds"),
    [
        ("step", [667, 2112, 3390, 4157, 4862]),  # Iterative steps on which Gm + c is mostly cancellation.
        ("Stepper, drift", [10, 33, 57]),  # Matrix-free steps with c ≠ 0.
        ("solve, exact games", [439, 1232, 1369, 2970, 5019]),  # Far starts on singular games.
        ("solve, large games", [126683]),  # Long rows and a condition of 8e9, which need pivoting.
        ("solve, exact games", [8144]),  # Clustered frequencies, on which LAPACK's default SVD can fail.
    ],
)
def test_rare_hard_cases(call, seeds):
    outcomes = {seed: fuzz.outcome(seed, ["numpy"], call) for seed in seeds}
    assert {seed: result for seed, result in outcomes.items() if result.verdict == "wrong"} == {}


def test_real_steps_drift_no_more_than_rounding_explains():
    assert max(row["eps_a_step"] for row in fuzz.drift.measure(3000)) < 4


@pytest.mark.parametrize("seed", range(12))
def test_an_exact_game_is_exact(seed):
    exact = ExactGame(Draw(np.random.default_rng(seed), "numpy"), 2 + 3 * seed)
    Q = exact.Q.toarray()
    assert (np.eye(exact.n) == Q.T @ Q).all()
    centre = exact.coordinates()
    game = exact.game(exact.constant_term(centre))
    assert game.dtype == exact.dtype
    assert (game.toarray() @ Q == Q @ exact.T.toarray()).all()
    assert not (game.toarray() @ (Q @ centre) + game.c).any()


@pytest.mark.parametrize("eta", [1e-9, 0.7, 1e9])
def test_the_closed_form_of_a_long_run_is_that_of_real_steps(eta):
    states = [np.array([1.0, 0])]
    for _ in range(11):
        states.append(oracle.step(refimpl.Game([[0, 3], [-3, 0]]), states[-1], eta).x)
    mean_midpoint = (np.mean(states[1:], axis=0) + np.mean(states[:-1], axis=0)) / 2
    for move, expected in zip(fuzz.advance.moves(eta, 3.0, 11), (states[-1], mean_midpoint), strict=True):
        assert distance([1 + move.real, move.imag], expected) < 1e-14


def plain_cayley(G, eta, backend):
    return textbook.cayley(G, eta)


def leaky_stepper(game, eta, backend):
    return lambda x: SimpleNamespace(x=refimpl.step(game, x, eta).x * (1 - 100 * np.finfo(x.dtype).eps))


def raising(error):
    def solve(*arguments, **options):
        raise error("planted")

    return solve


def solve_ignoring_the_start(game, start, **options):
    return SOLVE(game, **options)


def solve_with_a_hidden_error(*arguments, **options):
    """The error is within the promise, but the estimate does not own up to it."""
    x = SOLVE(*arguments, **options).x
    return SimpleNamespace(x=x * (1 + 1e-7), error_estimate=1e-12 * size(x))


def solve_that_never_denies(game, start, **options):
    try:
        return SOLVE(game, start, **options)
    except NoEquilibriumError:
        return SimpleNamespace(x=start, error_estimate=0.0)


def advance_with_no_bound(*arguments, **options):
    result = ADVANCE(*arguments, **options)
    return SimpleNamespace(x=result.x, average=result.average, error_bound=0.0)


def advance_that_averages_the_kernel_away(*arguments, **options):
    result = ADVANCE(*arguments, **options)
    return SimpleNamespace(x=result.x, average=0.99 * result.average, error_bound=np.inf)


@pytest.mark.parametrize(
    ("call", "name", "fault", "reason"),
    [
        ("cayley", "cayley", plain_cayley, "RᵀR"),
        ("Stepper, drift", "Stepper", leaky_stepper, "the drift"),
        ("step", "step", raising(ConvergenceError), "needless refusal"),
        ("solve, large games", "solve", raising(ConvergenceError), "needless refusal"),
        ("solve", "solve", raising(NoEquilibriumError), "denied"),
        ("solve, exact games", "solve", solve_ignoring_the_start, "The error of x"),
        ("solve, exact games", "solve", solve_with_a_hidden_error, "error_estimate"),
        ("solve", "solve", solve_that_never_denies, "no equilibrium"),
        ("advance, long runs", "advance", advance_with_no_bound, "error_bound"),
        ("advance, long runs", "advance", advance_that_averages_the_kernel_away, "The error of the average"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, call, name, fault, reason):
    monkeypatch.setattr(refimpl, name, fault)
    outcomes = (fuzz.outcome(seed, ["numpy"], call) for seed in range(100))
    assert any(result.verdict == "wrong" and reason in result.reason for result in outcomes)
