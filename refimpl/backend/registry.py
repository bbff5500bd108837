"""Finding a backend by its name, or by the arrays of a call."""

from functools import cache

from refimpl._core.arrays import on_device
from refimpl.backend.numpy_backend import NUMPY, Backend

ENTRY_POINT_GROUP = "refimpl.backends"
"""Where packages register their backends. Through it, ``refimpl`` never has to import ``numerics``."""

_REMEDIES = {
    "numba": "Install the numba extra of cayley-midpoint.",
    "cupy": (
        "Install the cuda12 or cuda13 extra of cayley-midpoint. It needs an NVIDIA GPU with its driver, and a CUDA "
        "Toolkit of the same major version, which the extra does not include. To get the toolkit from pip, install "
        "'cupy-cuda12x[ctk]' or 'cupy-cuda13x[ctk]'."
    ),
}


class MissingBackendError(ValueError, ImportError):
    """The backend is registered, but its library or its device is missing."""


def resolve(backend: str | Backend | None, *values: object) -> Backend:
    """The backend that a call should run on.

    Parameters
    ----------
    backend : str, Backend or None
        A registered name, or an instance, which is returned as it is. None follows the values.
    *values
        The arrays and games of the call. If one is on a GPU, None means "cupy", and otherwise "numpy".

    Returns
    -------
    Backend
        For a name, the same instance every time.

    Raises
    ------
    MissingBackendError
        If the backend cannot run here. There is no fallback to another.

    Examples
    --------
    >>> resolve(None, [1.0, 2.0]).name
    'numpy'
    """
    if backend is None:
        for value in values:
            if on_device(value) or getattr(value, "on_device", False):
                return _load("cupy")
        return NUMPY
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(f"backend must be a name such as 'numpy', 'numba' or 'cupy', not {backend!r}.")
    return NUMPY if backend == "numpy" else _load(backend)


@cache
def _load(name: str) -> Backend:
    # This module is slow to import, and the NumPy backend does not need it.
    from importlib.metadata import entry_points

    registered = entry_points(group=ENTRY_POINT_GROUP)
    if name not in registered.names:
        known = ", ".join(sorted({"numpy", *registered.names}))
        raise ValueError(f"Unknown backend {name!r}. The installed package registers: {known}.")
    try:
        backend_class = registered[name].load()
        return backend_class()
    except ImportError as error:
        remedy = _REMEDIES.get(name, "Install what it needs, or choose another backend.")
        raise MissingBackendError(f"The {name} backend is not available: {error}. {remedy}") from error
