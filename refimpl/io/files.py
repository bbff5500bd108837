"""Reading a matrix or a vector. Sizes are checked from the header, before anything is allocated."""

import gzip
import io
import math
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from refimpl._core import inputs
from refimpl.cli.console import say
from refimpl.games.operator import DENSE_LIMIT
from refimpl.io.tables import read_table

MOST_ROWS = 20_000_000
"""Or columns. A solve keeps about a dozen vectors of that length."""

MOST_TEXT_BYTES = 250_000_000


def split(name: str) -> tuple[Path, str | None]:
    """FILE, or FILE:NAME for one array of an .npz or .mat file."""
    file, _, key = name.rpartition(":")
    return (
        (Path(file), key) if file.lower().endswith((".npz", ".mat")) and not Path(name).exists() else (Path(name), None)
    )


def read_matrix(name: str) -> Any:
    matrix = _read(name)
    if matrix.ndim != 2:
        raise ValueError(f"{name}: holds an array of shape {matrix.shape}, not a matrix.")
    return matrix


def read_vector(name: str | None, length: int, option: str) -> np.ndarray | None:
    """One row or one column."""
    if name is None:
        return None
    array = _read(name)
    if math.prod(array.shape) != length or max(array.shape, default=1) != length:
        hint = " If its commas are decimal commas, save it with points." if array.shape == (length, 2) else ""
        raise ValueError(f"{name}: has shape {array.shape}, but {option} needs one row or column of {length}.{hint}")
    vector: np.ndarray = (array.toarray() if sp.issparse(array) else array).reshape(length)
    return vector


def _read(name: str) -> Any:
    path, key = split(name)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)  # SciPy only warns of a variable that it cannot read.
                array = _READERS.get(suffix, _text)(file, key, lambda note: say(f"{name}: {note}"))
            if hasattr(array, "check_format"):
                array.check_format(full_check=True)
            if 0 in array.shape:
                raise ValueError(f"holds an empty array of shape {array.shape}")
            array = array.astype(inputs.working_dtype(array.dtype, "it"), copy=False)
            array = array.tocsr() if sp.issparse(array) else array
            inputs.finite_peak(array.data if sp.issparse(array) else array, "it")
        except MemoryError:
            raise ValueError(f"{name}: does not fit in memory.") from None
        except Exception as error:  # The readers raise a dozen kinds on a damaged file.
            cause = str(error) if isinstance(error, ValueError | TypeError) else f"is damaged ({error!r})"
            raise ValueError(f"{name}: {cause.rstrip('.')}.") from None
    return array


def _require_size(shape: Sequence[int], entries: int | None = None) -> None:
    entries = math.prod(shape) if entries is None else entries
    if max(shape, default=0) > MOST_ROWS or entries > DENSE_LIMIT:
        raise ValueError(
            f"declares shape {tuple(shape)} with {entries:,} entries, past the limit of {MOST_ROWS:,} rows or columns "
            f"and {DENSE_LIMIT:,} entries. Save it in sparse form, or pass a LinearOperator to refimpl.solve"
        )


def _at_most(file: IO[bytes], limit: int) -> bytes | None:
    """The rest of the file, or None if that is longer. One ``read`` would allocate the limit."""
    content = io.BytesIO()
    while content.tell() <= limit and content.write(file.read(1 << 22)):
        pass
    return content.getvalue() if content.tell() <= limit else None


def _choose(names: Sequence[str], key: str | None) -> str:
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    raise ValueError(f"holds the arrays {list(names)}. Pick one as FILE:NAME")


def _npy_shape(file: IO[bytes]) -> tuple[int, ...]:
    formats = np.lib.format
    header = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise ValueError(
            "holds pickled objects, which are never loaded. Use np.save on numbers, or scipy.sparse.save_npz"
        )
    if dtype.itemsize > 32:
        raise ValueError(f"holds {dtype}, not numbers")
    return shape


def _npy(file: IO[bytes], *_: Any) -> np.ndarray:
    _require_size(_npy_shape(file))
    file.seek(0)
    array: np.ndarray = np.load(file, allow_pickle=False)
    return array


