"""The payoff matrices of the group. Rows maximise."""

from itertools import combinations

import numpy as np
import scipy.sparse as sp

from refimpl._core.arrays import Array

RANK = 20
WAVES = 12
"""The frequencies in each variable of a smooth game."""

OPPONENTS = 10
"""Of each strategy in the sparse game."""


def gaussian(n: int, seed: int) -> Array:
    """Independent entries. About half of the strategies are played."""
    return np.random.default_rng(seed).standard_normal((n, n))


def low_rank(n: int, seed: int) -> Array:
    """A product of two Gaussian factors, with a bonus for each strategy so that the value is not simply zero."""
    random = np.random.default_rng(seed)
    product = random.standard_normal((n, RANK)) @ random.standard_normal((RANK, n))
    return product + random.standard_normal((n, 1)) + random.standard_normal(n)


def tournament(n: int, seed: int) -> Array:
    """Of each two strategies, a coin decides which one wins."""
    wins = np.triu(np.random.default_rng(seed).choice([-1.0, 1.0], (n, n)), 1)
    return wins - wins.T


def smooth(n: int, seed: int) -> Array:
    """A random sum of waves and a bump along the diagonal, on a grid over the unit square."""
    random = np.random.default_rng(seed)
    grid = np.linspace(0, 1, n)
    frequencies = np.arange(1, WAVES + 1)
    waves = np.cos(np.pi * np.outer(grid, frequencies)) / frequencies
    bump = 1 / (1 + 25 * np.subtract.outer(grid, grid) ** 2)
    return waves @ random.standard_normal((WAVES, WAVES)) @ waves.T + bump


def blotto(coins: int, fields: int) -> Array:
    """Colonel Blotto. Each player spreads its coins over the fields, and whoever has more on more fields wins 1.

    >>> blotto(10, 5).shape
    (1001, 1001)
    """
    # A way to spread the coins is a choice of places for the walls between the fields.
    places = coins + fields - 1
    walls = np.array(list(combinations(range(places), fields - 1)))
    spreads = np.diff(walls, prepend=-1, append=places) - 1
    lead = sum(np.sign(np.subtract.outer(field, field)) for field in spreads.T)
    return np.sign(lead).astype(float)


def sparse(n: int, seed: int) -> sp.csr_array:
    """Each row wins against five columns and loses to five, and likewise each column. So no pure strategy is safe."""
    random = np.random.default_rng(seed)
    rows = np.tile(np.arange(n), OPPONENTS)
    columns = np.concatenate([random.permutation(n) for _ in range(OPPONENTS)])
    signs = np.repeat(np.resize([1.0, -1.0], OPPONENTS), n)
    return sp.csr_array((signs * random.uniform(0.5, 1.5, len(rows)), (rows, columns)), shape=(n, n))
