"""A step from matrix-vector products alone, against the Krylov solvers of SciPy or CuPy.

Both sides have their matrices, and our side its ``Game``, made beforehand.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from refimpl import Game, step
from refimpl._core.arrays import FLOAT32, FLOAT64, Array
from refimpl.backend import resolve
from validation.bench.inputs import Pattern, skew_of_payoff, sparse_payoff, state
from validation.bench.plan import Plan
from validation.bench.timing import Race

AGAINST_GMRES = "Matrix-free step against gmres"
AGAINST_CG = "Matrix-free step against cg"

RTOL = {FLOAT64: 1e-10, FLOAT32: 1e-5}
"""The default tolerance of our step. The error of x⁺ is at most twice the residual, so the peers get half of it."""

LARGE_ON_HOST = 200_000


class _Case(NamedTuple):
    unknowns: int
    pattern: Pattern
    eta: float
    dtype: np.dtype = FLOAT64


def _targets(plan: Plan, case: _Case) -> dict[str, float]:
    if not plan.compiled or case.dtype != FLOAT64:
        return {}
    if plan.device:
        return {AGAINST_GMRES: 3}
    if case.unknowns == LARGE_ON_HOST:
        return {AGAINST_GMRES: 8, AGAINST_CG: 2.5}
    return {AGAINST_CG: 2.5} if case.unknowns > LARGE_ON_HOST else {}


def _races(plan: Plan, case: _Case) -> dict[str, Race]:
    """The race against each peer, by the peer's name."""
    backend = resolve(plan.backend)
    linalg = import_module("cupyx.scipy.sparse.linalg" if plan.device else "scipy.sparse.linalg")
    rtol = RTOL[case.dtype]
    h = case.eta / 2
    p = case.unknowns // 2

    A_host = sparse_payoff(p, case.pattern).astype(case.dtype)
    A = backend.asarray(A_host)
    At = backend.asarray(A_host.T.tocsr())
    x = backend.asarray(state(case.unknowns, case.dtype))
    u = x[:p]
    v = x[p:]
    game = Game.bilinear(A)
    shifted = backend.asarray(sp.identity(case.unknowns, case.dtype, format="csr") + h * skew_of_payoff(A_host))
    normal = linalg.LinearOperator((p, p), lambda w: w + h * h * (At @ (A @ w)), dtype=A.dtype)

    def ours() -> Array:
        return step(game, x, case.eta, solver="minres", backend=backend).x

    def by_gmres() -> Array:
        """Solve (I + hG)m = x as it stands."""
        m = linalg.gmres(shifted, x, rtol=rtol / 2)[0]
        return 2 * m - x

    def by_cg() -> Array:
        """Eliminate m_u = u − hA m_v, which leaves the positive definite (I + h²AᵀA)m_v = v + hAᵀu."""
        # This residual is that of the whole system, so its bound is relative to the whole x.
        atol = rtol / 2 * float(x @ x) ** 0.5
        m_v = linalg.cg(normal, v + h * (At @ u), rtol=0, atol=atol)[0]
        m_u = u - h * (A @ m_v)
        return 2 * backend.xp.concatenate([m_u, m_v]) - x

    return {
        name: Race(
            group=title,
            case=f"{case.unknowns:,} unknowns, {case.pattern}, {x.dtype}, η‖G‖ = {case.eta:g}",
            ours=ours,
            peers={name: peer},
            tolerance=100 * rtol,
            target=_targets(plan, case).get(title),
            device=plan.device,
        )
        for name, title, peer in (("gmres", AGAINST_GMRES, by_gmres), ("cg", AGAINST_CG, by_cg))
    }


def races(plan: Plan) -> Iterator[Race]:
    large = 2_000_000 if plan.device else LARGE_ON_HOST
    small = large // 100
    for case in plan.cases(
        _Case(small, "random", 10),
        _Case(small, "grid", 100),
        _Case(large, "random", 10),
        _Case(large, "grid", 10),
        _Case(large, "random", 100),
        _Case(large, "grid", 10, FLOAT32),
    ):
        yield from _races(plan, case).values()
    if not plan.quick and not plan.device:
        # At these sizes only the faster peer runs.
        for case in (_Case(10 * large, "random", 10), _Case(10 * large, "grid", 10), _Case(50 * large, "grid", 10)):
            yield _races(plan, case)["cg"]
