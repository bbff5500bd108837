"""``refimpl.step`` with every solver, against the oracle."""

import refimpl
from refimpl import oracle
from refimpl._core.arrays import norm, to_host
from refimpl._core.inputs import DEFAULT_RTOL
from refimpl.solvers.names import SOLVERS
from validation.fuzz.draw import Draw, distance, may_refuse, require, require_at_most
from validation.fuzz.small_case import ORTHOGONALITY, SmallCase

ITERATIVE = set(SOLVERS) - {"auto", "direct", "schur"}

LONG_STEP = 30
"""Above this η‖G‖, an iterative solver gets only ``SHORT_BUDGET`` products, to keep the run short."""

SHORT_BUDGET = 200

FIXED_POINT_REACH = 1.5
"""The fixed-point iteration diverges from η‖G‖ = 2, and may run out of products a little before."""


def judge(draw: Draw) -> None:
    case = SmallCase(draw)
    solver = draw.pick(*SOLVERS)
    draw.describe(f"{case}, solver {solver}")
    must_iterate = solver in ITERATIVE or (solver == "auto" and case.form == "matrix-free")
    budget = SHORT_BUDGET if must_iterate and case.eta_times_norm > LONG_STEP else None
    diverges = solver == "fixed_point" and case.eta_times_norm > FIXED_POINT_REACH

    game = case.game(case.c)
    with may_refuse(budget is not None or diverges):
        result = refimpl.step(game, case.x, case.eta, solver=solver, backend=draw.backend, max_calls=budget)

    exact = oracle.step(case.known.game(case.c), case.x.astype(float), case.eta)
    error = distance(result.x, exact.x)
    scale = max(norm(case.x), norm(exact.x))
    allowed = case.allowed_error
    # On a sparse game, auto may choose to iterate.
    if must_iterate or result.solver in ITERATIVE:
        # The tenth on top is for the rounding of the residual that the solver holds against rtol.
        allowed += 1.1 * DEFAULT_RTOL[case.dtype]
    require(result.x.dtype == case.dtype, f"The step of a {case.dtype} game is {result.x.dtype}.")
    require_at_most(error, result.error_bound + exact.error_bound, "Against error_bound, the error")
    require_at_most(error, allowed * scale, "The error")
    if solver == "auto" and not case.c.any():
        require_at_most(abs(norm(to_host(result.x)) / scale - 1), ORTHOGONALITY[case.dtype], "The change of ‖x‖")
