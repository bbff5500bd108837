"""``refimpl.solve`` on games with a planted equilibrium.

The promise: from any start, x is within max(1e-6, 100·condition·eps) of the nearest equilibrium, relative to the
norm of that equilibrium, with 1e-3 for 1e-6 in float32. A looser ``rtol`` allows condition·rtol. If c has a part
of more than rtol·‖c‖ in the kernel, and rounding cannot explain it, there is no equilibrium, and the call must
say so.
"""

import math
from dataclasses import dataclass

import numpy as np

import refimpl
from refimpl import Game, NoEquilibriumError
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm
from refimpl._core.inputs import DEFAULT_RTOL
from validation.fuzz.draw import Draw, WrongAnswer, distance, may_refuse, require, require_at_most
from validation.fuzz.exact_game import ExactGame
from validation.fuzz.small_case import SmallCase

PROMISED_ERROR = {FLOAT32: 1e-3, FLOAT64: 1e-6}
LOOSE_RTOL = {FLOAT32: 1e-3, FLOAT64: 1e-6}

ESTIMATE_FACTOR = 10
"""``error_estimate`` is not a bound. It may be this many times below the error, or above the promise."""

CLEAR_OF_RTOL = 16
"""A part of c in the kernel is planted this many times above or below rtol·‖c‖, so that the verdict is plain."""

HOPELESS = 0.01
"""From this condition·eps on, the promised error is all of x, and a refusal is as good as an answer."""

REACH_OF_PRODUCTS = 1e4
"""A matrix-free game above this condition may use up the budget of products."""

ALWAYS_DECIDED = 1e7
"""Up to this condition, a game that has an equilibrium may not be refused for doubt about whether it has one."""


@dataclass(frozen=True)
class Problem:
    """A call of ``solve``, and the truth about it."""

    description: str
    game: Game
    start: Array
    nearest: Array
    """The equilibrium nearest to the start, once c has lost its part in the kernel."""
    G_norm: float
    condition: float
    singular: bool
    uncertainty: float = 0.0
    """How far the rounding of G and c may have moved the truth from ``nearest``."""
    rtol: float | None = None

    @property
    def allowed_error(self) -> float:
        dtype = self.game.dtype
        relative = max(PROMISED_ERROR[dtype], 100 * self.condition * EPS[dtype], self.condition * (self.rtol or 0))
        # Zero has no size to be relative to.
        return relative * (norm(self.nearest) or norm(self.start))

    @property
    def may_be_refused(self) -> bool:
        rounding = self.condition * EPS[self.game.dtype]
        out_of_reach = self.game.matrix_free and self.condition > REACH_OF_PRODUCTS
        # Rounding turns the kernel by condition·eps, and so blurs which part of a far start lies in it.
        blurred = self.singular and 100 * rounding * norm(self.start) > 10 * self.allowed_error
        return rounding > HOPELESS or out_of_reach or blurred or self._existence_is_in_doubt

    @property
    def _existence_is_in_doubt(self) -> bool:
        """Whether the rounding of G alone could put more than rtol·‖c‖ of c into the kernel."""
        if not self.singular or self.condition <= ALWAYS_DECIDED:
            return False
        dtype = self.game.dtype
        rounding_of_the_field = 4 * EPS[dtype] * self.G_norm * norm(self.nearest)
        return rounding_of_the_field > (self.rtol or DEFAULT_RTOL[dtype]) * norm(self.game.c)


def judge(draw: Draw) -> None:
    """A small dense game, whose entries are rounded, so that its kernel is one only up to rounding."""
    case = SmallCase(draw)
    known = case.known
    planes = int(np.count_nonzero(known.omega))
    singular = 2 * planes < case.n
    slowest = float(known.omega[planes - 1]) if planes else 1.0
    # The promised limit of the kernel is 4·eps·‖|G|‖₂, and the rounding of G moves a frequency by less than 1 more.
    surely_moving = known.omega > 5 * case.eps * np.linalg.norm(abs(known.G).astype(float), 2)
    moving = known.Q[:, : 2 * np.count_nonzero(surely_moving)]
    centre = moving @ draw.rng.standard_normal(moving.shape[1]) * case.x_scale
    c = -known.G.astype(float) @ centre
    start = case.x.astype(float)
    condition = max(1.0, known.norm / slowest)
    pushed = singular and planes > 0 and draw.chance(1 / 3)
    if pushed:
        c += 0.01 * norm(c) * known.Q[:, -1]

    # Planes that may or may not count as kernel make the condition so large that any answer nearby is allowed.
    nearest = centre + start - moving @ (moving.T @ start)
    problem = Problem(
        f"{case}, condition {condition:.3g}",
        case.game(c.astype(case.dtype)),
        case.x,
        nearest,
        known.norm,
        condition,
        singular,
        uncertainty=2 * math.sqrt(case.n) * case.eps * condition * (norm(nearest) + norm(start)),
    )
    if pushed:
        _require_no_equilibrium(problem, draw, math.inf)
    else:
        _require_nearest_equilibrium(problem, draw)


