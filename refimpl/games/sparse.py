"""A matrix in compressed sparse row (CSR) form."""

import math
from typing import Any, Self

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, norm, on_device, peak, read_only
from refimpl.games.matrix import Bounds, Matrix

_GATHERED_NUMBERS = 1 << 18
"""The most numbers that ``outer_products`` copies at once: 2 MB, which is small beside any large problem."""


class SparseMatrix(Matrix):
    storage = "sparse"

    @classmethod
    def checked(cls, given: Any, name: str, skew: bool) -> tuple[Self, float]:
        dtype = inputs.working_dtype(given.dtype, name)
        csr = (given if given.dtype == dtype else given.astype(dtype)).tocsr()
        if not on_device(csr):
            # The compiled products index without checks. SciPy's check writes to the object that it
            # runs on, so it gets a new one around the caller's arrays.
            csr = _with_entries(csr, csr.data)
            csr.check_format(full_check=True)
        # The skew part is a new matrix anyway.
        if not (skew and csr.has_canonical_format):
            csr = csr.copy()
            csr.sum_duplicates()
        if skew:
            csr = _skew_part(csr)
        return cls(csr), inputs.finite_peak(csr.data, name)

    @property
    def stored_entries(self) -> int:
        return self.data.nnz

    def by_rows(self) -> Self:
        return type(self)(self.data.tocsr())

    def as_diagonal(self) -> Array | None:
        count_nonzero = namespace(self.data).count_nonzero
        diagonal = self.data.diagonal()
        return diagonal if count_nonzero(self.data.data) == count_nonzero(diagonal) else None

    def is_exactly_skew(self) -> bool:
        return not abs(self.data + self.data.T).max()

    def astype(self, dtype: np.dtype) -> Self:
        if dtype == self.dtype:
            return self
        return type(self)(_with_entries(self.data, self.data.data.astype(dtype)))

    def divided_by(self, unit: float) -> Self:
        if unit == 1:
            return self
        return type(self)(_with_entries(self.data, self.data.data / self.dtype.type(unit)))

    def bounds(self, skew: bool) -> Bounds:
        csr = self.data
        if not csr.nnz:
            return Bounds.from_entries(0.0, 0)
        xp = namespace(csr)
        rows, columns = self.shape
        magnitudes = _with_entries(csr, abs(csr.data).astype(FLOAT64, copy=False))
        largest_row_sum = float((magnitudes @ xp.ones(columns)).max())
        largest_column_sum = largest_row_sum
        terms = int(xp.diff(csr.indptr).max())
        if not skew:
            largest_column_sum = float((magnitudes.T @ xp.ones(rows)).max())
            magnitudes.data[:] = 1  # Now the column sums count the entries.
            terms = max(terms, int((magnitudes.T @ xp.ones(rows)).max()))
        del magnitudes
        # ‖|M|‖₂ is at most the Frobenius norm, and at most √(‖M‖₁‖M‖∞).
        return Bounds.from_entries(min(norm(csr.data), math.sqrt(largest_row_sum * largest_column_sum)), terms)

    def toarray(self, skew: bool) -> Array:
        return self.data.toarray()

    def for_callers(self) -> Any:
        csr = self.data
        return type(csr)((read_only(csr.data), read_only(csr.indices), read_only(csr.indptr)), csr.shape)

    def outer_products(self, left: Array, right: Array) -> Any:
        xp = namespace(left)
        result = self.data.astype(left.dtype).tocoo(copy=True)
        # One row for each unknown, so that what an entry needs lies together.
        left = xp.ascontiguousarray(left.T)
        right = xp.ascontiguousarray(right.T)
        entries_at_once = max(1, _GATHERED_NUMBERS // max(1, left.shape[1]))
        for start in range(0, result.nnz, entries_at_once):
            entries = slice(start, start + entries_at_once)
            result.data[entries] = (left[result.row[entries]] * right[result.col[entries]]).sum(axis=1)
        return result


def _with_entries(csr: Any, entries: Array) -> Any:
    """A matrix that shares the pattern of ``csr``."""
    return type(csr)((entries, csr.indices, csr.indptr), csr.shape)


def _skew_part(G: Any) -> Any:
    """(G − Gᵀ)/2 as a new matrix, for a G that is skew up to rounding, sorted and without duplicates."""
    xp = namespace(G)
    largest = inputs.finite_peak(G.data, "G")
    mirrored = G.T.tocsr()
    xp.negative(mirrored.data, out=mirrored.data)
    if all(xp.array_equal(getattr(mirrored, part), getattr(G, part)) for part in ("indptr", "indices", "data")):
        return mirrored

    defect = (G - mirrored).tocoo()
    if peak(defect.data) > inputs.SKEW_TOLERANCE * EPS[G.dtype] * largest:
        worst = int(abs(defect.data).argmax())
        raise inputs.not_skew(G, int(defect.row[worst]), int(defect.col[worst]))
    if largest > np.finfo(G.dtype).max / 2:  # The sum would overflow.
        return G * 0.5 + mirrored * 0.5
    return (G + mirrored) * 0.5
