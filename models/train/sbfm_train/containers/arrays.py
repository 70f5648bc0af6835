"""A file's named arrays, before any of them is read."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from sbfm.errors import warn

MAX_MATRIX_COLUMNS = 256
"""A matrix with more values in each row is a picture or a spectrogram."""
MAX_LISTED = 12
UNIT_IN_NAME = re.compile(r"(.+?)( ?[(\[](?!\d+[)\]])[^()\[\]]*[)\]])?")
TIME_PATH = re.compile(r"((?:.*[/_])?)(t|tout|(?i:time(?:stamp)?s?(?:_[^/_]+)?))")


@dataclass(frozen=True, eq=False)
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
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def time_scope(self) -> str | None:
        """For a vector that is named as a time, how the paths that it times begin: `imu/` for `imu/t`."""
        found = TIME_PATH.fullmatch(split_unit(self.path)[0])
        return found[1] if found and len(self.axes) == 1 else None

    def has_rows(self, rows: int) -> bool:
        """Whether it can be the columns of a table of this length."""
        is_narrow = len(self.axes) == 1 or (
            len(self.axes) == 2 and sum(self.axes) - rows <= MAX_MATRIX_COLUMNS
        )
        return is_narrow and rows in self.axes and 0 not in self.axes and self.kind in "biufSUO"

    def spelling_in(self, names: list[str]) -> str | None:
        """Returns how `names` spell it, with or without its unit. A matrix's columns end in a number."""
        wanted = {split_unit(name)[0].casefold() for name in names}
        if len(self.axes) > 1:
            wanted |= {name.rpartition("_")[0] for name in wanted}
        spellings = (f"/{self.path}", self.path, self.name)
        return next((it for it in spellings if split_unit(it)[0].casefold() in wanted), None)

    def columns(self, name: str, rows: int) -> Iterator[tuple[str, NDArray[Any]]]:
        values, (name, unit) = self.values().reshape(self.axes), split_unit(name)
        unit += f" ({self.unit})" if self.unit and self.unit not in unit else ""
        if values.ndim == 1:
            yield name + unit, values
        else:
            columns = values.T if len(values) == rows else values
            yield from ((f"{name}_{place}{unit}", column) for place, column in enumerate(columns))


def split_unit(name: str) -> tuple[str, str]:
    """`level (m)` is `level` and ` (m)`."""
    found = UNIT_IN_NAME.fullmatch(name)
    return (found[1], found[2] or "") if found else (name, "")


def show(arrays: list[Array]) -> str:
    def shown(array: Array) -> str:
        return f"`{array.path}` {list(array.shape)}" + " of complex numbers" * (array.kind == "c")

    more = f" and {len(arrays) - MAX_LISTED} more" if len(arrays) > MAX_LISTED else ""
    return ", ".join(map(shown, arrays[:MAX_LISTED])) + more


def warn_of_matlab_object() -> None:
    warn(
        "MATLAB's objects are left out, since only MATLAB can read them; "
        "export a table or a timetable there, with writetable or writetimetable"
    )
