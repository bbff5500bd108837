"""Anchored splitting, which needs only products with A.

One *splitting step* T moves each player along its payoffs, and projects the result back onto the probabilities:

    x⁺ = P(x + τAy),    y⁺ = P(y − σAᵀ(2x⁺ − x)).

Like the Cayley step, the reflection 2T − I moves no point away from an equilibrium, and so it may circle for ever.
Pulling iterate k back towards an *anchor* z₀, z ← (k·(2T(z) − z) + z₀)/(k + 1), averages the circle away. Moving the
anchor whenever the steps have shrunk enough makes the convergence linear.

References
----------
Chambolle and Pock, "A first-order primal-dual algorithm for convex problems with applications to imaging" (2011).
Lu and Yang, "Restarted Halpern PDHG for linear programming", arXiv:2407.16144, for the anchor and its restarts.
"""

import math
from collections.abc import Callable

import numpy as np

from refimpl._core.arrays import Array
from refimpl.games.norms import estimate_norm
from refimpl.linear.mixed.payoffs import Payoffs
from refimpl.linear.mixed.programs import Proposal

_PROBES = 8
"""Random products that measure the size of each row and column, to within about a quarter."""

_SMALLEST_SIZE = 1e-6
"""Relative to the largest. A row or column that is smaller still, or zero, gets the step size of this one."""

_NORM_MARGIN = 1.05
"""The estimate of a norm is a few percent short."""

_SUFFICIENT_DECAY = 0.2
"""The anchor moves once the steps have shrunk by this factor."""

_LONGEST_SHARE = 0.36
"""It also moves once it has stood for this share of all iterations. Both are the usual values for this method."""

_MOST_REBALANCING = 2
"""The most by which a restart changes a player's steps. A player that stands still would otherwise lose its steps."""

_CHECK_EVERY = 10
"""Measuring a step costs a product, so only one in so many is measured."""


class _Player:
    """One player's iterate and anchor, and its step size for each strategy."""

    def __init__(self, steps: Array) -> None:
        self.steps = steps
        self.z = np.full(len(steps), 1 / len(steps))
        self.anchor = self.z
        self.projected = self.z

    def move(self, gains: Array) -> Array:
        """Step along ``gains``, which is overwritten, and project. Returns the reflection of z in the result.

        The projection is steps·max(levels − θ, 0), with the θ that makes the sum 1. Newton's method finds θ exactly,
        since the sum is convex and piecewise linear in it. It starts from the strategies that were played last.
        """
        levels = gains
        levels += self.z / self.steps
        played = self.projected > 0
        count = math.inf
        for attempt in range(len(levels) + 1):
            weights = self.steps * played
            theta = (_dot(weights, levels) - 1) / weights.sum()
            played = levels > theta
            count_before = count
            count = int(np.count_nonzero(played))
            # After the first attempt θ only rises, so the set only shrinks.
            if attempt and count >= count_before:
                break
        levels -= theta
        levels *= self.steps
        self.projected = np.maximum(levels, 0, out=levels)
        return 2 * self.projected - self.z

    def pull(self, reflected: Array, k: int) -> None:
        """Go to a weighted mean of ``reflected``, which is overwritten, and the anchor."""
        reflected *= k / (k + 1)
        reflected += self.anchor / (k + 1)
        self.z = reflected

    def restart(self) -> None:
        self.z = self.anchor = self.projected

    def squared_length(self, change: Array) -> float:
        return _dot(change, change / self.steps)


def _dot(a: Array, b: Array) -> float:
    """Not through NumPy's BLAS, whose threads would compete with those of the products."""
    return float(np.einsum("i,i", a, b))


