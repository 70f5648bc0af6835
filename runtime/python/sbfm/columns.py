"""The cells of columns, as numbers, texts or dates for the native reader."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Literal, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from .errors import DataError, warn
from .frames import Data, Labelled, is_pandas

Column: TypeAlias = tuple[
    str, Literal["numbers", "texts", "local dates", "instants"], NDArray[Any] | list[str]
]
NO_DATE = np.iinfo(np.int64).min
HALF_HOUR_NS = 1800 * 10**9
"""Clocks change by multiples of this."""


@dataclass(frozen=True)
class Instants:
    """A column of times in UTC. NumPy's own dates have no zone, and are read as local ones."""

    nanoseconds: NDArray[np.int64]


class _UnreadableError(Exception):
    """Says what a column holds that the reader cannot take. The reader quotes 40 letters of it."""


def columns(name: str, named: Labelled, has_time_unit: bool) -> list[Column]:
    """A column that cannot be read becomes a text that says why, which is refused only if it is wanted."""
    found: list[Column] = []
    faults = []
    for header, cells in named:
        try:
            found.append(_column(header, cells, has_time_unit))
        except _UnreadableError as fault:
            found.append((header, "texts", [str(fault)] * len(cells)))
            faults.append(f"`{header}` holds {fault}")
        except DataError as error:
            raise DataError(f"in {name}: {error.args[0]}") from error
    if faults and len(faults) == len(found):
        raise DataError(f"in {name}: {faults[0]}; a column is a list of real numbers, texts or dates")
    if faults:
        warn(f"in {name}, these columns cannot be read: {', '.join(faults)}")
    return found


def as_array(data: Data) -> NDArray[Any]:
    """Masked numbers become NaN."""
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "biuf":
        return np.asarray(np.ma.filled(data.astype(np.float64), np.nan))
    try:
        return np.asarray(data)
    except ValueError as error:
        raise DataError(
            f"the rows differ in length; give each episode as [ticks, channels]: {error}"
        ) from error


def _column(header: str, cells: Data, has_time_unit: bool) -> Column:
    if isinstance(cells, Instants):
        return header, "instants", cells.nanoseconds
    # pandas, Polars and Arrow each keep a zone in their own place, and give NumPy the dates in UTC.
    kind = getattr(cells, "dtype", getattr(cells, "type", None))
    zone = getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
    if is_pandas(cells, "Series", "Index"):
        if zone:
            cells = cells.to_numpy(dtype=f"M8[{cells.dtype.unit}]")
        elif cells.dtype.kind not in "mMc":
            is_number = cells.dtype.kind in "biuf"
            cells = cells.to_numpy(dtype=float if is_number else object, na_value=np.nan)
    array = as_array(cells)
    if array.ndim == 0:
        raise DataError(f"`{header}` is one value, and no column; make a DataFrame of a list of rows")
    if array.ndim > 1 or array.dtype.kind in "cV":
        raise _UnreadableError(f"{array.dtype} of shape {array.shape}")
    if array.dtype.kind == "M" and zone:
        return header, "instants", _on_the_evener_clock(_nanoseconds(array), zone)
    if array.dtype.kind == "M":
        return header, "local dates", _nanoseconds(array)
    if array.dtype.kind == "m":
        # `time_unit` is for times that are numbers, and would rescale the seconds of durations.
        if has_time_unit and 2 * np.count_nonzero(array[1:] < array[:-1]) < len(array) // 2:
            return header, "instants", array.astype("m8[ns]").view(np.int64)
        return f"{header} (s)", "numbers", array / np.timedelta64(1, "s")
    if array.dtype.kind in "biuf":
        return header, "numbers", array.astype(np.float64)
    try:
        return header, "texts", list(map(_text, array.tolist()))
    except UnicodeDecodeError:
        raise _UnreadableError("bytes that are not UTF-8") from None


def _text(cell: object) -> str:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def _nanoseconds(dates: NDArray[np.datetime64]) -> NDArray[np.int64]:
    # NumPy lets such dates wrap around.
    days = dates.astype("M8[D]")
    if ((days < np.datetime64("1678")) | (days >= np.datetime64("2262"))).any():
        raise _UnreadableError("dates outside the years 1678 to 2261")
    return dates.astype("M8[ns]").view(np.int64)


def _on_the_evener_clock(utc_ns: NDArray[np.int64], zone: str | tzinfo) -> NDArray[np.int64]:
    """Rows at the same hours of each day are evenly spaced on their zone's wall clock, and not in UTC."""
    is_given = utc_ns != NO_DATE
    step_ns = np.gcd.reduce(np.diff(utc_ns[is_given]))
    if step_ns == 0 or step_ns % HALF_HOUR_NS or str(zone).startswith(("+", "-")):
        return utc_ns
    clock, wall_ns = ZoneInfo(zone) if isinstance(zone, str) else zone, utc_ns.copy()
    offsets = [datetime.fromtimestamp(it, clock).utcoffset() for it in (utc_ns[is_given] // 10**9).tolist()]
    wall_ns[is_given] += np.array(offsets, "m8[ns]").view(np.int64)
    return wall_ns if np.gcd.reduce(np.diff(wall_ns[is_given])) > step_ns else utc_ns
