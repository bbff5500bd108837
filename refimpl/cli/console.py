"""What the subcommands show on standard error."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SECONDS_BETWEEN_UPDATES = 0.25
"""Often enough to look alive, and seldom enough to be read."""

_START_OF_LINE = "\r"
_ERASE_REST_OF_LINE = "\x1b[K"


def printable(text: str) -> str:
    """``text`` with its control characters escaped, so that a file's name or contents cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    """Print one line on standard error."""
    print(f"cayley-midpoint: {printable(message)}", file=sys.stderr)


@contextmanager
def progress_line(measure: str = "residual") -> Iterator[Callable[[int, float], None] | None]:
    """A solver's ``progress`` callback that keeps one line of a terminal up to date, or None without a terminal."""
    with _ending_at_once(), _line_on_terminal(measure) as show:
        yield show


@contextmanager
def _ending_at_once() -> Iterator[None]:
    """Let Ctrl-C end the process directly. Python's own handler would wait for a long LAPACK call to return.

    Nothing is written while a solver runs, so there is nothing to clean up.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def _line_on_terminal(measure: str) -> Iterator[Callable[[int, float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()
    last_update = start

    def show(calls: int, distance: float) -> None:
        nonlocal last_update
        now = time.monotonic()
        if now - last_update > _SECONDS_BETWEEN_UPDATES:
            last_update = now
            _overwrite_line(f"{now - start:.0f} s, {calls:,} products, {measure} {distance:.1e}")

    _overwrite_line("solving")
    try:
        yield show
    finally:
        _overwrite_line("")


def _overwrite_line(text: str) -> None:
    print(_START_OF_LINE + text + _ERASE_REST_OF_LINE, end="", file=sys.stderr, flush=True)
