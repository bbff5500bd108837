"""An interior-point method, for games that are too large or too delicate for pivoting.

With z = [x; y], the slacks of ``programs.py`` are w = [s; t] = Gz + c, where G = [[0, −M], [Mᵀ, 0]] and c = [1; −1].
A solution has z ≥ 0, w ≥ 0 and zᵢwᵢ = 0: a strategy is played only if it has no slack. The method keeps z and w
positive, and shrinks all products zᵢwᵢ together by Newton's method. Each iteration solves

    (diag(w/z) + G)Δz = r,

which is a midpoint step in which strategy i has the half step zᵢ/wᵢ. Ties and repeated strategies do it no harm.

References
----------
Mehrotra, "On the implementation of a primal-dual interior point method", SIAM Journal on Optimization 2 (1992).
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, peak
from refimpl.backend import NUMPY, Backend
from refimpl.linear.mixed import newton
from refimpl.linear.mixed.programs import Proposal, Rescaling

MOST_ITERATIONS = 100
"""The method takes 10 to 40, so this only ends a run that asks for more than rounding allows."""

_LEAST_WIDTH = 1e-3
"""With this, the entries of M stay below some thousands, and its products keep twelve digits."""

_TO_BOUNDARY = 0.995
"""A step goes this share of the way to where a variable would become zero."""

_LONGEST_HALF_STEP = 1e12
"""Relative to 1/max|M|. The cap keeps the system regular to float64, and changes the path but not where it ends."""

_NEWTON_ACCURACY = 1e-3
"""The share of the present gap, and of a large slack, by which a direction may miss its equations."""

_ROUNDING_LEVEL = 1e-14
"""Relative to max|M|, an error that is always accepted."""

_REFINEMENTS = 2
"""Rounds of iterative refinement. Factors that need more than these have few digits left."""

_NEARLY_THERE = 1e-9
"""Σzᵢwᵢ is about the gap of the iterate. From here on, that may be good enough."""

_NEGLIGIBLE_WEIGHT = 1e-12
"""Some dozens of such weights can go without harm to the default tolerance."""

_NOTHING_LEFT = EPS[FLOAT64] ** 2
"""Once Σzᵢwᵢ is below this, one of each pair is below rounding, and no iteration can help."""

_LONGEST_SHARE = 1 - 1e-6
"""Near the end, steps go nearly all the way. This keeps every variable positive in spite of rounding."""


class _Direction(NamedTuple):
    dz: Array
    dw: Array


class _InteriorPoint:
    """The iterate for the game sign·A. The system that is factored has one unknown for each column."""

    def __init__(self, A: Array, sign: int, backend: Backend) -> None:
        self.A = A
        self.backend = backend
        self.m, n = A.shape
        lower = (sign * A.mean(axis=0)).min()
        upper = (sign * A.mean(axis=1)).max()
        floor, width = Rescaling.for_value_between(lower, upper, _LEAST_WIDTH)
        # With the sign taken into the rescaling, M = (A − floor)/width needs no negated copy of A.
        self.rescaling = Rescaling(sign * floor, sign * width)
        self.largest_entry = (peak(A) + abs(floor)) / width
        self.c = np.concatenate([np.ones(self.m), -np.ones(n)])
        # Against uniform play, a column of M pays 1 or more and a row earns 2 or less. So every slack is positive.
        self.z = np.concatenate([np.full(self.m, 2 / self.m), np.full(n, 1 / (3 * n))])
        self.w = self.times_G(self.z) + self.c
        self.factor = newton.by_cholesky
        self.B = np.empty_like(A, order="F" if A.flags.f_contiguous else "C")

    def times_G(self, z: Array) -> Array:
        x = z[: self.m]
        y = z[self.m :]
        floor, width = self.rescaling
        My = NUMPY.matmul(y[None], self.A.T)[0] - floor * y.sum()
        MTx = NUMPY.matmul(x[None], self.A)[0] - floor * x.sum()
        return np.concatenate([-My, MTx]) / width

    def iterate(self) -> Array:
        """Take a step. Returns a guess at the solution, in which the strategies that are on their way out are zero."""
        try:
            return self._predict_and_correct()
        except np.linalg.LinAlgError:
            pass  # The retry waits until the exception, which holds the old factors, is gone.
        self.factor = newton.by_qr
        # The same memory, now read by columns, which QR needs to work in place.
        self.B = self.B.reshape(-1, order="A").reshape(self.B.shape, order="F")
        return self._predict_and_correct()

    def _predict_and_correct(self) -> Array:
        z = self.z
        w = self.w
        direction_for = self._linearise()

        # The predictor aims straight at zᵢwᵢ = 0. How far it gets says how much of that aim is realistic.
        predictor = direction_for(-z * w)
        z_predicted, w_predicted = self._moved(predictor, share=1.0)
        shrinkage = (z_predicted @ w_predicted) / (z @ w)
        # The corrector aims at one common product, by Mehrotra's rule, and makes up for the term Δz·Δw.
        target = shrinkage**3 * (z @ w) / len(z)
        corrector = direction_for(target - z * w - predictor.dz * predictor.dw)
        self.z, self.w = self._moved(corrector, share=max(_TO_BOUNDARY, 1 - shrinkage))

        # Of each pair zᵢ and wᵢ, the one that falls faster is taken to end at zero.
        played = predictor.dz / z > predictor.dw / w
        return np.maximum(z + predictor.dz, 0) * played

    def _linearise(self) -> Callable[[Array], _Direction]:
        """Factor the system. The result gives the direction that changes the products zᵢwᵢ by given amounts."""
        z = self.z
        w = self.w
        m = self.m
        diagonal = w / z + self.largest_entry / _LONGEST_HALF_STEP
        # Scaling both sides by this turns the diagonal into I, and M into B.
        scales = diagonal**-0.5
        np.subtract(self.A, self.rescaling.floor, out=self.B)
        self.B *= scales[:m, None]
        self.B *= scales[m:] / self.rescaling.width
        solve_scaled = self.factor(self.B, self.backend)

        # Zero but for rounding and the errors of earlier directions, which this direction takes back.
        infeasibility = self.times_G(z) + self.c - w
        has_slack = w > z
        allowed_errors = _NEWTON_ACCURACY * (min(z @ w, 1) + w * has_slack) + _ROUNDING_LEVEL * self.largest_entry

        def direction_for(change: Array) -> _Direction:
            r = change / z - infeasibility
            dz = np.zeros(len(z))
            residual = r
            for _ in range(1 + _REFINEMENTS):
                scaled = scales * residual
                dz += scales * np.concatenate(solve_scaled(scaled[:m], scaled[m:]))
                G_dz = self.times_G(dz)
                residual = r - diagonal * dz - G_dz
                if (abs(residual) <= allowed_errors).all():
                    break
            else:
                if self.factor is newton.by_cholesky:
                    raise np.linalg.LinAlgError("The normal equations have lost too many digits")
            # Two equations give Δw. The linear one is accurate for a large slack, and the other for a tiny one.
            return _Direction(dz, np.where(has_slack, G_dz + infeasibility, (change - w * dz) / z))

        return direction_for

    def _moved(self, direction: _Direction, share: float) -> tuple[Array, Array]:
        """z and w after a step. Each of the two programs, (x, t) and (y, s), goes as far as it can."""
        m = self.m
        z_falls = -direction.dz / self.z
        w_falls = -direction.dw / self.w
        share = min(share, _LONGEST_SHARE)
        row_step = share / max(z_falls[:m].max(), w_falls[m:].max(), share)
        column_step = share / max(z_falls[m:].max(), w_falls[:m].max(), share)
        is_row = self.c > 0
        z = self.z + np.where(is_row, row_step, column_step) * direction.dz
        w = self.w + np.where(is_row, column_step, row_step) * direction.dw
        return z, w


def by_interior_point(A: Array, backend: Backend) -> Iterator[Proposal]:
    """Ever better solutions of the game A."""
    # In the game −Aᵀ the players swap places. That makes the factored system the smaller of the two.
    swapped = A.shape[0] < A.shape[1]
    method = _InteriorPoint(A.T, -1, backend) if swapped else _InteriorPoint(A, 1, backend)
    for _ in range(MOST_ITERATIONS):
        guesses = [method.iterate()]
        distance = method.z @ method.w
        if distance < _NEARLY_THERE:
            # Where strategies differ by little more than rounding, it stays unclear which of them will go. The
            # iterate is an answer all the same, and loses only those that are gone beyond doubt.
            gone = method.z < np.minimum(method.w, _NEGLIGIBLE_WEIGHT)
            guesses.append(method.z * ~gone)
        for z in guesses:
            first = z[: method.m]
            second = z[method.m :]
            if first.sum() > 0 and second.sum() > 0:
                yield Proposal(second, first) if swapped else Proposal(first, second)
        if not distance > _NOTHING_LEFT:
            return
