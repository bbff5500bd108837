"""Estimating the work of a sparse factorisation from the graph of the matrix, before starting it.

The unknowns are the nodes, and the entries the edges. Eliminating a node joins all of its neighbours. The
new entries are the *fill*, and the work is the sum of the squared numbers of neighbours.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components

from refimpl._core.arrays import Array

_LEAST_HUB_DEGREE = 100
_HUB_DEGREE_FACTOR = 2
"""A hub has more neighbours than this times √n. That is more than a separator of a planar graph has."""

_SMALL_PIECE = 16
"""A piece of so few nodes is counted as full."""

_CHEAP_FLOPS_PER_NODE = 3000
"""About the cost of peeling, for each node. Below this, a closer estimate would cost more than it could save."""

_LOW_DEGREE = 8
"""Nodes of at most this degree are peeled off: each adds at most 28 edges, and takes 8 away."""

_USEFUL_PEEL = 0.05
"""Peeling goes on while a round takes this share of the nodes, so that all rounds cost a few times the first."""


def hubs(matrix: Any) -> Array:
    """Which nodes have very many neighbours, as that of a dense row has."""
    degrees = np.diff(matrix.indptr)
    return degrees > max(_LEAST_HUB_DEGREE, _HUB_DEGREE_FACTOR * math.sqrt(len(degrees)))


def factorisation_flops(matrix: Any) -> float:
    """About the arithmetic of an LU of a matrix with a symmetric pattern, after a good ordering."""
    matrix = matrix.tocsr()
    graph = sp.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)
    flops = _dissection_flops(graph)
    if flops > _CHEAP_FLOPS_PER_NODE * graph.shape[0]:
        # Dissection cuts a tree through its widest level, though a tree has no fill at all.
        core = _peeled(graph)
        peeled_nodes = graph.shape[0] - core.shape[0]
        if peeled_nodes:
            flops = min(flops, _dissection_flops(core) + peeled_nodes * _front(1, _LOW_DEGREE))
    return flops


def _subgraph(graph: Any, keep: Array) -> Any:
    nodes = np.flatnonzero(keep)
    return graph[nodes][:, nodes]


def _front(nodes: float, neighbours: float) -> float:
    """The flops to eliminate so many nodes, which are all joined to each other and to the neighbours."""
    return 2 / 3 * ((nodes + neighbours) ** 3 - neighbours**3)


def _dissection_flops(graph: Any) -> float:
    """The work of nested dissection (A. George, 1973), from a sample.

    A *separator* cuts the graph in two and is eliminated last. Then each piece is cut again. Only the largest
    piece is followed here, and stands for all others by its share of the nodes.
    """
    # Hubs are eliminated last of all, as if they were the first separator.
    is_hub = hubs(graph)
    hub_count = int(is_hub.sum())
    hub_edges = (graph @ is_hub)[~is_hub]
    if hub_count:
        graph = _subgraph(graph, ~is_hub)
    flops = _front(hub_count, 0)

    total_nodes = graph.shape[0]
    # How many nodes of earlier separators each node touches.
    boundary = np.zeros(total_nodes)
    while graph.shape[0]:
        labels = connected_components(graph, connection="strong")[1]
        in_largest = labels == np.bincount(labels).argmax()
        if not in_largest.all():
            graph = _subgraph(graph, in_largest)
            boundary = boundary[in_largest]
            hub_edges = hub_edges[in_largest]
        nodes = graph.shape[0]
        pieces = total_nodes / nodes
        neighbours = boundary.sum() + min(hub_count, hub_edges.sum())
        if nodes <= _SMALL_PIECE:
            return flops + pieces * _front(nodes, neighbours)

        near, separator = _bisect(graph)
        flops += pieces * _front(int(separator.sum()), neighbours)
        total_nodes -= pieces * separator.sum()
        # Each node of the separator is shared out among its neighbours, so that it counts once.
        contacts = np.maximum(graph @ near, 1)
        boundary += graph @ (separator / contacts)
        graph = _subgraph(graph, near)
        boundary = boundary[near]
        hub_edges = hub_edges[near]
    return flops


def _bisect(graph: Any) -> tuple[Array, Array]:
    """Half of a connected graph, as a search from its rim reaches it: its inside, and the nodes at its edge."""
    nodes = graph.shape[0]
    rim = breadth_first_order(graph, 0, return_predecessors=False)[-1]
    order = breadth_first_order(graph, rim, return_predecessors=False)
    is_far = np.zeros(nodes, bool)
    is_far[order[nodes // 2 :]] = True
    separator = ~is_far & (graph @ is_far > 0)
    return ~is_far & ~separator, separator


def _peeled(graph: Any) -> Any:
    """What is left after eliminating nodes of low degree, in rounds. Of a tree, nothing is."""
    rng = np.random.default_rng(0)
    graph = sp.csr_array(graph + sp.identity(graph.shape[0]))  # So that no row is empty.
    while graph.shape[0] > _SMALL_PIECE:
        # A round takes each node that ranks below all of its neighbours. No two of those are joined.
        degrees = np.diff(graph.indptr) - 1
        ranks = degrees + rng.random(len(degrees))
        lowest_near = np.minimum.reduceat(ranks[graph.indices], graph.indptr[:-1])
        taken = (ranks == lowest_near) & (degrees <= _LOW_DEGREE)
        if taken.mean() < _USEFUL_PEEL:
            break
        rest = graph[np.flatnonzero(~taken)]
        to_taken = rest[:, np.flatnonzero(taken)]
        graph = sp.csr_array(rest[:, np.flatnonzero(~taken)] + to_taken @ to_taken.T)
        graph.data[:] = 1
    return graph
