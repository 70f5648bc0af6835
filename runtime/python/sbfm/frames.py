"""Takes frames, records and dicts apart into columns with headers."""

import re
import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from .errors import DataError

Data: TypeAlias = Any
"""A path, an array, a DataFrame, a Series, a dict of columns or a `Logs`; or a list of several logs."""
Labelled: TypeAlias = list[tuple[str, Any]]
"""Each column's header and cells."""
DATE_START = re.compile(r"\d+([-/.:])\d+\1\d+")
"""How a date or a time of day begins, as a text or as an object that prints as one."""


def is_pandas(data: object, *kinds: str) -> bool:
    # pandas is not needed, and whoever has a frame has imported it.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, tuple(getattr(pandas, kind) for kind in kinds))


def named_columns(data: Data) -> Labelled | None:
    """Returns None for an array whose columns have no names."""
    if isinstance(data, Mapping) and any(is_pandas(cells, "Series") for cells in data.values()):
        try:
            data = sys.modules["pandas"].DataFrame(dict(data))
        except (TypeError, ValueError) as error:
            raise DataError(f"the Series of the dict cannot be paired by their indices: {error}") from error
    if is_pandas(data, "DataFrame", "Series"):
        return _pandas_columns(data.to_frame() if data.ndim == 1 else data)
    if isinstance(data, Mapping):
        return [(str(label), cells) for label, cells in data.items()]
    # A structured array, an Arrow table or a Polars frame.
    names = getattr(getattr(data, "dtype", None), "names", None)
    names = names or getattr(data, "column_names", None) or getattr(data, "columns", None)
    return None if names is None else [(str(name), data[name]) for name in names]


def header(label: object, attrs: Mapping[str, object]) -> str:
    """A pandas label as one text, with its unit if `attrs` has one."""
    name = " ".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
    units = attrs.get("units")
    return f"{name} ({units[name]})" if isinstance(units, Mapping) and units.get(name) else name


def _pandas_columns(frame: Data) -> Labelled | None:
    named = [*_indices(frame), *frame.items()]
    if [label for label, _ in named] == list(range(frame.shape[1])):
        return None
    return [(header(label, frame.attrs), cells) for label, cells in named]


def _indices(frame: Data) -> list[tuple[object, Any]]:
    """The levels of the index, but for those that only count the rows or repeat a column."""
    found: dict[object, Any] = {}
    for depth in range(frame.index.nlevels):
        level = frame.index.get_level_values(depth)
        cells = level.to_timestamp() if is_pandas(level, "PeriodIndex") else level
        name, kind = level.name, cells.dtype.kind
        is_dated = kind in "mM" or (len(cells) > 0 and DATE_START.match(str(cells[0])))
        if name is None and (is_dated or (kind == "f" and cells.is_monotonic_increasing)):
            name = "time"
        elif name is None and depth == 0 and frame.index.nlevels > 1:
            # These are the keys of `pandas.concat`.
            name = "episode"
        elif name is None and kind in "iu":
            continue
        if any(label == name and it.array.equals(level.array) for label, it in frame.items()):
            continue
        while name is None or name in frame.columns or name in found:
            # The reader makes no channel of an `index`, whatever marks follow that word.
            name = f"{name}_" if str(name).startswith("index") else "index"
        found[name] = cells
    return list(found.items())
