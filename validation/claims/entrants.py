"""The three methods of P4's contest, each as a stream of iterates from x = 0.

Work is counted in matrix-vector products, where one with A and one with Aᵀ count as one together. The rivals are
bare loops, which spares them the checks that an optimiser of the library would make.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from refimpl import ConvergenceError, Game
from refimpl._core.arrays import Array
from refimpl.linear.step import Step
from validation.claims.games import Matrix
from validation.claims.subject import Subject

MOST_PRODUCTS = 4000
"""Each method's budget on one game."""

MOST_MIDPOINT_STEPS = 100
"""A factorisation spends no products, so the budget would never end its run."""

Iterates: TypeAlias = Iterator[tuple[Array, Array, float]]
"""After each step: the state, the point that goes into the average, and the products that the step took."""

Method: TypeAlias = Callable[[Game, float], Iterates]
"""Takes a two-player game and η."""


def _terms(game: Game) -> tuple[Matrix, Matrix, Array, Array]:
    """A, Aᵀ, a and b of the payoff uᵀAv + aᵀu + bᵀv. A sparse Aᵀ is stored by rows, which multiplies fastest."""
    A = game.matrix
    At = A.T
    if sp.issparse(At):
        At = sp.csr_array(At)
    p = A.shape[0]
    return A, At, game.c[:p], -game.c[p:]


def optimistic(game: Game, eta: float) -> Iterates:
    """x⁺ = x − η(2F − F_before), with the field of this step and of the one before."""
    A, At, a, b = _terms(game)
    p = len(a)
    x = np.zeros(game.n)
    F_before = game.c  # This is F(0), so the first step is a plain one.
    while True:
        F = np.concatenate([A @ x[p:] + a, -b - At @ x[:p]])
        x = x - eta * (2 * F - F_before)
        F_before = F
        yield x, x, 1


def alternating(game: Game, eta: float) -> Iterates:
    """u descends, and then v ascends against the new u."""
    A, At, a, b = _terms(game)
    x = np.zeros(game.n)
    u, v = np.split(x, [len(a)])  # These are views, so they move x.
    while True:
        u -= eta * (A @ v + a)
        v += eta * (At @ u + b)
        yield x, x, 1


def _midpoint_steps(stepper: Callable[[Array], Step], n: int) -> Iterator[Step]:
    x = np.zeros(n)
    for _ in range(MOST_MIDPOINT_STEPS):
        try:
            result = stepper(x)
        except ConvergenceError:
            return
        x = result.x
        yield result


def default_midpoint(subject: Subject, game: Game, eta: float) -> Iterates:
    """The midpoint with the library's choice of solver. That may factor, so it does not compete by products."""
    for result in _midpoint_steps(subject.stepper(game, eta), game.n):
        yield result.x, result.midpoint, math.inf


def matrix_free_midpoint(subject: Subject, rtol: float, game: Game, eta: float) -> Iterates:
    """The midpoint from products alone, like its rivals."""
    stepper = subject.stepper(game, eta, solver="minres", rtol=rtol, max_calls=MOST_PRODUCTS)
    for result in _midpoint_steps(stepper, game.n):
        yield result.x, result.midpoint, result.operator_calls
