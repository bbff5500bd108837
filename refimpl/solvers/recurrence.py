"""The recurrence that ``minres``, ``chebyshev`` and ``fixed_point`` share. They differ only in its weights α.

To solve (I + hG) m = r, start from m₀ = 0, p₀ = r and p₋₁ = 0, and repeat

    mₖ₊₁ = mₖ + αₖ pₖ,        pₖ₊₁ = (1 − αₖ₋₁) pₖ₋₁ − αₖ hG pₖ.

For any weights, the residual of mₖ₊₁ is pₖ₊₁ + (1 − αₖ) pₖ. Its two terms are orthogonal, because one is an
odd and the other an even polynomial in the skew G. So its norm costs nothing but ‖pₖ₊₁‖.

In a two-player game, a p that lies on one player's side is followed by one on the other's. So an iteration
needs only A or Aᵀ, and half of each vector.
"""

import math
from typing import NamedTuple, Protocol

from refimpl._core.arrays import EPS, Array
from refimpl.backend import Multiplier, Scalar
from refimpl.games.operator import Operator, TwoPlayerOperator
from refimpl.solvers.budget import Budget

_ONE_SIDED_ROUNDING = 9e-4
"""Working on one side at a time has a rounding error of eps·h²‖A‖². Below this, a refinement gains three digits."""


class Weights(Protocol):
    """What makes a solver of the recurrence."""

    def weight(self, residual_squared: Scalar, p_squared: Scalar, w_squared: Scalar, floor: float) -> Scalar:
        """αₖ, from the squared norms of the residual, of pₖ and of w = hGpₖ. ``floor`` is the target, squared."""

    def check(self, residual_squared: float) -> None:
        """Raise ``Stalled`` if the residuals so far show that the iteration diverges."""


class _Side(NamedTuple):
    """What an iteration needs while p lies on one side."""

    m: Array
    """The part of the solution on that side."""
    multiply: Multiplier
    scale: float
    w: Array
    """Room for hGp."""


def iterate(operator: Operator, h: float, r: Array, target: float, budget: Budget, weights: Weights) -> Array:
    """m with a residual of norm ``target``, or the last iterate."""
    xp = operator.xp
    if isinstance(operator, TwoPlayerOperator) and h * operator.bounds.norm < _one_sided_stiffness(r):
        # Starting from m_u = r_u leaves a residual on v's side alone.
        m_u = r[:, operator.u].copy()
        p = operator.times_AT(m_u, h)
        p += r[:, operator.v]
        budget.spend(0.5)
        m_v = xp.zeros_like(p)
        on_v = _Side(m_v, operator.multiplier(r.dtype), h, xp.empty_like(m_u))
        on_u = _Side(m_u, operator.multiplier(r.dtype, transposed=True), -h, xp.empty_like(m_v))
        _recur(operator, p, [on_v, on_u], target, budget, weights)
        del p, on_u, on_v  # Room for the result.
        return xp.concatenate([m_u, m_v], axis=1)

    both = _Side(xp.zeros_like(r), operator.multiply, h, xp.empty_like(r))
    _recur(operator, r.copy(), [both], target, budget, weights)
    return both.m


def _one_sided_stiffness(r: Array) -> float:
    return math.sqrt(_ONE_SIDED_ROUNDING / EPS[r.dtype])


def _recur(operator: Operator, p: Array, sides: list[_Side], target: float, budget: Budget, weights: Weights) -> None:
    """The recurrence from p₀ = p. It adds to each side's m, in place."""
    backend = operator.backend
    cost = 1 / len(sides)
    floor = target * target
    p_before = operator.xp.zeros_like(sides[0].w)
    alpha_before = backend.constant(1.0)
    p_squared = backend.squared_norm(p)
    residual_squared = p_squared
    k = 0
    while budget.affords(cost):
        # On a GPU, looking at a number makes the host wait, so it is done only now and then.
        if k % backend.check_every == 0:
            seen = float(residual_squared)
            if seen <= floor:
                return
            weights.check(seen)

        m, multiply, scale, w = sides[k % len(sides)]
        w_squared = multiply(p, w, scale)
        budget.spend(cost)
        alpha = weights.weight(residual_squared, p_squared, w_squared, floor)
        # Both updates in one pass. pₖ₊₁ overwrites pₖ₋₁, so the two arrays then swap their names.
        p_squared, residual_squared = backend.recur(m, p, p_before, w, alpha, alpha_before, p_squared)
        p, p_before = p_before, p
        alpha_before = alpha
        k += 1


def iterations(stiffness: float, rtol: float) -> float:
    """About how many products with G bring the error down by ``rtol``, in the worst case.

    That is Chebyshev's rate for the eigenvalues 1 ± i·h‖G‖: a factor of exp(−arcsinh(1/h‖G‖)) an iteration.
    """
    if stiffness == 0:
        return 0.0
    rate = math.asinh(1 / stiffness)
    if rate == 0:
        return math.inf
    return math.log(2 * (1 + stiffness) / rtol) / rate
