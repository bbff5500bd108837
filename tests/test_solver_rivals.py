"""The rivals of ``heads`` and ``rnn`` that run their own loop: they solve their problems, under the common clock."""

from itertools import count

import numpy as np
import pytest
from helpers import distance

pytest.importorskip("matplotlib", reason="the validation extra is not installed")

from refimpl.backend import NUMPY
from validation.experiments import heads_solvers, rnn_solver, tasks_of
from validation.experiments.job import Conditions, Job
from validation.experiments.path import SolverPath
from validation.experiments.runs import run
from validation.experiments.series import TRAIN
from validation.experiments.solving import start_training
from validation.experiments.task import Budget, Context, settings

LSMR = {"method": "trf", "x_scale": 1.0, "inner": 5, "ridge": 1e-4}


def problem(experiment, task, setting):
    return tasks_of(experiment)[task].problem(Context([0], setting, False, True, NUMPY, None))


def solved(solver, setting, steps):
    """The problem of policy evaluation, and a solver's path on it."""
    walk = problem("heads", "policy", setting)
    path = SolverPath(Budget(steps=steps), clock=count().__next__)
    solver(walk, setting, path)
    return walk, path


@pytest.mark.parametrize(
    ("row", "solver"), [("direct", heads_solvers.direct), ("least_squares", heads_solvers.by_least_squares)]
)
def test_one_pass_and_one_solve_reach_the_equilibrium(row, solver):
    method = tasks_of("heads")["policy"].methods[row]
    walk, path = solved(solver, method.fixed | settings(method.grid)[0], steps=1000)
    assert (len(path.visits), path.field_calls) == (100, 1)
    figures = walk.test(path.visits[-1].x[None])
    assert figures["score"] < 1e-9
    assert 0.01 < figures["value_error"] < 0.03


def test_both_solvers_take_the_same_steps_with_a_ridge():
    setting = {"pooled": False, "every": 1, "ridge": 0.1, "method": "lm", "x_scale": 1.0, "evaluations": 2}
    _, direct = solved(heads_solvers.direct, setting, steps=3)
    _, by_scipy = solved(heads_solvers.by_least_squares, setting, steps=3)
    assert distance(direct.visits[0].x, direct.visits[-1].x) > 0.01
    assert distance(direct.visits[-1].x, by_scipy.visits[-1].x) < 1e-10


@pytest.mark.parametrize("ridge", [0, 1e-3])
def test_scipy_gets_the_rnns_loss_and_its_exact_jacobian(ridge):
    forecasting = problem("rnn", "clean", {})
    fit = rnn_solver.Fit(forecasting, ridge, SolverPath(Budget(), clock=count().__next__))
    d, direction = np.random.default_rng(0).standard_normal((2, len(fit.x0))) / 100
    x = fit.x0 + d
    residuals = fit.residuals(d)
    assert residuals @ residuals == pytest.approx(forecasting.part(slice(TRAIN)).mean_squared_error(x) + ridge * x @ x)

    J = fit.jacobian(d)
    difference = (fit.residuals(d + 1e-4 * direction) - fit.residuals(d - 1e-4 * direction)) / 2e-4
    np.testing.assert_allclose(J @ direction, difference, atol=1e-9)
    assert (J.T @ residuals) @ direction == pytest.approx(residuals @ difference)


def test_a_checkpoint_sees_only_what_the_solver_had_by_then():
    training = start_training(Job(Conditions("rnn", "numpy"), "noisy", "rnn_least_squares", (0,), (LSMR,), False))
    training.clock = count().__next__  # A second passes with each step.
    whole = Budget(seconds=24)
    training.train(until=whole.part(1 / 3), whole=whole)
    assert (training.seconds, training.operator_calls) == (8, 2)
    early = training.problem.score(training.x)
    training.train(until=whole, whole=whole)
    assert (training.seconds, training.operator_calls) == (24, 4)
    assert training.problem.score(training.x) < early


def test_a_stack_of_solver_runs_is_its_single_runs(backend):
    conditions = Conditions("rnn", backend, quick=True)
    stack = run(Job(conditions, "noisy", "rnn_least_squares", (3, 4), (LSMR, LSMR), tuning=False))
    (alone,) = run(Job(conditions, "noisy", "rnn_least_squares", (4,), (LSMR,), tuning=False))
    assert stack[0]["score"] != stack[1]["score"] == alone["score"]


@pytest.mark.parametrize("experiment", ["heads", "rnn"])
def test_every_row_is_tuned_on_its_own_grid(experiment):
    for task in tasks_of(experiment).values():
        assert task.tuning_seeds >= 2
        assert all(method.like is None and len(settings(method.grid)) >= 6 for method in task.methods.values())
