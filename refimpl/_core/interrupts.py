"""Running a long call of compiled code so that Ctrl-C still ends the wait."""

import threading
import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")

_POLL_SECONDS = 0.2
"""On Windows a wait without a timeout is deaf to Ctrl-C too."""


class InBackground(Generic[Result]):
    """The result of ``compute()``, which runs in a thread of its own while the caller waits.

    Python handles a signal only between two of its own instructions, so the waiting thread must be free.
    After an interrupt, the call runs on unseen until it returns or the program ends.

    The thread lives for as long as this object, and drops the result itself. SciPy's SuperLU keeps a table
    of its allocations for each thread, and never frees those that another thread made. So keep this object,
    and no other reference to ``result``.
    """

    def __init__(self, compute: Callable[[], Result]) -> None:
        results: list[Result] = []
        errors: list[Exception] = []
        finished = threading.Event()
        released = threading.Event()

        def work() -> None:
            try:
                results.append(compute())
            except Exception as error:
                errors.append(error)
            finished.set()
            released.wait()
            results.clear()

        self._results = results

        def release() -> None:
            released.set()
            # At exit the thread must end by itself. If Python ends it, SciPy's clean-up prints a stray error.
            if finished.is_set() and not threading.main_thread().is_alive():
                thread.join(_POLL_SECONDS)

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        weakref.finalize(self, release)
        while not finished.wait(_POLL_SECONDS):
            pass
        if errors:
            released.set()
            raise errors.pop()

    @property
    def result(self) -> Result:
        return self._results[0]
