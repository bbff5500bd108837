"""SciPy's ``least_squares`` as a rival on the RNN: one call on all the training sequences, with the exact Jacobian.

Its method "lm" is left out. That needs at least as many residuals as parameters, and the network has 400 of the one
and over 1,100 of the other. "trf" is the same kind of method, with a trust region in place of the damping.
"""

import numpy as np
from scipy.optimize import least_squares
from scipy.sparse.linalg import LinearOperator

from refimpl._core.arrays import Array, to_host
from validation.experiments.path import SolverPath
from validation.experiments.rnn import BATCH, Forecasting
from validation.experiments.series import TRAIN
from validation.experiments.task import Setting

STEPS_AN_ITERATION = TRAIN // BATCH
"""An iteration sees every sequence once, so it counts as the steps of an epoch."""

TOLERANCE = 1e-15
"""For the length of a step, and for LSMR. The defaults would stop a fit that is still improving."""


class Fit:
    """Residuals whose squares add up to the mean squared error, plus ridge·‖x‖².

    They are a function of the change d = x − x₀. SciPy then starts with a trust region of radius ``x_scale``, so that
    tuning can choose it.
    """

    def __init__(self, problem: Forecasting, ridge: float, path: SolverPath) -> None:
        self.batch = problem.part(slice(TRAIN))
        self.backend = problem.model.backend
        self.targets = to_host(self.batch.targets)[0]
        self.x0 = to_host(problem.start())[0]
        self.weight = np.sqrt(ridge)
        self.path = path
        self._d = np.zeros_like(self.x0)
        self._x = self.backend.asarray(self.x0)

    def _point(self, d: Array) -> Array:
        """x₀ + d. For the same d it is the same array, so that the Jacobian reuses the residuals' forward pass."""
        if not np.array_equal(d, self._d):
            self._d = d.copy()
            self._x = self.backend.asarray(self.x0 + d)
        return self._x

    def residuals(self, d: Array) -> Array:
        self.path.field_calls += 1
        errors = (to_host(self.batch.outputs(self._point(d))) - self.targets) / np.sqrt(TRAIN)
        if not self.weight:
            return errors
        return np.concatenate([errors, self.weight * (self.x0 + d)])

    def jacobian(self, d: Array) -> Array | LinearOperator:
        """K. With a ridge it is [K; √ridge·I], as an operator, since the matrix would be four times as large."""
        self.path.operator_calls += 1
        K = to_host(self.batch.factor(self._point(d)))
        if not self.weight:
            return K
        size = len(d)
        return LinearOperator(
            (TRAIN + size, size),
            matvec=lambda v: np.concatenate([K @ v, self.weight * v]),
            rmatvec=lambda w: K.T @ w[:TRAIN] + self.weight * w[TRAIN:],
            dtype=K.dtype,
        )


def by_least_squares(problem: Forecasting, setting: Setting, path: SolverPath) -> None:
    """With ``inner`` in the setting, each linear problem gets so many iterations of LSMR. Otherwise it is factored."""
    fit = Fit(problem, setting.get("ridge", 0), path)

    def after_an_iteration(d: Array) -> None:
        for _ in range(STEPS_AN_ITERATION):
            path.visit(fit.x0 + d)
        if path.spent:
            raise StopIteration

    linear_solver = "exact"
    linear_options = {}
    if "inner" in setting:
        linear_solver = "lsmr"
        linear_options = {"maxiter": int(setting["inner"]), "atol": TOLERANCE, "btol": TOLERANCE}
    least_squares(
        fit.residuals,
        np.zeros_like(fit.x0),
        fit.jacobian,
        method=setting["method"],
        x_scale=setting["x_scale"],
        tr_solver=linear_solver,
        tr_options=linear_options,
        ftol=None,
        xtol=TOLERANCE,
        gtol=None,
        callback=after_an_iteration,
    )
