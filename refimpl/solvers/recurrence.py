r"""Three matrix-free solvers that share one recurrence, and differ only in its weights α.

With :math:`p_0 = r` and :math:`p_{-1} = 0`,

.. math:: m_{k+1} = m_k + \alpha_k p_k, \qquad p_{k+1} = (1 - \alpha_{k-1}) p_{k-1} - \alpha_k hG p_k.

For any weights the residual of :math:`m_{k+1}` is :math:`p_{k+1} + (1 - \alpha_k) p_k`. The two terms are
orthogonal, because one is an odd and the other an even polynomial in the skew G.

- ``fixed_point``: α = 1, the series :math:`\sum (-hG)^k r`.
- ``chebyshev``: :math:`\alpha = 2/(1 + \sqrt{1 + h^2\|G\|^2})`, for which the p are Chebyshev polynomials
  of the second kind in G. No inner product enters.
- ``minres``: :math:`\alpha_k = \|r_k\|^2 / \|(I + hG) p_k\|^2`, which gives the iterates of full GMRES.

In a two-player game, a p that lies on one player's side is followed by one on the other's. So an
iteration needs only A or Aᵀ, and half of each vector.
"""

import math

import numpy as np

from refimpl._core.arrays import EPS, Array
from refimpl.games.operator import Operator
from refimpl.solvers.budget import Budget
from refimpl.solvers.refinement import Stalled


def iterate(operator: Operator, h: float, r: Array, target: float, budget: Budget, weight: float | None) -> Array:
    """m with a residual of norm ``target``, or the last iterate. A ``weight`` of None means minres."""
    backend, xp = operator.backend, operator.xp
    if not operator.skew and h * operator.size.bound < 0.03 / math.sqrt(EPS[r.dtype]):
        # m_u = r_u leaves a residual on v's side alone, at a rounding error of eps·h²‖A‖².
        forward, backward = operator.multipliers(r.dtype)
        m_u, p = r[:, : operator.p].copy(), xp.empty((len(r), operator.q), r.dtype)
        backward(m_u, p, h)
        p += r[:, operator.p :]
        sides = [(xp.zeros_like(p), forward, h, xp.empty_like(m_u)), (m_u, backward, -h, xp.empty_like(p))]
        cost = 0.5
        budget.spend(cost)
    else:
        p, cost = r.copy(), 1.0
        sides = [(xp.zeros_like(p), operator.multiply, h, xp.empty_like(p))] * 2
    older = xp.zeros_like(sides[0][3])
    residual = pp = backend.squared_norm(p)
    floor, start = target * target, float(residual)
    alpha = fixed = None if weight is None else backend.constant(weight)
    previous = backend.constant(1.0)
    # A fixed weight is stable for the frequencies it was chosen for. Growth shows one beyond them.
    ceiling = math.inf if weight is None else start * (1 if weight == 1 else 100 / weight**2)
    for k in range(int(budget.left / cost)):
        if k % backend.check_every == 0:
            now = float(residual)
            if now <= floor:
                break
            if k and not now < ceiling:
                raise Stalled("the iteration diverged")
            if weight == 1:
                ceiling = now
        m, multiply, scale, w = sides[k % 2]
        ww = multiply(p, w, scale)
        alpha = backend.weight(residual, pp, ww, floor) if fixed is None else fixed
        pp, residual = backend.recur(m, p, older, w, alpha, previous, pp)
        p, older, previous = older, p, alpha
        budget.spend(cost)
    return sides[0][0] if cost == 1 else xp.concatenate([sides[1][0], sides[0][0]], axis=1)


def chebyshev_weight(stiffness: float) -> float:
    return 2 / (1 + math.hypot(1, stiffness))


def iterations(stiffness: float, rtol: float) -> float:
    """About how many products with G bring the residual down by ``rtol``, in the worst case."""
    rate = float(np.arcsinh(1 / stiffness)) if stiffness else math.inf
    return math.log(2 * (1 + stiffness) / rtol) / rate if rate else math.inf
