"""``cayley-midpoint verify``."""

import argparse
import zipfile
from pathlib import Path

from refimpl._core.arrays import Array
from refimpl._core.errors import ConvergenceError
from refimpl.cli.conformance import DTYPES, add_report_arguments, show
from refimpl.io import npy
from refimpl.testing import Report, verify_cayley, verify_step

_CONTENTS = "the arrays G, eta and R of a Cayley transform, or G, x, eta, x_next and perhaps c of a step"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE.npz", help=f"holds {_CONTENTS}, with any batch axes")
    parser.add_argument("--dtype", help=f"in which the outputs were computed: one of {DTYPES} (default: their own)")
    add_report_arguments(parser)


def run(options: argparse.Namespace) -> int:
    try:
        report = _verify(_read(options.file), options.dtype)
    except (ValueError, TypeError, ConvergenceError) as error:
        # Inputs that are past the oracle's limits say nothing about the outputs, so they are bad input too.
        raise ValueError(f"{options.file}: {str(error).rstrip('.')}.") from None
    return show(report, options)


def _read(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return {name.removesuffix(".npy"): npy.load(archive.open(name)) for name in archive.namelist()}
        except (ValueError, MemoryError):
            raise
        except Exception as error:  # A damaged archive raises a dozen other kinds.
            raise ValueError(f"is not a whole .npz file ({error!r}). Write it with np.savez") from None


def _verify(arrays: dict[str, Array], dtype: str | None) -> Report:
    # An array with another name is refused, as a misspelt c would otherwise count as zero.
    if arrays.keys() == {"G", "eta", "R"}:
        return verify_cayley(**arrays, dtype=dtype)
    if arrays.keys() - {"c"} == {"G", "x", "eta", "x_next"}:
        return verify_step(arrays["G"], arrays.get("c"), arrays["x"], arrays["eta"], arrays["x_next"], dtype=dtype)
    raise ValueError(f"holds the arrays {list(arrays)}, but must hold {_CONTENTS}")
