"""HDF5 files, through h5py. NetCDF-4 and MATLAB's version 7.3 are such files too."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from sbfm.errors import warn

from ..runtime import TrainingError
from .arrays import Array, warn_of_matlab_object
from .episodes import log
from .wanted import Wanted

MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")
"""How the names of MATLAB's classes of numbers begin. It keeps its texts as integers too."""
DIMENSIONLESS = "1"
MATLAB_STORES = ("#refs#", "#subsystem#")
"""The groups that hold what MATLAB's variables refer to."""


def load(path: Path, wanted: Wanted) -> object:
    with h5py.File(path, "r") as file:
        return log(
            [array for name, dataset in _datasets("", file) for array in _arrays(name, dataset)], wanted
        )


def _datasets(name: str, node: h5py.HLObject) -> Iterator[tuple[str, h5py.Dataset]]:
    if "pandas_type" in node.attrs:
        raise TrainingError("pandas wrote it in its own layout; use sbfm.read(pandas.read_hdf(FILE))")
    matlab_class = _text(node, "MATLAB_class")
    if "MATLAB_object_decode" in node.attrs:
        warn_of_matlab_object()
    elif isinstance(node, h5py.Group) and "MATLAB_sparse" not in node.attrs:
        # A soft link leads to what is read anyway, or round in a circle.
        for key in node:
            link, path = node.get(key, getlink=True), f"{name}/{key}".removeprefix("/")
            if isinstance(link, h5py.ExternalLink):
                warn(f"`{path}` is left out, since it links to another file; give {link.filename} itself")
            elif key not in MATLAB_STORES and isinstance(link, h5py.HardLink):
                yield from _datasets(path, node[key])
    elif isinstance(node, h5py.Dataset) and node.shape and not _is_placeholder(node):
        # MATLAB keeps a cell, and a field of many structs, as references.
        if h5py.check_ref_dtype(node.dtype) and (matlab_class or _text(node.parent, "MATLAB_class")):
            items = [node.file[reference] for reference in node[()].flat]
            if len(items) > 1 and all(getattr(item, "size", 0) == 1 for item in items):
                warn(f"`{name}` is left out, since its numbers are stored one by one; save it as a vector")
            for place, item in enumerate(items, start=1):
                yield from _datasets(name if node.size == 1 else f"{name}_{place}", item)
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
        unit = _text(dataset, "units", "unit").partition(" since ")[0]
        unit = "" if unit == DIMENSIONLESS else unit
        shape = dataset.shape + dataset.dtype.shape
        yield Array(name, shape, _kind(dataset.dtype.base), partial(_unpacked, dataset), unit)


def _kind(dtype: np.dtype[Any]) -> str:
    """h5py gives references and ragged rows as objects, as it does texts."""
    return "V" if dtype.kind == "O" and not h5py.check_string_dtype(dtype) else dtype.kind


def _unpacked(dataset: h5py.Dataset) -> NDArray[Any]:
    """Applies the attributes by which NetCDF packs numbers and marks missing ones."""
    values = np.asarray(dataset[()])
    if values.dtype.kind not in "iuf":
        return values
    marks = np.array([it for name in ("_FillValue", "missing_value") for it in _attribute(dataset, name)])
    # A mark may have more digits than the samples that hold it.
    if values.dtype.kind == "f":
        with np.errstate(over="ignore"):
            marks = marks.astype(values.dtype)
    scale, offset = (_attribute(dataset, name) for name in ("scale_factor", "add_offset"))
    unpacked = values.astype(np.float64) * (scale if len(scale) else 1.0) + (offset if len(offset) else 0.0)
    return np.where(np.isin(values, marks), np.nan, unpacked)


def _attribute(node: h5py.HLObject, name: str) -> NDArray[Any]:
    """Returns the values of an attribute whose name has any case, or none."""
    key = next((key for key in node.attrs if key.lower() == name.lower()), None)
    return np.ravel([] if key is None else node.attrs[key])


def _text(node: h5py.HLObject, *names: str) -> str:
    """Returns the first of these attributes that is one text."""
    for value in (_attribute(node, name) for name in names):
        if len(value) == 1 and isinstance(text := value[0], bytes | str):
            raw = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
            try:
                return raw.decode()
            except UnicodeDecodeError:
                warn(f"an attribute of `{node.name}` is not UTF-8, and is read as `{raw.decode('latin-1')}`")
                return raw.decode("latin-1")
    return ""
