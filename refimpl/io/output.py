"""Writing a file so that a failure or an interruption leaves the old one whole."""

import io
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

_STANDARD_OUTPUT = 1
"""Its file descriptor."""


def replacing(path: Path) -> AbstractContextManager[BinaryIO]:
    """A file whose content goes to ``path`` when the block ends without an error, and nowhere otherwise."""
    if is_standard_output(path) or (path.exists() and not path.is_file()):
        return _sent_whole(path)
    return _renamed_into_place(path)


def is_standard_output(path: Path) -> bool:
    """Whether ``path`` is where this process prints, as ``/dev/stdout`` is."""
    try:
        return os.path.samestat(path.stat(), os.fstat(_STANDARD_OUTPUT))
    except OSError:
        return False


@contextmanager
def _sent_whole(path: Path) -> Iterator[BinaryIO]:
    """For a pipe or a device, which cannot be replaced. Writers such as ``np.save`` need a file that can seek."""
    content = io.BytesIO()
    yield content
    to_standard_output = is_standard_output(path)
    if to_standard_output:
        sys.stdout.flush()
    # Opening standard output again by its name would empty a file that the shell is appending to.
    with open(_STANDARD_OUTPUT if to_standard_output else path, "wb", closefd=not to_standard_output) as stream:
        stream.write(content.getbuffer())


@contextmanager
def _renamed_into_place(path: Path) -> Iterator[BinaryIO]:
    """A rename within one folder is atomic, so a reader finds either the old file or all of the new one."""
    target = path.resolve()  # A symbolic link stays a link.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        # The user knows the file by its own name, not by the draft's.
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
