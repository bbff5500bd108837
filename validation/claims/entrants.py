"""The three methods of P4's contest, each as a stream of iterates from x = 0.

Work is counted in matrix-vector products, where one with A and one with Aᵀ count as one together. Every method starts
from the bare arrays, so whatever it builds or factors is on its clock. The rivals are bare loops, which spares them
the checks that an optimiser of the library would make.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, Unpack

import numpy as np
import scipy.sparse as sp

from refimpl import ConvergenceError, Game
from refimpl._core.arrays import Array
from validation.claims.games import Matrix
from validation.claims.subject import SolverOptions, Subject

MOST_PRODUCTS = 4000
"""Each method's budget on one game."""

MOST_MIDPOINT_STEPS = 100
"""A factorisation spends no products, so the budget would never end its run."""


class Terms(NamedTuple):
    """Of the payoff uᵀAv + aᵀu + bᵀv."""

    A: Matrix
    a: Array
    b: Array


Iterates: TypeAlias = Iterator[tuple[Array, Array, int, float]]
"""After each step: the state, the sum and the number of the points in the average, and the step's products."""

Steps: TypeAlias = Iterator[tuple[Array, Array]]
"""After each step of a rival: the state, and the point that goes into the average."""

Loop: TypeAlias = Callable[[Terms, Matrix, float, Array], Steps]
"""Takes the game, Aᵀ, η and the start."""


def optimistic(terms: Terms, At: Matrix, eta: float, x: Array) -> Steps:
    """x⁺ = x − η(2F − F_before), with the field of this step and of the one before. The first step is a plain one."""
    A, a, b = terms
    p = len(a)
    F_before = None
    while True:
        F = np.concatenate([A @ x[p:] + a, -b - At @ x[:p]])
        direction = F if F_before is None else 2 * F - F_before
        x = x - eta * direction
        F_before = F
        yield x, x


def alternating(terms: Terms, At: Matrix, eta: float, x: Array) -> Steps:
    """u descends, and then v ascends against the new u.

    It averages (u⁺, v), where its two gradients were taken. The field at that average is (x₀ − x_T)/(ηT), as it is
    for the midpoint.
    """
    A, a, b = terms
    x = x.copy()
    u = x[: len(a)]  # These are views, so they move x.
    v = x[len(a) :]
    while True:
        u -= eta * (A @ v + a)
        point = x.copy()
        v += eta * (At @ u + b)
        yield x, point


@dataclass(frozen=True)
class Restart:
    """When a rival starts again from its average: after ``period`` steps, or once its speed has fallen.

    The speed is ‖x − start‖/steps since the last restart. It is about η times the field at the average, and costs no
    product. It must fall to the share ``fall`` of what it was at that restart. The default never restarts.
    """

    period: float = math.inf
    fall: float = 0.0

    def __str__(self) -> str:
        if self.fall:
            return f"speed × {self.fall:g}"
        return "never" if self.period == math.inf else f"every {self.period:g}"


def restarted(loop: Loop, restart: Restart, terms: Terms, eta: float) -> Iterates:
    """A rival's run, in cycles that each start from the average of the one before."""
    At = terms.A.T
    if sp.issparse(At):
        At = sp.csr_array(At)  # Stored by rows, it multiplies fastest.
    start = np.zeros(len(terms.a) + len(terms.b))
    # This is η‖F(0)‖, the speed of the first step.
    speed = eta * math.sqrt(terms.a @ terms.a + terms.b @ terms.b)
    while True:
        total = np.zeros_like(start)
        slow_enough = restart.fall * speed
        for count, (x, point) in enumerate(loop(terms, At, eta, start), 1):
            total += point
            yield x, total, count, 1
            if count >= restart.period:
                break
            if restart.fall:
                moved = x - start
                speed = math.sqrt(moved @ moved) / count
                if speed <= slow_enough:
                    break
        start = total / count


def _midpoint(subject: Subject, terms: Terms, eta: float, **options: Unpack[SolverOptions]) -> Iterates:
    """It restarts after every step, whose average is its midpoint."""
    game = Game.bilinear(*terms)
    stepper = subject.stepper(game, eta, **options)
    x = np.zeros(game.n)
    for _ in range(MOST_MIDPOINT_STEPS):
        try:
            result = stepper(x)
        except ConvergenceError as error:
            if error.x is not None:
                # Like a rival at the end of its budget, it counts the best that it has.
                yield error.x, (x + error.x) / 2, 1, MOST_PRODUCTS
            return
        yield result.x, result.midpoint, 1, result.operator_calls
        x = result.midpoint


def default_midpoint(subject: Subject, terms: Terms, eta: float) -> Iterates:
    """The midpoint with the library's choice of solver. That may factor, so it does not compete by products."""
    for x, total, count, _ in _midpoint(subject, terms, eta):
        yield x, total, count, math.inf


def matrix_free_midpoint(subject: Subject, rtol: float, terms: Terms, eta: float) -> Iterates:
    """The midpoint from products alone, like its rivals."""
    return _midpoint(subject, terms, eta, solver="minres", rtol=rtol, max_calls=MOST_PRODUCTS)
