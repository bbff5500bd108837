"""What a run of P4's contest spends: its products from a run that is watched, and its seconds from one that is not."""

import math
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import svds

from refimpl._core.arrays import Array, norm
from validation.claims.entrants import MOST_PRODUCTS, Iterates, Terms
from validation.claims.games import Payoff, planted

LOOK_SPACING = 1.03
"""The residual is looked at whenever the steps have grown by this factor. A look costs more than a rival's step."""

DIVERGED_RESIDUAL = 1e6
DIVERGED_NORM = 1e100
"""A run ends at either. The second stops it before the residual can overflow."""


class Setting(NamedTuple):
    method: Callable[[Terms, float], Iterates]
    eta_norm: float
    """η‖A‖."""
    detail: str
    """The rule for restarts, or the solver."""

    def __str__(self) -> str:
        return f"η‖A‖ {self.eta_norm:g}, {self.detail}"


class Look(NamedTuple):
    """What a run had spent when it had this residual."""

    steps: int
    products: float
    """It is inf for a solver that may factor."""
    residual: float


class Course(NamedTuple):
    """One game, on which every method runs. All are told ‖A‖ for nothing."""

    terms: Terms
    norm: float

    @classmethod
    def draw(cls, payoff: Payoff, seed: int) -> "Course":
        rng = np.random.default_rng(seed)
        game = planted(payoff(rng), rng).game
        A = game.matrix
        p = A.shape[0]
        # A rival's best η is at the edge of its stability, which an estimate of ‖A‖ could push it over.
        A_norm = svds(A, k=1, return_singular_vectors=False, rng=rng)[0] if sp.issparse(A) else np.linalg.norm(A, 2)
        return cls(Terms(A, game.c[:p], -game.c[p:]), float(A_norm))

    def residual(self, x: Array) -> float:
        """‖F(x)‖/‖c‖."""
        A, a, b = self.terms
        u = x[: len(a)]
        v = x[len(a) :]
        return math.hypot(norm(A @ v + a), norm(A.T @ u + b)) / math.hypot(norm(a), norm(b))

    def _iterates(self, setting: Setting) -> Iterates:
        return setting.method(self.terms, setting.eta_norm / self.norm)

    @np.errstate(all="ignore")  # Some settings are meant to diverge.
    def follow(self, setting: Setting, target: float, budget: float = MOST_PRODUCTS) -> list[Look]:
        """Watch a run until it reaches the target, diverges or has spent so many products."""
        curve = [Look(steps=0, products=0, residual=1)]
        products = 0.0
        for steps, (x, total, count, spent) in enumerate(self._iterates(setting), 1):
            products += spent
            if budget < products < math.inf:
                break
            if steps < LOOK_SPACING * curve[-1].steps and products != budget:
                continue
            if not norm(x) < DIVERGED_NORM:
                break
            residual = min(self.residual(x), self.residual(total / count))
            curve.append(Look(steps, products, residual))
            if not target < residual < DIVERGED_RESIDUAL:
                break
        return curve

    @np.errstate(all="ignore")
    def seconds(self, setting: Setting, steps: int) -> float:
        """The processor time of so many steps from the bare arrays, with nothing looked at in between."""
        start = time.process_time()
        deque(islice(self._iterates(setting), steps), maxlen=0)
        return time.process_time() - start
