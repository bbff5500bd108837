r"""The midpoint optimiser for nonlinear games.

With S = M^(-1/2) for the metric M, it solves (I + h S J S) y = S F(x). The midpoint is m = x − hSy and the
step is x⁺ = 2m − x. If the model J is right, y equals g = S F(m), so ‖g − y‖/‖y‖ measures its error.
"""

from typing import Any, NamedTuple

import numpy as np

from . import inputs
from .arrays import EPS, Array, row_norms, to_host
from .errors import ConvergenceError
from .linearization import Jacobian, SampleSpace, Solution, finite_differences
from .optimizer import Evaluator, Optimizer, Product, State, blend_square, moved
from .solvers.refinement import Budget

_MOST_REJECTIONS = 60
_NEWTON_ITERATIONS = 20
_METRIC_DECAY, _METRIC_EPS = 0.999, 1e-8


class _Trial(NamedTuple):
    """A step of x − η·S·direction. ``error`` is 1 at the tolerance, and inf if there is no solution."""

    midpoint: Array
    direction: Array
    residual: np.ndarray
    converged: np.ndarray
    error: np.ndarray


def _adam_scale(square: Array, eps: Array, one: Array) -> Array:
    return one / np.sqrt(np.sqrt(square) + eps)


class Midpoint(Optimizer):
    r"""The linearly implicit step :math:`\Delta = -\eta (M + hJ)^{-1} F(x)`, with :math:`h = \eta/2`.

    ``step(x, field, jvp=None, cross=None, curvature=None)`` takes J to be the sum of the parts given:

    - ``jvp(x, v)``, any product, as a rule the Jacobian's;
    - ``cross``, a dense A that stands for [[0, A], [−Aᵀ, 0]];
    - ``curvature``, positive semidefinite: a product, or a dense K that stands for KᵀK.

    Given none, J is the whole Jacobian by finite differences. A dense part alone is solved for exactly.

    Parameters
    ----------
    eta : the ceiling on the step size, or the step size itself with ``control=False``.
    control : shrink the step where the model mispredicts F(m). See ``_controlled``.
    tolerance : the relative error of that prediction at which the control aims.
    newton : solve the full equation m = x − hM⁻¹F(m) by Newton-Krylov iteration.
    metric : the positive diagonal of M, or "adam" for the running root mean square of the field.
    restart : go on from the midpoint, which makes it a proximal point step.
    truncate : stop GMRES after this many products, wherever it stands.
    rtol, max_calls : the tolerance and the budget of products of a solve that is not truncated.
    """

    def __init__(
        self,
        eta: Any,
        *,
        control: bool = True,
        tolerance: Any = 0.4,
        newton: bool = False,
        metric: Any = None,
        restart: bool = False,
        truncate: int | None = None,
        rtol: float | None = None,
        max_calls: int = 20_000,
        **options: Any,
    ) -> None:
        super().__init__(eta, **options)
        self.control, self.newton, self.restart, self.rtol = control, newton, restart, rtol
        self.tolerance, self.max_calls = np.asarray(tolerance, float), inputs.count(max_calls, "max_calls")
        self.truncate = None if truncate is None else inputs.count(truncate, "truncate")
        if not ((self.tolerance > 0) & (self.tolerance < 1)).all():
            raise ValueError(f"tolerance must be positive and below 1, not {tolerance}.")
        if isinstance(metric, str):
            if metric != "adam":
                raise ValueError(f"metric must be 'adam', an array or None, not {metric!r}.")
        elif metric is not None:
            metric = inputs.real_array(metric, "metric").copy()
            if not ((metric > 0) & (metric < np.inf)).all():
                raise ValueError("metric must be positive and finite.")
        self.metric = metric

    def _advance(  # type: ignore[override]
        self,
        x: Array,
        calls: Evaluator,
        eta: np.ndarray,
        state: State,
        jvp: Product | None = None,
        cross: Any = None,
        curvature: Any = None,
    ) -> tuple[Array, Array, dict[str, Any]]:
        F, accuracy = calls.field(x), EPS[x.dtype]
        if jvp is None and cross is None and curvature is None:
            jvp = finite_differences(lambda point: calls.trial(point.reshape(x.shape)).reshape(point.shape))
            accuracy **= 2 / 3
        scale, rtol, budget = self._scale(F, calls, state), inputs.tolerance(self.rtol, x.dtype), Budget()
        jacobian = Jacobian(calls, scale, jvp, cross, curvature, rtol, self.truncate, budget)
        f = F.copy() if scale is None else scale * F
        attempt = _Attempt(jacobian, x, f, accuracy, self.tolerance)
        ceiling, eta = eta, np.minimum(eta, state.get("next_eta", np.inf))
        method = attempt.newton if self.newton else attempt.controlled if self.control else attempt.plain
        for rejections in range(_MOST_REJECTIONS):
            budget.limit = budget.spent + self.max_calls
            trial = method(eta / 2)
            rejected = ~(trial.error <= 2)
            if not rejected.any():
                break
            if not self.control or rejections == _MOST_REJECTIONS - 1:
                raise ConvergenceError(self._explain(eta[rejected][0]), trial.midpoint.reshape(calls.shape))
            eta = np.where(rejected, eta * np.fmax(1 / trial.error, 0.1), eta)
        if self.control:
            growth = np.minimum(trial.error**-0.25, 2)
            state["next_eta"] = np.where((growth == 2) & (eta == ceiling), np.inf, eta * growth)
        length = calls.column(eta / 2 if self.restart else eta)
        following = calls.backend.fuse(moved)(x, jacobian.scaled(trial.direction), length)
        report = {"eta": eta, "operator_calls": int(np.ceil(budget.spent)), "rejections": rejections}
        residual = trial.residual / np.where(attempt.f_norm > 0, attempt.f_norm, 1)
        return following, trial.midpoint, report | {"residual": residual, "truncated": not trial.converged.all()}

    def _scale(self, F: Array, calls: Evaluator, state: State) -> Array | None:
        backend = calls.backend
        if self.metric is None:
            return None
        if not isinstance(self.metric, str):
            if self.metric.shape not in (F.shape[1:], calls.shape):
                raise ValueError(f"metric has shape {self.metric.shape}, but x has shape {calls.shape}.")
            return (backend.asarray(self.metric) ** -0.5).astype(F.dtype).reshape(-1, F.shape[1])
        old = backend.asarray(state["square"]) if "square" in state else backend.xp.zeros_like(F)
        share = (1 - _METRIC_DECAY) / (1 - _METRIC_DECAY ** int(state["steps"]))
        state["square"] = backend.fuse(blend_square)(old, F, calls.column(share))
        return backend.fuse(_adam_scale)(state["square"], calls.column(_METRIC_EPS), calls.column(1))

    def _explain(self, eta: float) -> str:
        if self.control:
            return (
                f"No step down to eta = {eta:.1e} behaves as predicted. The field must be continuous, and "
                "must use the same minibatch and noise in every call within a step."
            )
        return (
            f"The {'Newton' if self.newton else 'inner'} solve did not converge at eta = {eta:g}. Use "
            "control=True or a smaller eta, raise max_calls or rtol, or accept a rough solve with truncate."
        )


