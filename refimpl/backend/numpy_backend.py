"""The NumPy backend, from which every other backend derives."""

from refimpl.backend.dense import DenseKernels
from refimpl.backend.krylov import KrylovKernels
from refimpl.backend.training import TrainingKernels


class Backend(KrylovKernels, DenseKernels, TrainingKernels):
    """All kernels, in NumPy and SciPy. Subclass it and override some of them to make a backend.

    Attributes
    ----------
    name : str
        What messages and reports call the backend.
    xp : module
        NumPy, or a module like it, which makes the backend's arrays.

    Examples
    --------
    >>> import refimpl
    >>> class Verbose(Backend):
    ...     def inverse(self, stack):
    ...         print("inverting", stack.shape)
    ...         return super().inverse(stack)
    >>> R = refimpl.cayley([[0, 1], [-1, 0]], 1.0, backend=Verbose())
    inverting (1, 2, 2)
    """

    name = "numpy"


NUMPY = Backend()
