"""NumPy's ``.npz``: a zip archive of named arrays, or the parts of one sparse matrix."""

import math
import zipfile

import scipy.sparse as sp

from refimpl.io import npy
from refimpl.io.source import Source, require_size
from refimpl.io.table import Table

_SPARSE_PARTS = {"format", "shape", "data"}
"""``scipy.sparse.save_npz`` writes these for every sparse format."""


def read(source: Source) -> list[Table]:
    with zipfile.ZipFile(source.file) as archive:
        names = [member.removesuffix(".npy") for member in archive.namelist()]
        if not _SPARSE_PARTS.issubset(names):
            return [Table(npy.load(archive.open(f"{source.pick(names)}.npy")))]
        for member in archive.namelist():
            require_size((), entries=math.prod(npy.declared_shape(archive.open(member))))
        require_size(npy.load(archive.open("shape.npy")).tolist(), entries=0)
    source.file.seek(0)
    return [Table(sp.load_npz(source.file))]
