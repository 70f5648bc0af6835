"""HDF5 files, through h5py. NetCDF-4 and MATLAB's version 7.3 are such files too."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..runtime import TrainingError
from .arrays import Array, table, warn_of_matlab_object

MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
"""How the names of MATLAB's classes of numbers begin. It keeps its texts as integers too."""
DIMENSIONLESS = "1"
MATLAB_STORES = ("#refs#", "#subsystem#")
"""The groups that hold what MATLAB's variables refer to."""


def load(path: Path, named: list[str]) -> object:
    with h5py.File(path, "r") as file:
        return table(
            [array for name, dataset in _datasets("", file) for array in _arrays(name, dataset)], named
        )


def _datasets(name: str, node: h5py.HLObject) -> Iterator[tuple[str, h5py.Dataset]]:
    if "pandas_type" in node.attrs:
        raise TrainingError("pandas wrote it in its own layout; use sbfm.read(pandas.read_hdf(FILE))")
    matlab_class = _text(node, "MATLAB_class")
    if "MATLAB_object_decode" in node.attrs:
        warn_of_matlab_object()
    elif isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs:
        # A link leads to what is read anyway, to another file or round in a circle.
        for key in node:
            if key not in MATLAB_STORES and isinstance(node.get(key, getlink=True), h5py.HardLink):
                yield from _datasets(f"{name}/{key}".removeprefix("/"), node[key])
    elif isinstance(node, h5py.Dataset) and node.shape and not _is_placeholder(node):
        # MATLAB keeps a cell, and a field of many structs, as references.
        if h5py.check_ref_dtype(node.dtype) and (matlab_class or _text(node.parent, "MATLAB_class")):
            for place, reference in enumerate(node[()].flat, start=1):
                yield from _datasets(name if node.size == 1 else f"{name}_{place}", node.file[reference])
        elif not matlab_class or matlab_class.startswith(MATLAB_NUMBERS):
            yield name, node


def _is_placeholder(dataset: h5py.Dataset) -> bool:
    return "MATLAB_empty" in dataset.attrs or "not a netCDF variable" in _text(dataset, "NAME")


def _arrays(name: str, dataset: h5py.Dataset) -> Iterator[Array]:
    """A dataset of records gives an array for each field."""
    fields = dataset.dtype.names or ()
    if fields == ("real", "imag"):
        yield Array(name, dataset.shape, "c", partial(np.asarray, dataset))
    elif fields:
        for field in fields:
            shape, kind = dataset.shape + dataset.dtype[field].shape, _kind(dataset.dtype[field].base)
            yield Array(f"{name}/{field}", shape, kind, partial(dataset.__getitem__, field))
    else:
        # NetCDF writes the unit of times as "hours since 1900-01-01".
        unit = _text(dataset, "units", "unit", "Units", "Unit").partition(" since ")[0]
        unit = "" if unit == DIMENSIONLESS else unit
        shape = dataset.shape + dataset.dtype.shape
        yield Array(name, shape, _kind(dataset.dtype.base), partial(_unpacked, dataset), unit)


def _kind(dtype: np.dtype[Any]) -> str:
    """h5py gives references and ragged rows as objects, as it does texts."""
    return "V" if dtype.kind == "O" and not h5py.check_string_dtype(dtype) else dtype.kind


def _unpacked(dataset: h5py.Dataset) -> NDArray[Any]:
    """Applies the attributes by which NetCDF packs numbers and marks missing ones."""
    values, given = np.asarray(dataset[()]), dataset.attrs
    marks = [mark for name in ("_FillValue", "missing_value") for mark in np.ravel(given.get(name, []))]
    if values.dtype.kind not in "iuf":
        return values
    unpacked = values.astype(np.float64) * given.get("scale_factor", 1.0) + given.get("add_offset", 0.0)
    return np.where(np.isin(values, marks), np.nan, unpacked)


def _text(node: h5py.HLObject, *names: str) -> str:
    """Returns the first of these attributes that is one text."""
    for value in (np.ravel(node.attrs[name]) for name in names if name in node.attrs):
        if len(value) == 1 and isinstance(text := value[0], bytes | str):
            return text.decode() if isinstance(text, bytes) else str(text)
    return ""
