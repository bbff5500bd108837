"""Any number of steps at once, in closed form."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, norm, power_of_two, row_norms
from refimpl._core.scaling import LARGEST_FLOAT, rounded, scaled_half_step
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.games.rounding import explained_by_rounding
from refimpl.solvers.closed_form import ClosedFormSteps
from refimpl.solvers.planes import Planes


@dataclass(frozen=True)
class Trajectory:
    """The result of :func:`advance`."""

    x: Array
    """The last state."""
    average: Array
    """The mean of the midpoints on the way."""
    error_bound: Any
    """At least the error of either, in the 2-norm: a float, or an array with one entry for each start."""


def advance(game: Game, x0: ArrayLike, eta: float, steps: int, *, backend: str | Backend | None = None) -> Trajectory:
    """Take any number of midpoint steps, at the cost of one Schur form.

    Each invariant plane turns about its equilibrium by a known angle. The kernel, which is the same as for
    :func:`solve`, does not turn. There x drifts by −ηc a step, unless that part of c is rounding alone.

    Parameters
    ----------
    game : Game
    x0 : array of shape (..., n)
        A start, or a stack of starts.
    eta : float
        The step size η.
    steps : int
        With no steps, both results are ``x0``.
    backend : str or Backend, optional
        By default, that of the arrays.

    Returns
    -------
    Trajectory
        The last state ``x``, the ``average`` of the midpoints, and an ``error_bound`` for both.

    Examples
    --------
    >>> orbit = advance(Game([[0, 1], [-1, 0]], c=[1, 2]), [5, 3], eta=0.3, steps=10**9)
    >>> orbit.average.round(6)
    array([ 2., -1.])
    """
    require_game(game)
    x0 = inputs.states(x0, game.n, "x0")
    eta = inputs.step_size(eta)
    steps = inputs.count(steps, "steps", least=0)
    backend = resolve(backend, game, x0)
    game.operator(backend).require_skew("advance")
    dtype = inputs.result_dtype(game, x0)

    starts = backend.asarray(x0).reshape(-1, game.n).astype(FLOAT64)
    last = starts
    average = starts.copy()
    bounds = np.zeros(len(starts))
    if steps and len(starts):
        with np.errstate(all="ignore"):
            orbit = _Orbit(Planes(game.operator(backend)), eta, steps, game.offset_on(backend))
            last, average = orbit.steps(starts)
            bounds = orbit.error_bounds(row_norms(starts), np.maximum(row_norms(last), row_norms(average)), dtype)
    return Trajectory(
        x=rounded(last, dtype).reshape(x0.shape),
        average=rounded(average, dtype).reshape(x0.shape),
        error_bound=float(bounds[0]) if x0.ndim == 1 else backend.xp.asarray(bounds.reshape(x0.shape[:-1])),
    )


class _Orbit:
    """The steps with a kernel that stands still, and what that and rounding can cost.

    Times and frequencies are those of the scaled G.
    """

    def __init__(self, planes: Planes, eta: float, steps: int, c: Array | None) -> None:
        self.planes = planes
        self.h = scaled_half_step(eta / 2, planes.operator.unit)
        self.time = min(2 * self.h * steps, LARGEST_FLOAT)
        self.push = 0.0 if c is None else norm(c) * eta * steps
        """ηT‖c‖, which is as far as c can move x."""
        self.speed = 0.0 if c is None else norm(c) / planes.operator.unit
        """‖c‖ for the scaled G."""
        self.has_kernel = 2 * int(planes.turning.sum()) < planes.n
        self.dropped_share = 0.0 if c is None or not self.has_kernel else self._rounding_in_kernel(c)
        self.steps = ClosedFormSteps(planes, eta, steps, c, planes.turning, drifts=not self.dropped_share)

    def _rounding_in_kernel(self, c: Array) -> float:
        """The share of c in the kernel if rounding explains it, and otherwise zero."""
        planes = self.planes
        c = c[None] / float(power_of_two(norm(c)))
        z = planes.coordinates(c) * planes.turning
        w = c - planes.states(z)
        w -= planes.states(planes.coordinates(w) * planes.turning)
        # c takes x as far as its equilibrium in a plane, unless the time is too short for that.
        reach = planes.xp.minimum(self.time, 1 / planes.omega)
        explained = explained_by_rounding(planes.operator, w, planes.states(1j * reach * z), c)
        return norm(w) / norm(c) if norm(w) <= explained.at_most else 0.0

    def error_bounds(self, start_norms: Array, result_norms: Array, dtype: np.dtype) -> Array:
        """The planes are exact for a matrix near G, so the error is that distance times a sensitivity.

        Each result is f(G)x₀ + g(G)c for scalar functions f and g. Skew matrices are normal, and for those
        ‖f(G) − f(G′)‖ is at most ‖G − G′‖ times the steepest slope of f between their eigenvalues.
        """
        planes = self.planes
        time = self.time
        distance = planes.backward_error
        slowest = math.inf
        if planes.turning.any():
            slowest = max(float(planes.omega[planes.turning].min()) - distance, 1 / LARGEST_FLOAT)

        # The angle Tθ has the slope ηT/(1 + h²ω²), and no two turned vectors are more than 2 apart.
        damping = math.hypot(1, self.h * slowest) if slowest < math.inf else math.inf
        f_slope = time / damping / damping
        g_size = min(time, 2 / slowest)
        if self.has_kernel:
            f_slope = max(f_slope, min(time / damping, 2 / slowest))
            g_size = time
        # f(λ) = 1 + λg(λ) ties the slope of g to that of f. The average has the slope of g/ηT.
        f_slope += min(time, (f_slope + g_size) / slowest / time) if time else 0.0
        g_slope = min(time * time, (f_slope + g_size) / slowest)

        from_start = distance * f_slope + planes.orthogonality
        from_c = (distance * g_slope + planes.orthogonality * g_size) * self.speed if self.speed else 0.0
        bounds = from_start * start_norms + from_c + planes.orthogonality * min(self.push, self.speed * g_size)

        # For the floats given, the kernel may turn slowly after all, and c may push along it.
        bounds += time * self._kernel_frequency(slowest) * (start_norms + self.push)
        bounds += self.dropped_share * self.push

        bounds = np.fmin(bounds, result_norms + start_norms + self.push)
        underflow = planes.n * float(np.finfo(dtype).smallest_subnormal)
        return bounds + 4 * EPS[dtype] * (result_norms + start_norms) + underflow

    def _kernel_frequency(self, slowest: float) -> float:
        """At least the true frequency of any plane that counts as kernel."""
        planes = self.planes
        still = ~planes.turning
        if not still.any():
            return 0.0
        if planes.operator.product_eps > EPS[FLOAT64]:
            return float(planes.omega[still].max()) + planes.backward_error
        measured = norm(planes.small_frequencies(still, planes.turning))
        # The tilt towards the other planes is taken out only to first order.
        tilt = min(1.0, planes.backward_error / slowest)
        return 2 * measured + planes.backward_error * tilt