class Splitting:
    """The iteration, which can be run in spells."""

    def __init__(self, payoffs: Payoffs) -> None:
        self.payoffs = payoffs
        tau, sigma = _step_sizes(payoffs)
        self.rows = _Player(tau)
        self.columns = _Player(sigma)
        self.iterations = 0
        self._since_restart = 0
        self._first_length = math.inf

    @property
    def proposal(self) -> Proposal:
        return Proposal(self.rows.projected, self.columns.projected)

    def run(self, iterations: int) -> None:
        for _ in range(iterations):
            self.iterations += 1
            self._since_restart += 1
            earned = self.payoffs.row_payoffs(self.columns.z)
            x_reflected = self.rows.move(earned)
            paid = self.payoffs.column_payoffs(x_reflected)
            y_reflected = self.columns.move(-paid)
            if self._since_restart % _CHECK_EVERY == 1 and self._should_restart():
                self._restart()
            else:
                self.rows.pull(x_reflected, self._since_restart)
                self.columns.pull(y_reflected, self._since_restart)

    def _should_restart(self) -> bool:
        dx = self.rows.projected - self.rows.z
        dy = self.columns.projected - self.columns.z
        coupling = 2 * _dot(dx, self.payoffs.row_payoffs(dy))
        plain = self.rows.squared_length(dx) + self.columns.squared_length(dy)
        # This is the norm in which the reflection is no expansion. It is one only while the steps are short enough.
        squared_length = plain + coupling
        if squared_length < 0:
            shortening = plain / -coupling / _NORM_MARGIN
            self.rows.steps *= shortening
            self.columns.steps *= shortening
            return True
        length = math.sqrt(squared_length)
        if self._since_restart == 1:
            self._first_length = length
            return False
        has_shrunk = length <= _SUFFICIENT_DECAY * self._first_length
        return has_shrunk or self._since_restart >= _LONGEST_SHARE * self.iterations

    def _restart(self) -> None:
        """Move the anchors. The player that has travelled further gets longer steps, and the other shorter ones."""
        row_distance = self.rows.squared_length(self.rows.projected - self.rows.anchor)
        column_distance = self.columns.squared_length(self.columns.projected - self.columns.anchor)
        if row_distance > 0 and column_distance > 0:
            # The square root would balance the two at once. Half of that, on a log scale, keeps it from swinging.
            factor = np.clip((row_distance / column_distance) ** 0.25, 1 / _MOST_REBALANCING, _MOST_REBALANCING)
            self.rows.steps *= factor
            self.columns.steps /= factor
        self.rows.restart()
        self.columns.restart()
        self._since_restart = 0


def _step_sizes(payoffs: Payoffs) -> tuple[Array, Array]:
    """τ and σ: in inverse proportion to the sizes of the rows and columns, and as long as convergence allows.

    That is ‖√τ·A·√σ‖₂ ≤ 1, on the directions that keep each player's sum. So a constant in A does not count.
    """
    random = np.random.default_rng(0)
    row_squares = np.zeros(payoffs.m)
    column_squares = np.zeros(payoffs.n)
    for _ in range(_PROBES):
        row_squares += _probe(payoffs.row_payoffs, random.standard_normal(payoffs.n)) ** 2
        column_squares += _probe(payoffs.column_payoffs, random.standard_normal(payoffs.m)) ** 2
    root_tau = _root_of_steps(row_squares)
    root_sigma = _root_of_steps(column_squares)

    def forward(v: Array) -> Array:
        return _without(root_tau, root_tau * payoffs.row_payoffs(root_sigma * _without(root_sigma, v)))

    def backward(u: Array) -> Array:
        return _without(root_sigma, root_sigma * payoffs.column_payoffs(root_tau * _without(root_tau, u)))

    norm = _NORM_MARGIN * estimate_norm(forward, backward, random.standard_normal(payoffs.n))
    norm = max(norm, _SMALLEST_SIZE)
    return root_tau**2 / norm, root_sigma**2 / norm


def _root_of_steps(squares: Array) -> Array:
    if not squares.any():
        return np.ones(len(squares))
    sizes = np.sqrt(squares / squares.max())
    return np.maximum(sizes, _SMALLEST_SIZE) ** -0.5


def _probe(product: Callable[[Array], Array], weights: Array) -> Array:
    """A product without the constants in A's rows and columns. A median, unlike a mean, leaves small entries small."""
    image = product(weights - weights.mean())
    return image - np.median(image)


def _without(direction: Array, v: Array) -> Array:
    """v, less its part along ``direction``."""
    return v - direction * (_dot(direction, v) / _dot(direction, direction))
