"""What a part of the model and a solver provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from refimpl._core.arrays import Array
from refimpl.solvers.budget import Budget

Multiply: TypeAlias = Callable[[Array], Array]
"""The product with each row of an array. The result may be a buffer that the next call fills again."""


class Solution(NamedTuple):
    """y, and a number or a verdict for each problem."""

    y: Array
    residual: np.ndarray
    """The norm of f − (I + hB) y, as the solver sees it."""
    converged: np.ndarray
    """Whether the residual meets the tolerance."""
    exact: np.ndarray
    """Whether it is down to rounding, so that more work would gain nothing."""
    inverse_norm: float | np.ndarray = 1.0
    """By how much y can magnify an error in f. It is at most 1 for a monotone B."""
    hidden_error: float | np.ndarray = 0.0
    """How far the step hy may point away from the equilibrium, through modes of B that the rounding of f hides."""


class Solver(Protocol):
    """The system (I + hB) y = f, for one f and any h."""

    f_norm: np.ndarray
    norm: np.ndarray
    """About ‖B‖₂."""

    def solve(self, h: np.ndarray, rtol: float) -> Solution:
        """A solution that gives the step hy to the relative accuracy ``rtol``, if the budget allows."""

    def eigenvalues(self) -> list[np.ndarray]:
        """For each problem, the eigenvalues of B that the latest solve met. It may be empty if B is monotone."""


class Part(ABC):
    """One term of the model J."""

    @abstractmethod
    def at(self, point: Array) -> Multiply:
        """The product with this term, as it is at a point."""

    def exact_solver(self, f: Array, budget: Budget) -> Solver | None:
        """A solver for the model that is this term alone, if there is a better one than GMRES."""
        return None

    def error(self) -> float | np.ndarray:
        """The error of its scaled product with a unit vector, beyond the rounding of the field's arithmetic."""
        return 0.0
