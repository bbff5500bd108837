"""GMRES for any model of the Jacobian: to a tolerance, or for a fixed number of products."""

from collections.abc import Sequence

import numpy as np

from refimpl._core.arrays import FLOAT32, FLOAT64, Array, power_of_two
from refimpl.optim.evaluator import require_finite
from refimpl.optim.jacobian.interface import Multiply, Part, Solution
from refimpl.optim.rounding import Rounding
from refimpl.optim.start import Start
from refimpl.solvers.arnoldi import DEFAULT_RESTART, Arnoldi, gmres
from refimpl.solvers.budget import Budget

MILD = 8
"""Up to this h‖B‖, a step magnifies the field's rounding to no more than a few roundings of x."""

_BASIS_ENTRIES = 1 << 25
"""GMRES restarts only when its basis would grow past this, which is 256 MB."""

_SHORT_BASIS = 8
"""So few vectors stay orthogonal enough, for a rough solve, with one pass of Gram-Schmidt."""

_SAFE_NORM = 1e15
"""Between this and its inverse, ‖B‖ can be squared in float32 with digits to spare."""

_EXACT_PRODUCTS = 4
"""Products are as good as the field allows while their error is within this many times its precision."""

_LOOK_DEEPER = 1e-3
"""A slow mode shows if its part of f is at least this share of the rounding. Its harm goes with the square root."""


def _dissipation(H: np.ndarray, step: np.ndarray) -> float:
    """w·Bw, where Bw is as near to the step as the Krylov space allows. All are in the coordinates of its basis."""
    size = len(step)
    w = np.linalg.lstsq(H[: size + 1, :size], np.append(step, 0), rcond=0)[0]
    return abs(float(w @ H[:size, :size] @ w))


