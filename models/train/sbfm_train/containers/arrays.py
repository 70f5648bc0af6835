"""Makes one table of a file's named arrays: those that have the same number of rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from sbfm.errors import warn

from ..runtime import TrainingError

MAX_MATRIX_COLUMNS = 256
"""A matrix that is larger than this both ways is a picture or a spectrogram."""
MAX_LISTED = 12
TIME_NAME = re.compile(r"t|tout|(.*_)?time(stamp)?s?(_.*)?", re.IGNORECASE)


@dataclass(frozen=True)
class Array:
    path: str
    """Its name in the file, after those of its groups or structs, as in `run/imu/x`."""
    shape: tuple[int, ...]
    kind: str
    """As NumPy's `dtype.kind`."""
    values: Callable[[], NDArray[Any]]
    """Reads it. Most of a large file may not be wanted."""
    unit: str = ""

    @property
    def axes(self) -> list[int]:
        """The sizes that are not 1, since MATLAB keeps a vector as a matrix."""
        return [size for size in self.shape if size != 1]

    @property
    def could_be_columns(self) -> bool:
        is_narrow = len(self.axes) == 1 or (len(self.axes) == 2 and min(self.axes) <= MAX_MATRIX_COLUMNS)
        return is_narrow and 0 not in self.axes and self.kind in "biufSUO"

    def spellings(self) -> list[str]:
        return [self.path.rpartition("/")[2], self.path, f"/{self.path}"]

    def spelling_in(self, named: list[str]) -> str | None:
        """Returns how `named` spells it. The columns of a matrix have a number after its name."""
        wanted = {name.casefold() for name in named}
        if len(self.axes) > 1:
            wanted |= {name.rpartition("_")[0] for name in wanted}
        return next((name for name in self.spellings() if name.casefold() in wanted), None)


def table(arrays: list[Array], named: list[str]) -> dict[str, NDArray[Any]] | NDArray[Any]:
    """Takes the arrays that are as long as those `named`, or else as the times, or else as the longest."""
    listed = [array for array in arrays if array.axes]
    if len(listed) == 1 and len(listed[0].axes) > 2 and listed[0].kind in "biuf":
        return listed[0].values()
    usable = [array for array in listed if array.could_be_columns]
    if not any(array.kind in "biuf" for array in usable):
        raise TrainingError(f"it has no vector or narrow matrix of real numbers{_only(arrays)}")
    asked = [array for array in usable if array.spelling_in(named)]
    if named and not asked:
        raise TrainingError(f"it has no `{named[0]}`{_only(usable)}")
    times = [array for array in usable if len(array.axes) == 1 and TIME_NAME.fullmatch(array.spellings()[0])]
    rows = _rows(asked or times or usable, usable)
    kept = [array for array in usable if rows in array.axes]
    if any(_lacks(kept, name) and not _lacks(asked, name) for name in named):
        raise TrainingError(f"the arrays that are asked for differ in length: {_show(asked)}")
    if not named and (others := [array for array in listed if array not in kept]):
        warn(f"arrays of {rows} rows are read, and not {_show(others)}; --channels chooses others")
    namesakes = Counter(array.spellings()[0] for array in kept)
    columns: dict[str, NDArray[Any]] = {}
    for array in kept:
        short, spelt = array.spellings()[0], array.spelling_in(named)
        name = spelt if spelt not in (None, short) else short if namesakes[short] == 1 else array.path
        columns |= _columns(array, str(name), rows)
    return columns


def _lacks(arrays: list[Array], name: str) -> bool:
    return not any(array.spelling_in([name]) for array in arrays)


def _rows(arrays: list[Array], among: list[Array]) -> int:
    """A vector beside a matrix says which of its axes is time. Without one, that is the longer axis."""
    vectors = {array.axes[0] for array in among if len(array.axes) == 1 and array.kind in "biuf"}
    numbers = [array for array in arrays if array.kind in "biuf"] or arrays
    return max(max(vectors.intersection(array.axes) or array.axes) for array in numbers)


def _columns(array: Array, name: str, rows: int) -> Iterator[tuple[str, NDArray[Any]]]:
    values, unit = array.values().reshape(array.axes), f" ({array.unit})" if array.unit else ""
    if values.ndim == 1:
        yield name + unit, values
    else:
        columns = values.T if len(values) == rows else values
        yield from ((f"{name}_{place}{unit}", column) for place, column in enumerate(columns))


def _only(arrays: list[Array]) -> str:
    return f", only {_show(arrays)}" if arrays else ""


def _show(arrays: list[Array]) -> str:
    def shown(array: Array) -> str:
        return f"`{array.path}` {list(array.shape)}" + " of complex numbers" * (array.kind == "c")

    more = f" and {len(arrays) - MAX_LISTED} more" if len(arrays) > MAX_LISTED else ""
    return ", ".join(map(shown, arrays[:MAX_LISTED])) + more


def warn_of_matlab_object() -> None:
    warn(
        "MATLAB's objects are left out, since only MATLAB can read them; "
        "export a table or a timetable there, with writetable or writetimetable"
    )
