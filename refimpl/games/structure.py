"""From what a caller passes to the checked matrices of a game, one function for each kind of game."""

from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, is_sparse, namespace, peak
from refimpl._core.scaling import matrix_unit
from refimpl.games.dense import DenseMatrix
from refimpl.games.diagonal import DiagonalMatrix, MultipleOfIdentity
from refimpl.games.matrix import Bounds, Matrix
from refimpl.games.matrix_free import PROBE_TOLERANCE, MatrixFree, SymmetricMatrixFree
from refimpl.games.monotone import MonotoneOperator, QuadraticOperator
from refimpl.games.monotonicity import NotSemidefinite, deficit_of_entries, require_no_negative_product
from refimpl.games.operator import SkewOperator, Structure, TwoPlayerOperator
from refimpl.games.sparse import SparseMatrix

_SUM_ROUNDINGS = 2
"""A product of a quadratic game adds two terms, which rounds by at most this many eps of their norms."""


def skew(G: Any) -> Structure:
    matrix, largest_entry = checked_matrix(G, "G", skew=True)
    unit = matrix_unit(largest_entry)
    return Structure(SkewOperator, (matrix,), unit, matrix.divided_by(unit).bounds(skew=True))


def bilinear(A: Any) -> Structure:
    matrix, largest_entry = checked_matrix(A, "A")
    unit = matrix_unit(largest_entry)
    return Structure(TwoPlayerOperator, (matrix,), unit, matrix.divided_by(unit).bounds(skew=False))


def monotone(J: Any) -> Structure:
    matrix, largest_entry = checked_matrix(J, "J")
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"J must be square, but has shape {matrix.shape}. For a payoff matrix, use Game.bilinear(A).")
    if matrix.is_exactly_skew():
        return skew(matrix.data)
    unit = matrix_unit(largest_entry)
    scaled = matrix.divided_by(unit)
    bounds = scaled.bounds(skew=False)
    try:
        deficit = _deficit(scaled, bounds)
    except NotSemidefinite as error:
        raise ValueError(
            f"J is not monotone: (J + Jᵀ)/2 has {_negative(error, unit)}, so a step could move away from the "
            "equilibrium. For the system dx/dt = Mx, pass J = −M. For a payoff matrix, use Game.bilinear(A)."
        ) from None
    return Structure(MonotoneOperator, (matrix,), unit, bounds, deficit)


def quadratic(A: Any, P: Any, Q: Any) -> Structure:
    coupling, largest_entry = checked_matrix(A, "A")
    p, q = coupling.shape
    P, largest_in_P = checked_regulariser(P, "P", p, coupling.dtype)
    Q, largest_in_Q = checked_regulariser(Q, "Q", q, coupling.dtype)
    unit = matrix_unit(max(largest_entry, largest_in_P, largest_in_Q))
    of_A = coupling.divided_by(unit).bounds(skew=False)
    if not largest_in_P and not largest_in_Q:
        return Structure(TwoPlayerOperator, (coupling,), unit, of_A)

    norm = rounding = deficit = 0.0
    for name, regulariser, fault in (("P", P, "u could lower its loss"), ("Q", Q, "v could raise its gain")):
        scaled = regulariser.divided_by(unit)
        bounds = scaled.bounds(skew=False)
        # P and Q act on different unknowns, so the larger counts and not the sum.
        norm = max(norm, bounds.norm)
        rounding = max(rounding, bounds.rounding)
        try:
            deficit = max(deficit, _deficit(scaled, bounds))
        except NotSemidefinite as error:
            raise ValueError(
                f"The game is not monotone: {name} has {_negative(error, unit)}, so {fault} without end. "
                "The payoff has +½uᵀPu − ½vᵀQv, and both P and Q must be positive semidefinite."
            ) from None
    norm += of_A.norm
    rounding += of_A.rounding + _SUM_ROUNDINGS * EPS[FLOAT64] * norm
    return Structure(QuadraticOperator, (coupling, P, Q), unit, Bounds(norm, rounding), deficit)


def checked_matrix(given: Any, name: str, skew: bool = False) -> tuple[Matrix, float]:
    """A matrix of the right class, and the size of its largest entry."""
    kind: type[Matrix]
    if hasattr(given, "matvec"):
        kind = MatrixFree
        shape = MatrixFree(given).shape
    elif is_sparse(given):
        kind = SparseMatrix
        shape = given.shape
    else:
        kind = DenseMatrix
        given = inputs.real_array(given, name)
        shape = given.shape
    if len(shape) != 2 or 0 in shape:
        advice = " For a batch of games, use step_batch." if len(shape) > 2 else ""
        raise ValueError(f"{name} must be one matrix and not empty, but has shape {shape}.{advice}")
    if skew:
        inputs.require_square(shape)
    return kind.checked(given, name, skew)


def checked_regulariser(given: Any, name: str, size: int, dtype_of_A: np.dtype) -> tuple[Matrix, float]:
    """P or Q as a symmetric matrix, from None, a number, a diagonal or a matrix."""
    if not hasattr(given, "matvec") and not is_sparse(given):
        array = inputs.finite_array(0 if given is None else given, name)
        if array.ndim == 0:
            # A number takes the precision of A, as it would in NumPy's arithmetic, unless that cannot hold it.
            limits = np.finfo(dtype_of_A)
            fits = not array or float(limits.tiny) <= peak(array) <= float(limits.max)
            diagonal = np.full(size, float(array), dtype_of_A if fits else float)
            return MultipleOfIdentity.checked(diagonal, name, skew=False)
        if array.shape == (size,):
            return DiagonalMatrix.checked(array, name, skew=False)
        given = array
    if tuple(given.shape) != (size, size):
        raise ValueError(
            f"{name} has shape {tuple(given.shape)}, but must be a number, a diagonal of shape ({size},) or a "
            f"matrix of shape ({size}, {size})."
        )
    if hasattr(given, "matvec"):
        return SymmetricMatrixFree.checked(given, name, skew=False)
    matrix, _ = checked_matrix(given, name)
    # uᵀPu depends only on the symmetric part of P.
    return checked_matrix(matrix.data * 0.5 + matrix.data.T * 0.5, name)


def _deficit(matrix: Matrix, bounds: Bounds) -> float:
    """How far below zero an eigenvalue of the symmetric part may lie. If clearly below, it raises."""
    if isinstance(matrix, MatrixFree):
        transposed = matrix.transposed()

        def times_symmetric_part(v: Array) -> Array:
            return (matrix.times(v[None])[0] + transposed.times(v[None])[0]) / 2

        tolerated = PROBE_TOLERANCE * matrix.product_eps * bounds.norm
        require_no_negative_product(times_symmetric_part, namespace(matrix.data), matrix.shape[0], tolerated)
        return 0.0

    diagonal = matrix.as_diagonal()
    if diagonal is not None:
        least = float(diagonal.min())
        if least < -inputs.SKEW_TOLERANCE * EPS[matrix.dtype] * bounds.norm:
            raise NotSemidefinite(least)
        return max(0.0, -least)
    entries = matrix.astype(FLOAT64).data
    return deficit_of_entries(entries * 0.5 + entries.T * 0.5, bounds.norm, matrix.dtype)


def _negative(error: NotSemidefinite, unit: float) -> str:
    if error.eigenvalue is None:
        return "a negative eigenvalue"
    return f"an eigenvalue of {error.eigenvalue * unit:.3g} or below"
