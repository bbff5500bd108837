"""The count of matrix-vector products."""

import math
from collections.abc import Callable, Iterable, Iterator


class Budget:
    """Counts products with G. A product with only A or Aᵀ is half of one.

    Attributes
    ----------
    limit : the count at which the solver at work must stop.
    spent : the count so far.
    shrinkage : by what factor the solver at work has shrunk its residual, if it says. This is for ``watch``.
    watch : called after each product, to show progress.
    """

    def __init__(self, limit: float = math.inf, watch: Callable[[], None] | None = None) -> None:
        self.limit = limit
        self.spent = 0.0
        self.shrinkage = 1.0
        self.watch = watch
        self._start = 0.0
        self._allowances: Iterator[float] = iter(())

    @property
    def left(self) -> float:
        """What a solver may spend. One product is kept back to check its answer."""
        return self.limit - self.spent - 1

    @property
    def allowed(self) -> float:
        """What the solver at work was given in all."""
        return self.limit - self._start

    def allow(self, allowances: Iterable[float]) -> None:
        """Start on the first allowance. Each later one is worked out only if the one before runs out."""
        self._start = self.spent
        self._allowances = iter(allowances)
        self.limit = self._start + next(self._allowances)

    def affords(self, calls: float) -> bool:
        """Whether so many products are left, after raising the limit as far as needed and allowed."""
        while self.left < calls:
            allowance = next(self._allowances, None)
            if allowance is None:
                return False
            self.limit = max(self.limit, self._start + allowance)
        return True

    def spend(self, calls: float) -> None:
        self.spent += calls
        if self.watch:
            self.watch()
