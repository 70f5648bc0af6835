"""Files, arrays and frames, in the forms that the native reader takes. It alone decides what they mean."""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import DataError

Data: TypeAlias = Any
"""A path, an array, a DataFrame, a Series, a dict of columns or a `Logs`; or a list of several logs."""
Column: TypeAlias = tuple[
    str, Literal["numbers", "texts", "local dates", "instants"], NDArray[Any] | list[str]
]
Source: TypeAlias = str | bytes | list[Column]
"""A path, the bytes of a `.npy` file, or a table."""


@dataclass(frozen=True)
class Instants:
    """A column of times in UTC. NumPy's own dates have no zone, and are read as local ones."""

    nanoseconds: NDArray[np.int64]


class SeveralLogs(list[Data]):
    """A list whose items are logs, even those that could be taken for rows."""


def each_log(data: Data) -> list[Data]:
    """A list is several logs, unless it holds numbers or rows of them."""
    if not isinstance(data, list | tuple) or not (
        isinstance(data, SeveralLogs) or all(map(_is_whole_log, data))
    ):
        return [data]
    if not data:
        raise DataError("the list of logs is empty")
    return list(data)


def sources(data: Data) -> list[Source]:
    return list(map(source, each_log(data)))


def source(data: Data) -> Source:
    if isinstance(data, str | bytes | os.PathLike):
        return os.fsdecode(data)
    named = _named_columns(data)
    if named is None:
        return _npy(data)
    return [_column(str(header), cells) for header, cells in named]


def by_name(sample: Data, names: list[str]) -> Data:
    """Picks a bundle's channels out of a dict or a Series, whose labels may have a unit in brackets."""
    labels = [label for label in sample.keys() if isinstance(label, str)]  # noqa: SIM118
    if not labels and not isinstance(sample, Mapping):
        return np.asarray(sample)
    values = []
    for name in names:
        found = (
            [name] if name in labels else [it for it in labels if it.startswith((f"{name} (", f"{name} ["))]
        )
        if len(found) != 1:
            raise DataError(f"the sample must have one `{name}`, and has {labels}")
        values.append(sample[found[0]])
    return values


def _is_pandas(data: object, *kinds: str) -> bool:
    # pandas is not needed, and whoever has a frame has imported it.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, tuple(getattr(pandas, kind) for kind in kinds))


def _is_whole_log(data: Data) -> bool:
    is_table = isinstance(data, Mapping) or hasattr(data, "columns") or _is_pandas(data, "Series")
    return is_table or isinstance(data, str | os.PathLike) or getattr(data, "ndim", 0) > 1


def _named_columns(data: Data) -> list[tuple[object, Any]] | None:
    """Returns None for an array whose columns have no names."""
    if _is_pandas(data, "DataFrame", "Series"):
        return _pandas_columns(data)
    if isinstance(data, Mapping):
        return list(data.items())
    if isinstance(getattr(data, "columns", None), Mapping):
        return list(data.columns.items())
    # A structured array, an Arrow table or a Polars frame.
    names = getattr(getattr(data, "dtype", None), "names", None)
    names = names or getattr(data, "column_names", None) or getattr(data, "columns", None)
    return None if names is None else [(name, data[name]) for name in names]


def _pandas_columns(data: Data) -> list[tuple[object, Any]] | None:
    frame = data.to_frame() if data.ndim == 1 else data
    indices = list(_indices(frame))
    if not indices and list(frame.columns) == list(range(frame.shape[1])):
        return None
    units = data.attrs.get("units", {})

    def header(label: object) -> str:
        name = " ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
        return f"{name} ({units[name]})" if isinstance(units, Mapping) and units.get(name) else name

    return [*indices, *((header(label), cells) for label, cells in frame.items())]


def _indices(frame: Data) -> Iterator[tuple[object, Any]]:
    """The levels of the index that have a name or hold times. Any other only counts the rows."""
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        cells = level.to_timestamp() if _is_pandas(level, "PeriodIndex") else level
        name = "time" if level.name is None and cells.dtype.kind in "mM" else level.name
        if name is not None and name not in frame.columns:
            yield name, cells


def _column(header: str, cells: Data) -> Column:
    if isinstance(cells, Instants):
        return header, "instants", cells.nanoseconds
    if _is_pandas(cells, "Series", "Index"):
        if getattr(cells.dtype, "tz", None) is not None:
            return header, "instants", _nanoseconds(header, cells.to_numpy(dtype=f"M8[{cells.dtype.unit}]"))
        if cells.dtype.kind not in "mMc":
            is_number = cells.dtype.kind in "biuf"
            cells = cells.to_numpy(dtype=float if is_number else object, na_value=np.nan)
    array = _array(cells)
    if array.ndim != 1 or array.dtype.kind in "cV":
        raise DataError(
            f"`{header}` is {array.dtype} of shape {array.shape}; a column is a list of real values"
        )
    if array.dtype.kind == "M":
        return header, "local dates", _nanoseconds(header, array)
    if array.dtype.kind == "m":
        return f"{header} (s)", "numbers", array / np.timedelta64(1, "s")
    if array.dtype.kind in "biuf":
        return header, "numbers", array.astype(np.float64)
    try:
        return header, "texts", list(map(_text, array.tolist()))
    except UnicodeDecodeError as error:
        raise DataError(f"`{header}` holds bytes that are not UTF-8; decode them first") from error


def _text(cell: object) -> str:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def _nanoseconds(header: str, dates: NDArray[np.datetime64]) -> NDArray[np.int64]:
    # NumPy lets such dates wrap around.
    if (
        (dates.astype("M8[D]") < np.datetime64("1678")) | (dates.astype("M8[D]") >= np.datetime64("2262"))
    ).any():
        raise DataError(f"`{header}` has dates outside the years 1678 to 2261; give the times as numbers")
    return dates.astype("M8[ns]").view(np.int64)


def _array(data: Data) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "biuf":
        return np.asarray(np.ma.filled(data.astype(np.float64), np.nan))
    try:
        return np.asarray(data)
    except ValueError as error:
        raise DataError(
            f"the rows differ in length; give each episode as [ticks, channels]: {error}"
        ) from error


def _npy(data: Data) -> bytes:
    array = _array(data.to_numpy(na_value=np.nan) if _is_pandas(data, "DataFrame", "Series") else data)
    if array.ndim == 0:
        raise TypeError(
            f"a log is a path, an array, a DataFrame or a dict of columns, not {type(data).__name__}"
        )
    try:
        numbers = array.astype(np.float64) if array.dtype.hasobject else array
    except (TypeError, ValueError) as error:
        raise DataError(f"an array without column names must hold numbers: {error}") from error
    np.save(file := io.BytesIO(), numbers)
    return file.getvalue()
