"""MATLAB's ``.mat``, up to version 7: named variables, dense or sparse."""

import warnings

import scipy.io

from refimpl.io.source import Source, require_size
from refimpl.io.table import Table

_HDF5_MAJOR_VERSION = 2
_NOT_MATRICES = ("struct", "cell", "char", "object", "function", "opaque")
_MAYBE_SPARSE = ("sparse", "logical")
"""``whosmat`` calls a sparse logical matrix only "logical"."""


def read(source: Source) -> list[Table]:
    try:
        major_version, _ = scipy.io.matlab.matfile_version(source.file)
    except (ValueError, IndexError, scipy.io.matlab.MatReadError):
        raise ValueError("is damaged, or not in MATLAB's binary format. Write it with save -v7") from None
    if major_version == _HDF5_MAJOR_VERSION:
        raise ValueError("is a MATLAB 7.3 file, which SciPy does not read. Save it with -v7")
    with warnings.catch_warnings():
        # SciPy only warns of a variable that it cannot read.
        warnings.simplefilter("error", UserWarning)
        variables = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(source.file)}
        name = source.pick(list(variables))
        shape, kind = variables[name]
        if kind in _NOT_MATRICES:
            raise ValueError(f"{name} is a {kind}. Save the matrix as a variable of its own")
        require_size(shape, entries=0 if kind in _MAYBE_SPARSE else None)
        loaded = scipy.io.loadmat(source.file, variable_names=[name], spmatrix=False)
    return [Table(loaded[name])]
