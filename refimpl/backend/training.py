"""The kernels of the optimisers and models, which train a stack of k problems side by side."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core.arrays import Array
from refimpl.backend.arrays import ArrayKernels


class TrainingKernels(ArrayKernels):
    """Entrywise updates and batched products."""

    def fuse(self, formula: Callable[..., Array]) -> Callable[..., Array]:
        """The same function as ``formula``, which a compiling backend runs in one pass over memory.

        The formula works entry by entry, with NumPy's operators and ufuncs. It takes every number as an
        argument, since a literal has no dtype. Its first argument has the shape and dtype of the result.
        """
        return formula

    def column(self, values: ArrayLike, dtype: np.dtype) -> Array:
        """One host value for each problem, in a form that broadcasts against rows (k, n).

        Equal values become one NumPy scalar, which needs no copy to a device and is the faster operand.
        """
        array = np.asarray(values, dtype)
        if array.size == 1 or (array == array[0]).all():
            return array.flat[0]
        return self.xp.asarray(array)[:, None]

    def product(self, A: Array, B: Array, out: Array | None = None, add: bool = False) -> Array:
        """A @ B for two stacks of matrices. It is written to ``out`` if that is given, or added to it with ``add``."""
        # With an inner dimension of 1 this is an outer product, which broadcasting computes faster.
        multiply: np.ufunc = np.multiply if A.shape[2] == 1 else np.matmul
        if add and out is not None:
            return np.add(out, multiply(A, B), out=out)
        return multiply(A, B, out=out)
