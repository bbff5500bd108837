"""What the subcommands that have ``--out`` share."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from refimpl.io import files
from refimpl.io.output import is_standard_output


def check_out(out: Path | None, input_names: Iterable[str]) -> None:
    """Refuse a place that cannot or must not be written to, before any time is spent."""
    if out is None:
        return
    if out.is_dir() or not out.parent.is_dir():
        raise ValueError(f"{out}: --out must name a file in a folder that exists.")
    for name in input_names:
        path, _ = files.split(name)
        if path.is_file() and out.exists() and out.samefile(path):
            raise ValueError(f"{out}: --out would overwrite an input.")


def console_beside(out: Path | None) -> TextIO:
    """Where the summary goes. Text among an array's bytes would spoil them."""
    if out is not None and is_standard_output(out):
        return sys.stderr
    return sys.stdout
