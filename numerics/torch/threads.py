"""Keeping the threads of NumPy's and SciPy's BLAS from fighting those of PyTorch.

The idle threads of each pool spin for a while after their work. In a training loop the pools take turns every
millisecond or so, and then each runs on cores that the other is spinning on. So BLAS is held to the calling thread.
"""

import threading
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

SERIAL_SIZES = range(65, 1024)
"""Smaller matrices wake no BLAS threads. A larger one takes long enough to gain from them, whatever else spins."""


@cache
def _blas() -> "ThreadpoolController | None":
    """The copies of OpenBLAS in the wheels of NumPy and SciPy, which PyTorch does not use."""
    if not find_spec("threadpoolctl"):
        return None
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(prefix="libscipy_openblas")


class _SerialBlas(AbstractContextManager[None]):
    """The limit belongs to the whole process. So the first thread to enter sets it, and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._limit = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            blas = _blas()
            if not self._inside and blas is not None:
                self._limit.enter_context(blas.limit(limits=1))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


SERIAL_BLAS = _SerialBlas()


def blas_threads_for(n: int) -> AbstractContextManager[None]:
    """The block in which to work on matrices of this size."""
    return SERIAL_BLAS if n in SERIAL_SIZES else nullcontext()
