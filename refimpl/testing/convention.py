"""Finding the sign and the scale that a Cayley map has built in.

cayley(tJ, η) turns a plane by the angle θ with tan(θ/2) = ηt/2. So one call shows η. A short turn shows it whatever
the map's formula is, since all of them agree to first order. A long turn shows it better, if the formula is right.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from refimpl.testing.calls import Batch, Caller
from refimpl.testing.case import Case
from refimpl.testing.checking import caller_of, check
from refimpl.testing.families import SkewMatrices
from refimpl.testing.games import Stream
from refimpl.testing.kinds.maps import CayleyMap
from refimpl.testing.libraries import Candidate
from refimpl.testing.report import Report
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import SOLVER_MARGIN

FIRST_NORM = 2.0**-14
"""The norm of the first Q: the smallest normal float16. It is short for any η that is in use."""

MOST_CALLS = 6
"""While no turn shows, Q grows by GROWTH in each of this many calls."""

GROWTH = 2.0**5
"""With MOST_CALLS, this reaches a norm of 2,048, which float16 can still hold."""

ROOM = 1.2
"""The first estimate is rough, so later calls aim this factor below the top of ``eta_range``."""


@dataclass(frozen=True)
class Estimate:
    """The built-in step size lies within ``uncertainty`` of ``eta``."""

    eta: float
    uncertainty: float
    negated: bool
    """Whether the map returns −R. That is a mistake, but η can be found in spite of it."""

    def admits(self, eta: float) -> bool:
        return abs(eta - self.eta) <= self.uncertainty

    def simplest(self) -> float:
        """A power of two if one fits, or else the number with the fewest digits that does."""
        power_of_two = math.copysign(2.0 ** round(math.log2(abs(self.eta))), self.eta)
        shortened = (float(f"{self.eta:.{digits}g}") for digits in range(1, 18))
        return next(eta for eta in (power_of_two, *shortened) if self.admits(eta))


def check_map(fn: Candidate, eta: float | None, scope: Scope) -> Report:
    """Check a map under its step size, which is found if it is not given."""
    kind = find_convention(caller_of(CayleyMap(), fn, scope), scope) if eta is None else CayleyMap(float(eta))
    if kind is None:
        # A map that shows no turn is wrong for every η. The default one serves to say how.
        return check(CayleyMap(), fn, scope)
    return replace(check(kind, fn, scope), eta=kind.eta)


def find_convention(caller: Caller, scope: Scope) -> CayleyMap | None:
    """The kind with fn(Q) = cayley(Q, η), or with that to first order if fn is wrong. None if fn shows no turn."""
    first = _first_estimate(caller, scope)
    if first is None:
        return None
    _, high = scope.eta_range
    noise = _noise(scope)

    def at(stiffness: float) -> Estimate | None:
        aim = min(stiffness, high / ROOM)
        return _measure(caller, scope, aim / abs(first.eta), first.negated)

    # Noise moves η by a share of noise/θ, and a wrong formula by one of up to θ². This angle keeps both small.
    short = at(noise ** (1 / 3)) or first
    short = replace(short, uncertainty=short.uncertainty + noise ** (2 / 3) * abs(short.eta))
    long = at(1)
    best = long if long is not None and short.admits(long.eta) else short
    eta = best.simplest()
    is_fitted = not math.isclose(eta, short.eta, rel_tol=scope.precision.eps)
    return CayleyMap(eta, short.eta if is_fitted else None)


def _first_estimate(caller: Caller, scope: Scope) -> Estimate | None:
    """Q grows until the turn stands out from the noise, or reaches the top of ``eta_range``."""
    estimate = None
    for call in range(MOST_CALLS):
        norm = FIRST_NORM * GROWTH**call
        if estimate is not None and norm * abs(estimate.eta) > min(scope.eta_range[1], 1):
            break
        estimate = _measure(caller, scope, norm, negated=None)
        if estimate is not None and estimate.uncertainty < abs(estimate.eta) / 2:
            break
    return estimate


def _noise(scope: Scope) -> float:
    """How far off an entry of a right map may be, on uncoupled planes."""
    rounding = scope.precision.planes_multiple * scope.precision.eps / 4
    return rounding + SOLVER_MARGIN * (scope.rtol + scope.atol)


def _measure(caller: Caller, scope: Scope, norm: float, negated: bool | None) -> Estimate | None:
    """What one call on planes of this frequency shows. None if the candidate fails or does not turn them.

    If ``negated`` is not known yet, the turn must be a short one.
    """
    n = max(scope.sizes[0], 2)
    family = SkewMatrices()
    planes = family.draw(family.planes(n), Stream([scope.seed]))
    with np.errstate(over="ignore"):
        t = scope.precision.round_down(norm)
    if not (0 < t < math.inf and scope.admits_size(n)):
        return None
    case = Case("", {"Q": scope.precision.store(t * planes)}, {"R": planes}, {}, None, n, 0, 0, ())
    (answer,) = caller.answers([Batch([(case,)], (1,) if scope.batched else ())])
    if answer.fault:
        return None

    # Coordinate 0 lies in a plane. There, R is a multiple of [[cos θ, −sin θ], [sin θ, cos θ]].
    R = answer.outputs["R"]
    partner = int(planes[0].argmax())
    sine = (R[partner, 0] - R[0, partner]) / 2
    cosine = (R[0, 0] + R[partner, partner]) / 2
    if sine == 0:
        return None
    if negated is None:
        negated = bool(cosine < 0)
    theta = math.atan2(-sine, -cosine) if negated else math.atan2(sine, cosine)
    eta = 2 * math.tan(theta / 2) / t
    # An error of the angle changes η by the share 1/|sin θ| of it.
    return Estimate(eta, abs(eta) * _noise(scope) / abs(math.sin(theta)), negated)
