"""Sparse payoff matrices whose structure decides which solver is fast.

Each function takes the number of unknowns to aim at, which is the rows plus the columns of A. All but the last give
the incidence matrix of a graph: a row for each edge, with 1 at one of its nodes and −1 at the other.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from refimpl._core.arrays import Array

LINKS_A_NODE = 3
"""In the power-law graph. With one link it would be a tree."""


def _incidence(tails: Array, heads: Array) -> sp.csr_array:
    edges = np.arange(len(tails))
    entries = np.repeat([1.0, -1.0], len(edges))
    return sp.csr_array((entries, (np.tile(edges, 2), np.concatenate([tails, heads]))))


def grid(dimensions: int, unknowns: int) -> sp.csr_array:
    """A path, a square or a cube of nodes. Each dimension improves the condition, and adds fill to a factorisation."""
    # There is about one edge for each node and dimension.
    side = round((unknowns / (1 + dimensions)) ** (1 / dimensions))
    nodes = np.arange(side**dimensions).reshape((side,) * dimensions)
    tails = [np.delete(nodes, -1, axis).ravel() for axis in range(dimensions)]
    heads = [np.delete(nodes, 0, axis).ravel() for axis in range(dimensions)]
    return _incidence(np.concatenate(tails), np.concatenate(heads))


def tree(unknowns: int) -> sp.csr_array:
    """A binary tree. It factors with no fill, although no ordering makes it banded."""
    children = np.arange(1, unknowns // 2)
    return _incidence((children - 1) // 2, children)


def power_law(unknowns: int) -> sp.csr_array:
    """A graph with a few hubs, grown by preferential attachment: a new node links to old ones by their degree."""
    rng = np.random.default_rng(0)
    # Both ends of each edge in turn. A node stands here once for each of its edges, so a uniform draw favours hubs.
    ends = [0, 1]
    for node in range(2, unknowns // (1 + LINKS_A_NODE)):
        neighbours = {ends[i] for i in rng.integers(len(ends), size=LINKS_A_NODE)}
        for neighbour in sorted(neighbours):
            ends += [neighbour, node]
    return _incidence(np.array(ends[0::2]), np.array(ends[1::2]))


def bordered(unknowns: int) -> sp.csr_array:
    """A row of ones, as from a budget constraint, above a difference matrix. That one row makes AᵀA dense."""
    differences = grid(1, unknowns)
    ones = sp.csr_array(np.ones((1, differences.shape[1])))
    return sp.vstack([ones, differences], format="csr")


STRUCTURES: dict[str, Callable[[int], sp.csr_array]] = {
    "path": partial(grid, 1),
    "tree": tree,
    "2-D grid": partial(grid, 2),
    "3-D grid": partial(grid, 3),
    "power law": power_law,
    "bordered": bordered,
}