def _npz(file: IO[bytes], key: str | None, _: Any) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name.removesuffix(".npy") for name in archive.namelist()]
    if not {"format", "shape", "data"} <= set(names):
        return _npy(archive.open(f"{_choose(names, key)}.npy"))
    for name in archive.namelist():
        _require_size((), math.prod(_npy_shape(archive.open(name))))
    _require_size(_npy(archive.open("shape.npy")).tolist(), 0)
    file.seek(0)
    return sp.load_npz(file)


def _mat(file: IO[bytes], key: str | None, _: Any) -> Any:
    if scipy.io.matlab.matfile_version(file)[0] == 2:
        raise ValueError("is a MATLAB 7.3 file, which SciPy does not read. Save it with -v7")
    variables = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}
    shape, kind = variables[key := _choose(list(variables), key)]
    if kind in ("struct", "cell", "char", "object", "function", "opaque"):
        raise ValueError(f"{key} is a {kind}. Save the matrix as a variable of its own")
    _require_size(shape, 0 if kind in ("sparse", "logical") else None)
    return scipy.io.loadmat(file, variable_names=[key], spmatrix=False)[key]


def _check_entries(content: bytes, layout: str, field: str) -> int:
    """Returns where they start. SciPy would read the 1 of "1,5" or "1.0D+03" and pass over the rest."""
    value = rb"[-+]?\d+" if "integer" in field else rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
    entry = rb"[ \t]+".join([rb"\d+"] * 2 * (layout == "coordinate") + [value] * (field != "pattern"))
    valid = re.match(rb"(?i)(?:\s*%%.*\n)*+\s*.*\n?((?:\s*+%s[ \t\r]*+(?:\n|\Z))*+\s*)" % entry, content)
    assert valid is not None
    if (end := valid.end()) < len(content):
        number, text = content.count(b"\n", 0, end) + 1, content[end : end + 60].splitlines()[0].decode("latin-1")
        raise ValueError(f"line {number}, {text!r}, is not one entry of a Matrix Market file of type {layout} {field}")
    return valid.start(1)


def _matrix_market(file: IO[bytes], *_: Any) -> Any:
    head = file.read(1 << 20).removeprefix(b"\xef\xbb\xbf")
    rows, columns, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(head))
    _require_size((rows, columns), entries if layout == "coordinate" else None)
    if field == "complex":
        raise ValueError("is complex, but games are real")
    if symmetry != "general" and rows != columns:
        raise ValueError(f"says it is {symmetry}, but is not square")
    if (rest := _at_most(file, 200 * entries)) is None:
        raise ValueError(f"is far longer than its {entries} entries can be")
    if len(content := head + rest) < entries // 2:
        raise ValueError(f"is cut short: it declares {entries:,} entries in {len(content)} bytes")
    body = _check_entries(content, layout, field)
    if layout == "array" and symmetry != "general":
        found, wanted = len(content[body:].split()), rows * (rows + (-1 if symmetry == "skew-symmetric" else 1)) // 2
        if found != wanted:
            raise ValueError(f"holds {found} numbers, but a {symmetry} array of {rows} rows has {wanted}")
    matrix = scipy.io.mmread(io.BytesIO(content + b"\n"), spmatrix=False)
    if layout == "coordinate" and symmetry != "general":
        if symmetry == "skew-symmetric" and matrix.diagonal().any():
            at = matrix.diagonal().nonzero()[0][0]
            raise ValueError(f"says it is skew-symmetric, but its diagonal entry ({at + 1}, {at + 1}) is not zero")
        if matrix.tocsr().nnz < matrix.nnz:
            raise ValueError(f"says it is {symmetry}, but gives an entry twice or in both triangles. Mark it general")
    return matrix


def _text(file: IO[bytes], _: Any, note: Callable[[str], None]) -> Any:
    if os.fstat(file.fileno()).st_size > MOST_TEXT_BYTES or (content := _at_most(file, MOST_TEXT_BYTES)) is None:
        raise ValueError(f"is past the limit of {MOST_TEXT_BYTES:,} bytes for text. Save it as .npy or .npz")
    if content[:14].lower() == b"%%matrixmarket":
        return _matrix_market(io.BytesIO(content))
    return read_table(content.decode("utf-8-sig", errors="replace"), note)


_READERS: dict[str, Callable[..., Any]] = {".mtx": _matrix_market, ".npy": _npy, ".npz": _npz, ".mat": _mat}