class Krylov:
    """GMRES to the tolerance, in float64 whatever the precision of x.

    Where the field's rounding has been measured, the solve stops at it (Morozov's discrepancy principle).
    The rounding has a part in the kernel of B. Solving for that part too would move x by h times the rounding.
    """

    def __init__(self, start: Start, parts: Sequence[Part], point: Array, f: Array, budget: Budget) -> None:
        self.start = start
        self.parts = parts
        self.budget = budget
        self._products = [part.at(point) for part in parts]
        self.space = self._begin(f, self._multiply)
        self.f_norm = self.space.r_norm
        self.norm = self.space.norm
        if start.calls.dtype == FLOAT32 and self._is_out_of_range():
            self.space = self._begin(f.astype(FLOAT64, copy=False), self._multiply_in_units_of_x)
            self.norm = self.space.norm
        # Of the latest solve.
        self._h = np.zeros(len(f))
        self._target = self.f_norm

    def _is_out_of_range(self) -> bool:
        """Whether the products may have overflowed or underflowed in float32."""
        pairs = zip(self.norm.tolist(), self.f_norm.tolist(), strict=True)
        return any(f_norm and not 1 / _SAFE_NORM < norm < _SAFE_NORM for norm, f_norm in pairs)

    def _begin(self, f: Array, multiply: Multiply) -> Arnoldi:
        most = max(DEFAULT_RESTART, _BASIS_ENTRIES // f.size)
        space = Arnoldi(multiply, f.astype(FLOAT64, copy=False), most, self.start.backend)
        space.extend(1)
        self.budget.spend(1)
        return space

    def _multiply(self, rows: Array) -> Array:
        """Bv = SJSv."""
        scaling = self.start.scaling
        v = scaling.apply(rows)
        # The user's function may keep its argument or write into it, so it never gets the basis itself.
        total = self._products[0](v.copy() if v is rows else v).astype(rows.dtype, copy=len(self._products) > 1)
        for product in self._products[1:]:
            total += product(scaling.apply(rows).copy())
        return scaling.apply(total)

    def _multiply_in_units_of_x(self, rows: Array) -> Array:
        """The same for a J whose product with a unit vector is out of range, though the field is not."""
        unit = self.start.backend.column(power_of_two(self.start.measure().length), FLOAT64)
        return self._multiply(unit * rows) / unit

    def _target_for(self, h: np.ndarray, rtol: float) -> np.ndarray:
        # The step is hy, and ‖y‖ can be as small as ‖f‖/‖I + hB‖.
        return self.f_norm * np.maximum(rtol / (1 + h * self.norm), self.start.eps)

    def _verdict(self, y: Array, residual: np.ndarray, rtol: float, floor: float | np.ndarray = 0.0) -> Solution:
        require_finite(np.isfinite(residual), "A Jacobian product")
        converged = residual <= np.maximum(self._target, self.f_norm * (rtol / 2))
        exact = residual <= np.maximum(self.start.eps * self.f_norm, floor)
        return Solution(y, residual, converged, exact)

    def solve(self, h: np.ndarray, rtol: float) -> Solution:
        self._h = h
        self._target = self._target_for(h, rtol)
        if self.start.rounding is not None:
            return self._solve_above(self.start.rounding, h, rtol)
        return self._verdict(*self._gmres(h), rtol)

    def _gmres(self, h: np.ndarray) -> tuple[Array, np.ndarray]:
        y, residual = gmres(self.space, h, self._target, self.budget)
        self.norm = np.maximum(self.norm, self.space.norm)
        return y, residual

    def _solve_above(self, rounding: Rounding, h: np.ndarray, rtol: float) -> Solution:
        self.norm = np.maximum(self.norm, rounding.slope)
        # A mild step does not magnify the rounding, so there is no need to stop as early.
        caution = np.minimum(h * self.norm / MILD, 1)
        noise = caution * rounding.noise
        self._target = np.maximum(self._target, noise)
        y, residual = self._gmres(h)
        if self.space.restarted or not np.isfinite(residual).all():
            return self._verdict(y, residual, rtol, noise)

        # The products' errors add to the noise in proportion to the step, which is known only now. And the space
        # may be larger than this h needs. So go back to the first iterate that was good enough.
        projection = self.space.project(h)
        product_error = caution * (rounding.precision * self.norm + sum(part.error() for part in self.parts))
        y_norms = projection.solution_norms()
        floors = noise[:, None] + (product_error * h)[:, None] * y_norms
        sizes = self._first_within(projection.residuals, np.maximum(floors, self._target[:, None]))
        chosen = (np.arange(len(h)), sizes)
        floor = floors[chosen]
        self._target = np.maximum(self._target, floor)
        coefficients = projection.coefficients(sizes)
        # Poor finite differences excuse a residual, but do not make the solution exact.
        floor = np.minimum(floor, noise + _EXACT_PRODUCTS * rounding.precision * self.norm * h * y_norms[chosen])
        solution = self._verdict(self.space.combine(coefficients), projection.residuals[chosen], rtol, floor)
        if not (h * self.norm > MILD).any():
            return solution
        solution = solution._replace(inverse_norm=projection.inverse_norms(sizes))
        if not solution.exact.any():
            return solution
        return solution._replace(hidden_error=self._hidden_error(h, coefficients, sizes, floor * solution.exact))

    def _hidden_error(
        self, h: np.ndarray, coefficients: np.ndarray, sizes: np.ndarray, floor: np.ndarray
    ) -> np.ndarray:
        """A mode so slow that its part of f is below the floor stays where it is, while the others are reflected.

        That is harmless if it is orthogonal to them, as for a skew B. Otherwise write the step as Δ = Bw, and let z be
        the part of x − x* in that mode. By Cauchy-Schwarz for B + Bᵀ, |Δ·z| ≤ 2√(w·Bw)·√(z·Bz), where ‖Bz‖ is at most
        the floor. We take z to be as long as Δ.
        """
        error = np.zeros(len(h))
        for row in np.flatnonzero(sizes * floor).tolist():
            step = h[row] * coefficients[row, : sizes[row]]
            dissipation = _dissipation(self.space.H[row], step)
            error[row] = 2 * np.sqrt(dissipation * floor[row] / np.linalg.norm(step))
        matters = error * self.norm > MILD * floor
        if not matters.any():
            return np.zeros(len(h))

        # Solve on, only to look: if there is no such mode, the residual falls further and ‖(I + hB)⁻¹‖ stays small.
        target = np.where(matters, floor * _LOOK_DEEPER, np.inf)
        look = Budget(sizes.max() + DEFAULT_RESTART)
        self.space.grow(h, target, look)
        self.budget.spend(look.spent)
        projection = self.space.project(h)
        deeper = self._first_within(projection.residuals, target[:, None])
        reached = projection.residuals[:, -1] <= target
        gain = h * np.where(reached, projection.inverse_norms(deeper), 1)
        return np.minimum(error, floor * np.maximum(gain - MILD / self.norm, 0)) * matters

    @staticmethod
    def _first_within(residuals: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """For each row, the first size whose residual meets its target, or else the last."""
        within = residuals <= targets
        within[:, -1] = True
        return within.argmax(axis=1)

    def eigenvalues(self) -> list[np.ndarray]:
        """The Ritz values: the eigenvalues of B within the part of the space that each problem needed."""
        sizes = self._first_within(self.space.project(self._h).residuals, self._target[:, None])
        rounding = self.start.precision * self.norm
        spectra = []
        for row, size in enumerate(sizes):
            H = self.space.H[row, :size, :size]
            # The symmetric part bounds the real parts, and its eigenvalues cost far less.
            monotone = np.linalg.eigvalsh((H + H.T) / 2).min(initial=0) >= -rounding[row]
            spectra.append(np.empty(0) if monotone else np.linalg.eigvals(H))
        return spectra


class TruncatedKrylov(Krylov):
    """GMRES for a fixed number of products, in the precision of x. This is the solve for networks."""

    def __init__(
        self, start: Start, parts: Sequence[Part], point: Array, f: Array, budget: Budget, products: int
    ) -> None:
        self.products = products
        super().__init__(start, parts, point, f, budget)

    def _begin(self, f: Array, multiply: Multiply) -> Arnoldi:
        passes = 1 if self.products <= _SHORT_BASIS else 2
        space = Arnoldi(multiply, f, self.products, self.start.backend, passes)
        space.extend(space.most)
        self.budget.spend(space.most)
        return space

    def solve(self, h: np.ndarray, rtol: float) -> Solution:
        self._h = h
        self._target = self._target_for(h, rtol)
        return self._verdict(*self.space.best(h), rtol)
