"""A first guess of the units of a game, from the logarithms of its entries.

Scaling the rows of J to one length does not settle their units if J has zeros. If P dominates some rows as given, it
goes on doing so, and the coupling in them is lost. But a least-squares fit of log dᵢ + log dⱼ ≈ −log|Jᵢⱼ| leads to the
same scaled matrix from any units.

References
----------
Curtis and Reid, "On the automatic scaling of matrices for Gaussian elimination", IMA J. Appl. Math. 10 (1972).
"""

from typing import Any

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.games.dense import DenseMatrix
from refimpl.games.matrix import Matrix
from refimpl.games.operator import Operator
from refimpl.linear.within.region import Region

_ENTRIES_PER_ROW = 20
"""A sample of so many entries tells the size of a row well enough."""

_FITS = 5
"""After the first, each fit gives less weight to the entries that the one before left far from 1."""

_WEIGHT_OF_SMALL = 0.2
"""An entry far below 1, such as a tiny ridge, does no harm. One far above 1 hides the rest of its row."""

_ITERATIONS = 100
"""Of each fit. What they leave is a slow trend along chains of entries, which changes no entry by much."""


def fitted_scales(operator: Operator, c: Array, region: Region) -> Array:
    """d on the host, such that the entries of DJD are near 1, and those of Dc near each other."""
    from scipy.sparse import coo_array, diags_array
    from scipy.sparse.linalg import cg

    n = operator.n
    rows, columns, logs = _sampled_entries(operator)
    # c counts as one more column, with a scale of its own.
    c = to_host(c)
    nonzero = np.flatnonzero(c)
    rows = np.concatenate([rows, nonzero])
    columns = np.concatenate([columns, np.full(len(nonzero), n)])
    logs = np.concatenate([logs, np.log(abs(c[nonzero]))])

    unknown_of = np.arange(n + 1)
    for where, _ in region.simplices + region.balls:
        unknown_of[where] = where.start
    equations = np.tile(np.arange(len(logs)), 2)
    unknowns = unknown_of[np.concatenate([rows, columns])]
    B = coo_array((np.ones(len(equations)), (equations, unknowns)), (len(logs), n + 1)).tocsr()

    log_d = np.zeros(n + 1)
    weights = np.ones(len(logs))
    for _ in range(_FITS):
        normal = B.T @ diags_array(weights) @ B
        diagonal = normal.diagonal()
        jacobi = diags_array(1 / np.where(diagonal > 0, diagonal, 1))
        log_d, _ = cg(normal, -B.T @ (weights * logs), log_d, maxiter=_ITERATIONS, M=jacobi)
        misfits = logs + B @ log_d
        weights = np.where(misfits < -1, _WEIGHT_OF_SMALL, 1) / np.maximum(abs(misfits), 1)
    return np.exp(log_d[unknown_of[:n]])


def _sampled_entries(operator: Operator) -> tuple[Array, Array, Array]:
    """The row, the column and log|Jᵢⱼ| of some entries that are not zero. The choice depends only on their places."""
    rng = np.random.default_rng(0)
    v_start = operator.n - operator.q
    corners = [(0, v_start), (0, 0), (v_start, v_start)]
    samples = []
    for part, (top, left) in zip(operator.parts, corners, strict=False):
        entries = _thinned(part, rng).tocoo()
        in_row = np.bincount(entries.row)[entries.row]
        in_column = np.bincount(entries.col)[entries.col]
        is_kept = rng.random(entries.nnz) * np.minimum(in_row, in_column) < _ENTRIES_PER_ROW
        is_kept &= entries.data != 0
        logs = np.log(abs(entries.data[is_kept]), dtype=float)
        samples.append((top + entries.row[is_kept], left + entries.col[is_kept], logs))
    rows, columns, logs = (np.concatenate(column) for column in zip(*samples, strict=True))
    return rows, columns, logs


def _thinned(part: Matrix, rng: np.random.Generator) -> Any:
    """The entries as a SciPy matrix. Most of those of a large, full matrix are left out, to spare the memory."""
    from scipy.sparse import coo_array

    if not isinstance(part, DenseMatrix):
        return part.tosparse()
    M = to_host(part.data)
    is_entry = M != 0
    in_column = is_entry.sum(axis=0)
    for row in is_entry:
        row &= rng.random(len(row)) * np.minimum(row.sum(), in_column) < _ENTRIES_PER_ROW
    return coo_array((M[is_entry], np.nonzero(is_entry)), M.shape)
