"""The midpoint optimiser for nonlinear games."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, Array
from refimpl._core.errors import ConvergenceError
from refimpl.optim.control import REJECTION, Attempt, Trial
from refimpl.optim.linearization import Jacobian, finite_differences
from refimpl.optim.optimizer import Evaluator, Optimizer, Product, State, blend_square
from refimpl.solvers.budget import Budget

_MOST_REJECTIONS = 60
_ROUGH_CALLS = 32
_METRIC_EPS = 1e-8


def _adam_scale(square: Array, eps: Array, one: Array) -> Array:
    return one / np.sqrt(np.sqrt(square) + eps)


def _next_eta(taken: np.ndarray, planned: Any, ceiling: np.ndarray, error: np.ndarray, gently: bool) -> np.ndarray:
    """The step size to try next, or inf for the ceiling.

    A network's error is heavy-tailed, and alike at all step sizes below the one that breaks it. So
    ``gently`` it creeps up and falls a little on a rejection, which settles at about one rejection in 25.
    """
    growth = np.minimum(error**-0.25, 2)
    following = taken * growth
    if gently:
        tried = np.minimum(planned, ceiling)
        fallen = np.where(planned < np.inf, np.maximum(taken, 0.9 * tried), taken)
        following = np.where(taken < tried, fallen, np.where(error > 1e-3, 1.004 * taken, following))
    return np.where((growth == 2) & (taken == ceiling), np.inf, following)


class Midpoint(Optimizer):
    r"""The linearly implicit step :math:`\Delta = -\eta (M + hJ)^{-1} F(x)`, with :math:`h = \eta/2`.

    ``step(x, field, jvp=None, **parts)`` takes J to be the sum of the parts given:

    - ``jvp(x, v)``, any product, as a rule the Jacobian's;
    - ``curvature(x, v)``, the product with a positive semidefinite matrix;
    - ``cross``, a dense A that stands for [[0, A], [−Aᵀ, 0]], or a function of x that gives it;
    - ``factor``, likewise a dense K that stands for the curvature KᵀK.

    Given none, J is the whole Jacobian by finite differences. A dense part alone is solved for exactly.

    Parameters
    ----------
    eta : the ceiling on the step size, or the step size itself with ``control=False``.
    control : shrink the step where the model mispredicts the field at the midpoint. For networks, pass
        ``outputs(x)``, their outputs on some examples: the step then only has to keep those near linear.
    tolerance : the relative error of that prediction at which the control aims.
    newton : solve the full equation m = x − hM⁻¹F(m) by Newton-Krylov iteration.
    metric : the positive diagonal of M, or "adam" for the field's running root mean square, with ``decay``.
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
        decay: Any = 0.999,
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
        if not ((self.tolerance > 0) & (self.tolerance < np.inf)).all():
            raise ValueError(f"tolerance must be positive and finite, not {tolerance}.")
        if isinstance(metric, str):
            if metric != "adam":
                raise ValueError(f"metric must be 'adam', an array or None, not {metric!r}.")
        elif metric is not None:
            metric = inputs.real_array(metric, "metric").copy()
            if not ((metric > 0) & (metric < np.inf)).all():
                raise ValueError("metric must be positive and finite.")
        self.metric, self.decay = metric, np.asarray(decay, float)
        if not ((self.decay >= 0) & (self.decay < 1)).all():
            raise ValueError(f"decay must be at least 0 and below 1, not {decay}.")

    def _advance(
        self,
        x: Array,
        calls: Evaluator,
        eta: np.ndarray,
        state: State,
        jvp: Product | None = None,
        cross: Any = None,
        curvature: Product | None = None,
        factor: Any = None,
        outputs: Callable[[Array], Array] | None = None,
    ) -> tuple[Array, Array, dict[str, Any]]:
        F, accuracy = calls.field(x), EPS[x.dtype]
        if all(part is None for part in (jvp, cross, curvature, factor)):
            jvp = finite_differences(lambda point: calls.trial(point.reshape(x.shape)).reshape(point.shape))
            accuracy **= 2 / 3
        scale, rtol, budget = self._scale(F, calls, state), inputs.tolerance(self.rtol, x.dtype), Budget()
        jacobian = Jacobian(calls, scale, jvp, cross, curvature, factor, rtol, self.truncate, budget)
        f = F.copy() if scale is None else scale * F
        attempt = Attempt(jacobian, x, f, accuracy, self.tolerance, self.restart)
        ceiling, eta = eta, np.minimum(eta, state.get("next_eta", np.inf))
        method: Callable[[np.ndarray], Trial] = attempt.newton if self.newton else attempt.unchecked
        if self.control and not self.newton:
            method = attempt.by_field if outputs is None else attempt.by_outputs(outputs)
        for rejections in range(_MOST_REJECTIONS):
            trial = self._try(method, eta / 2, budget)
            rejected = ~(trial.error <= REJECTION)
            if not rejected.any():
                break
            if not self.control or rejections == _MOST_REJECTIONS - 1:
                best, rows = trial.following.reshape(calls.shape), np.flatnonzero(rejected).tolist()
                raise ConvergenceError(self._explain(eta[rows[0]]), best, rows)
            eta = np.where(rejected, eta * np.fmax(trial.error**-0.75, 0.1), eta)
        if self.control:
            gently = outputs is not None and not self.newton
            state["next_eta"] = _next_eta(eta, state.get("next_eta", np.inf), ceiling, trial.error, gently)
        report = {"eta": eta, "operator_calls": int(np.ceil(budget.spent)), "rejections": rejections}
        residual = trial.residual / np.where(attempt.f_norm > 0, attempt.f_norm, 1)
        return trial.following, trial.midpoint, report | {"residual": residual, "truncated": not trial.converged.all()}

    def _try(self, method: Callable[[np.ndarray], Trial], h: np.ndarray, budget: Budget) -> Trial:
        """A rough solve goes first, since that is enough to reject a step that is far too long."""
        rough = [_ROUGH_CALLS] if self.control and not self.newton and self.max_calls > _ROUGH_CALLS else []
        start = budget.spent
        for calls in (*rough, self.max_calls):
            budget.limit = start + calls
            trial = method(h)
            if self.truncate or trial.converged.all() or not (trial.error <= REJECTION).all():
                return trial
        return trial._replace(error=np.where(trial.converged, trial.error, np.inf))

    def _scale(self, F: Array, calls: Evaluator, state: State) -> Array | None:
        backend = calls.backend
        if self.metric is None:
            return None
        if not isinstance(self.metric, str):
            if self.metric.shape not in (F.shape[1:], calls.shape):
                raise ValueError(f"metric has shape {self.metric.shape}, but x has shape {calls.shape}.")
            return (backend.asarray(self.metric) ** -0.5).astype(F.dtype).reshape(-1, F.shape[1])
        old = backend.asarray(state["square"]) if "square" in state else backend.xp.zeros_like(F)
        share = (1 - self.decay) / (1 - self.decay ** int(state["steps"]))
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
