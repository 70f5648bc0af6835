"""Files, arrays and frames, in the forms that the native reader takes. It alone decides what they mean."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .columns import Column, as_array, columns
from .errors import DataError
from .frames import Data, Labelled, is_pandas, named_columns

Source: TypeAlias = str | tuple[str, bytes | list[Column]]
"""A path; or a name for messages, with the bytes of a `.npy` or `.npz` file or with a table."""


@dataclass(frozen=True)
class Loaded:
    """What another library has read from a file."""

    name: str
    content: Labelled | NDArray[Any]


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


def sources(data: Data, options: Mapping[str, object]) -> list[Source]:
    logs, has_time_unit = each_log(data), options.get("time_unit") is not None
    names = [f"log {place} of the list" for place in range(1, len(logs) + 1)] if len(logs) > 1 else [""]
    return [source(log, name, has_time_unit) for log, name in zip(logs, names, strict=True)]


def source(data: Data, name: str = "", has_time_unit: bool = False) -> Source:
    if isinstance(data, str | bytes | os.PathLike):
        return os.fsdecode(data)
    if _was_read(data):
        return name or "the logs", _npz(data)
    if isinstance(data, Loaded):
        name, data = data.name, data.content
        named = data if isinstance(data, list) else None
    else:
        named = named_columns(data)
    if named is None:
        return name or "the array", _npy(data)
    name = name or "the table"
    return name, columns(name, named, has_time_unit)


def _was_read(data: Data) -> bool:
    # The module of `Logs` imports this one.
    from .logs import Logs

    return isinstance(data, Logs)


def _is_whole_log(data: Data) -> bool:
    is_table = isinstance(data, Mapping) or hasattr(data, "columns") or is_pandas(data, "Series")
    return is_table or isinstance(data, str | os.PathLike) or getattr(data, "ndim", 0) > 1 or _was_read(data)


def _npz(logs: Data) -> bytes:
    arrays = {key: getattr(logs, key) for key in ("observation", "episode_ends", "channels", "units")}
    np.savez(file := io.BytesIO(), period_s=logs.period_s or 0.0, **arrays)
    return file.getvalue()


def _npy(data: Data) -> bytes:
    array = as_array(data.to_numpy(na_value=np.nan) if is_pandas(data, "DataFrame", "Series") else data)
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
