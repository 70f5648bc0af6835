"""MATLAB's files, through SciPy, or through h5py from version 7.3 on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.io import matlab

from .arrays import Array, warn_of_matlab_object
from .episodes import log
from .wanted import Wanted

HDF5_VERSION = 2


def load(path: Path, wanted: Wanted) -> object:
    if matlab.matfile_version(path)[0] == HDF5_VERSION:
        from . import hdf5

        return hdf5.load(path, wanted)
    variables = matlab.loadmat(path, simplify_cells=True)
    own = {name: value for name, value in variables.items() if not name.startswith("__")}
    if any(isinstance(value, matlab.MatlabOpaque) for value in own.values()):
        warn_of_matlab_object()
    return log(list(_arrays("", own)), wanted)


def _arrays(path: str, value: object) -> Iterator[Array]:
    """Walks structs and cells. Many structs of single numbers are a table with a row in each."""
    if isinstance(value, list) and all(isinstance(row, dict) and _is_row(row) for row in value) and value:
        value = {field: np.array([row.get(field, np.nan) for row in value]) for field in value[0]}
    if (
        type(value) is np.ndarray
        and value.dtype.kind == "O"
        and not all(isinstance(it, str) for it in value.flat)
    ):
        is_of_numbers = all(isinstance(it, int | float | np.number) for it in value.flat)
        value = np.array(value.tolist()) if is_of_numbers else list(value.flat)
    if isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value, start=1):
            step = f"/{name}" if isinstance(value, dict) else f"_{name}"
            yield from _arrays(f"{path}{step}".removeprefix("/"), inner)
    elif type(value) is np.ndarray or np.isscalar(value):
        values = np.asarray(value)
        yield Array(path, values.shape, values.dtype.kind, lambda: values)


def _is_row(struct: dict[str, object]) -> bool:
    return all(map(np.isscalar, struct.values()))
