"""The count of matrix-vector products."""

import math
from collections.abc import Callable


class Budget:
    """Counts products with G. A product with only A or Aᵀ is half of one."""

    def __init__(self, limit: float = math.inf, watch: Callable[[], None] | None = None) -> None:
        self.limit, self.spent, self.watch = limit, 0.0, watch

    @property
    def left(self) -> float:
        """What a solver may spend. One call is kept back to check its answer."""
        return self.limit - self.spent - 1

    def spend(self, calls: float) -> None:
        self.spent += calls
        if self.watch:
            self.watch()