def judge_exact(draw: Draw) -> None:
    """A game of up to 200 unknowns whose truth is exact, from near and far starts."""
    _judge_exact(draw, ExactGame(draw, int(draw.magnitude(0.4, 2.3))))


def judge_large(draw: Draw) -> None:
    """The same with 500 to 20,000 unknowns."""
    _judge_exact(draw, ExactGame(draw, int(draw.magnitude(2.7, 4.3))))


def _judge_exact(draw: Draw, exact: ExactGame) -> None:
    """The work is in the coordinates of the planes, where the truth can be read off."""
    centre = _equilibrium(draw, exact)
    start = _start(draw, exact)
    nearest = np.concatenate([centre[: exact.rank], start[exact.rank :]])
    c = exact.constant_term(centre)
    loose_rtol = LOOSE_RTOL[exact.dtype] if draw.chance(1 / 5) else None
    singular = exact.rank < exact.n

    # A part of c in the kernel: none, one that counts as rounding, or one that leaves no equilibrium.
    threshold = (loose_rtol or DEFAULT_RTOL[exact.dtype]) * norm(c)
    push = 0.0
    if singular:
        push = draw.pick(0.0, 0.0, 0.0, threshold / CLEAR_OF_RTOL, threshold * CLEAR_OF_RTOL, norm(c) / 10)
    pushed_c = (c + push * exact.Q[:, [-1]].toarray()[:, 0]).astype(exact.dtype)

    problem = Problem(
        f"{exact}, ‖start‖ = {norm(start):.3g}, ‖nearest‖ = {norm(nearest):.3g}, rtol {loose_rtol}, "
        f"part of c in the kernel {push / (norm(c) or 1):.3g}",
        exact.game(pushed_c),
        exact.state(start),
        exact.Q @ nearest,
        exact.norm,
        exact.condition,
        singular,
        uncertainty=exact.eps * norm(c) / float(exact.omega.min()) if push else 0.0,
        rtol=loose_rtol,
    )
    if push > threshold:
        rounding_of_the_field = exact.eps * exact.norm * norm(nearest)
        _require_no_equilibrium(problem, draw, push / rounding_of_the_field if rounding_of_the_field else math.inf)
    else:
        _require_nearest_equilibrium(problem, draw)


def _equilibrium(draw: Draw, exact: ExactGame) -> Array:
    """Coordinates in all planes, or only in the slowest, which makes c tiny beside ‖G‖‖x‖, or zero."""
    centre = exact.coordinates()
    where = draw.pick_weighted({"everywhere": 8, "slowest": 3, "nowhere": 1})
    if where == "slowest":
        fast = np.repeat(exact.omega > 2 * exact.omega.min(), 2)
        centre[: exact.rank][fast] = 0
    elif where == "nowhere":
        centre[:] = 0
    return centre


def _start(draw: Draw, exact: ExactGame) -> Array:
    """The origin, or a start as large as the equilibrium, or up to 2⁴⁰ times farther out."""
    if draw.chance(1 / 3):
        return np.zeros(exact.n)
    start = exact.coordinates(octaves=draw.pick(0, int(draw.rng.integers(1, 41))))
    if draw.chance(1 / 4):
        # With no part in the kernel, the nearest equilibrium stays small however far the start is.
        start[exact.rank :] = 0
    return start


def _require_nearest_equilibrium(problem: Problem, draw: Draw) -> None:
    draw.describe(problem.description)
    try:
        with may_refuse(problem.may_be_refused):
            result = refimpl.solve(problem.game, problem.start, rtol=problem.rtol, backend=draw.backend)
    except NoEquilibriumError as denial:
        raise WrongAnswer(f"An equilibrium was denied: {denial}") from denial
    require(result.x.dtype == problem.game.dtype, f"x is {result.x.dtype}.")
    # The truth itself is rounded once, to float64.
    error = distance(result.x, problem.nearest) - problem.uncertainty - 4 * EPS[FLOAT64] * norm(problem.nearest)
    require_at_most(error, problem.allowed_error, "The error of x")
    # An iteration that is told to stop early may never meet the smallest singular value, as the docs say.
    if problem.rtol is None or result.solver != "minres":
        require_at_most(error, ESTIMATE_FACTOR * result.error_estimate, "Against 10·error_estimate, the error of x")
    require_at_most(
        result.error_estimate, ESTIMATE_FACTOR * problem.allowed_error + problem.uncertainty, "error_estimate"
    )


def _require_no_equilibrium(problem: Problem, draw: Draw, roundings: float) -> None:
    """The part of c in the kernel is so many times eps·‖G‖‖x‖, which is the rounding of the field."""
    draw.describe(problem.description)
    try:
        with may_refuse(problem.may_be_refused or roundings < 100):
            refimpl.solve(problem.game, problem.start, rtol=problem.rtol, backend=draw.backend)
    except NoEquilibriumError:
        return
    require(roundings < 1, "A game with no equilibrium was solved.")