class _Attempt:
    """The ways to take a step from x, for any half step h."""

    def __init__(self, jacobian: Jacobian, x: Array, f: Array, accuracy: float, tolerance: np.ndarray) -> None:
        self.jacobian, self.calls, self.x, self.f = jacobian, jacobian.calls, x, f
        self.accuracy, self.tolerance, self.f_norm = accuracy, tolerance, row_norms(f)
        self.solver = jacobian.solver(x, f)

    def _midpoint(self, y: Array, h: np.ndarray) -> Array:
        return self.calls.backend.fuse(moved)(self.x, self.jacobian.scaled(y), self.calls.column(h))

    def _noise(self, solution: Solution, h: np.ndarray, y_norm: np.ndarray, accuracy: float) -> np.ndarray:
        """How far g may be from y through rounding alone."""
        x_norm = row_norms(self.x if self.jacobian.scale is None else self.x / self.jacobian.scale)
        rounding = EPS[self.x.dtype] * solution.norm * x_norm
        return 8 * (accuracy * (self.f_norm + solution.norm * h * y_norm) + rounding)

    def plain(self, h: np.ndarray) -> _Trial:
        y, residual, converged, _ = self.solver.solve(h)
        solved = converged | bool(self.jacobian.truncate)
        return _Trial(self._midpoint(y, h), y, residual, converged, np.where(solved, 0, np.inf))

    def controlled(self, h: np.ndarray) -> _Trial:
        solution, calls = self.solver.solve(h), self.calls
        y, residual, converged, _ = solution
        m = self._midpoint(y, h)
        g = self.jacobian.scaled(calls.trial(m))
        y_norm, g_norm, miss = row_norms(y), row_norms(g), row_norms(g - y)
        affine = converged & (miss <= 2 * residual + self._noise(solution, h, y_norm, self.accuracy))
        import os
        if isinstance(self.solver, SampleSpace) or os.environ.get("NOREFLECT"):
            error = miss / self.f_norm / self.tolerance
            return _Trial(m, y, residual, converged, np.where(affine, 0, error))
        error = np.where(converged | bool(self.jacobian.truncate), miss / y_norm / self.tolerance, np.inf)
        share = (1 + (y_norm / g_norm) ** 2 - (miss / g_norm) ** 2) / 2
        error = np.where(share > 0, error, np.fmax(error, 4))
        direction = calls.column(np.where(affine, 0, share)) * g
        if affine.any():
            direction += calls.column(affine) * y
        return _Trial(m, direction, residual, converged, np.where(affine, 0, error))

    def newton(self, h: np.ndarray) -> _Trial:
        """Newton's method on y = S F(x − hSy), from the linearly implicit step."""
        jacobian, solution, before = self.jacobian, self.solver.solve(h), np.inf
        y = solution.y
        for _ in range(_NEWTON_ITERATIONS):
            m = self._midpoint(y, h)
            miss = jacobian.scaled(self.calls.trial(m)) - y
            residual, y_norm = row_norms(miss), row_norms(y)
            converged = residual <= jacobian.rtol * y_norm + self._noise(solution, h, y_norm, EPS[y.dtype])
            if converged.all() or not (converged | (residual < 10 * before)).all():
                break
            solution, before = jacobian.solver(m, miss).solve(h), residual
            y = y + self.calls.column(~converged) * solution.y
        return _Trial(m, y, residual, converged, np.where(converged, 0, np.inf))
