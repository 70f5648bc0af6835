"""Makes one table of a file's arrays: those that have the same number of rows, each after its own time."""

from collections import Counter

import numpy as np
from sbfm.errors import warn
from sbfm.frames import Labelled

from ..runtime import TrainingError
from .arrays import MAX_MATRIX_COLUMNS, Array, show, split_unit
from .wanted import NONE, Wanted


def table(arrays: list[Array], wanted: Wanted) -> tuple[Labelled, list[Array]]:
    """Returns the columns, and the arrays that were left out without being asked to."""
    usable = [array for array in arrays if any(map(array.has_rows, array.axes))]
    if not any(array.kind in "biuf" for array in usable):
        raise TrainingError(f"it has no vector or narrow matrix of real numbers{_only(arrays)}")
    asked = _named(wanted.channels, arrays, usable)
    given = _named([wanted.time] if wanted.time not in (None, NONE) else [], arrays, usable)
    named = [it for it in usable if it.spelling_in(wanted.names)]
    times = [it for it in usable if it.time_scope is not None and it not in named]
    # A vector says which axis of a matrix is time only if it is a time or a channel. It may hold gains.
    lengths = {it.axes[0] for it in given or times + asked if len(it.axes) == 1}
    numbers = [it for it in given or times or usable if it.kind in "biuf"] or given or times
    common = max(_rows(it, lengths) for it in numbers)
    rows_of = {it: _rows(it, lengths) for it in asked} or {it: common for it in usable if it.has_rows(common)}

    clock_of: dict[Array, Array | None] = {}
    for array, rows in rows_of.items():
        if array not in times:
            clock_of[array] = _clock(array, rows, times) if wanted.time is None else None
    clocks = _distinct(clock_of)
    if len(clocks) < 2 and len({*rows_of.values(), *(it.axes[0] for it in given)}) > 1:
        raise TrainingError(
            f"the arrays that are asked for differ in length, and have no times of their own: "
            f"{show(asked + given)}; choose those of one length with --channels"
        )

    # The reader may find episodes, flags or qualities in what was not asked for, but no other group's time.
    scopes = {clock.time_scope for clock in clocks if clock}
    owners = {it for it in times if any(_is_timed_by(other, it) for other in usable if other not in times)}
    rows = max(rows_of.values())
    for array in usable:
        is_foreign = array in owners and array.time_scope not in scopes
        is_new = array not in clock_of and array not in clocks
        if is_new and array.has_rows(rows) and not is_foreign and (len(clocks) < 2 or array in named):
            clock_of[array], rows_of[array] = next(iter(clocks), None), rows
    left = [it for it in arrays if it.axes and not it.has_rows(rows)]
    return _columns(clock_of, rows_of, wanted), [] if asked else left


def _named(names: list[str], arrays: list[Array], usable: list[Array]) -> list[Array]:
    found: list[Array] = []
    for name in names:
        matches = [it for it in arrays if it.axes and it.spelling_in([name])]
        # A whole path settles it.
        matches = [it for it in matches if it.path == name.removeprefix("/")] or matches
        if not matches:
            raise TrainingError(f"it has no `{name}`{_only(usable)}")
        if len(matches) > 1:
            raise TrainingError(
                f"`{name}` could be any of {show(matches)}; give its path, as in {matches[0].path}"
            )
        if matches[0] not in usable:
            raise TrainingError(
                f"{show(matches)} is no vector, or matrix of up to {MAX_MATRIX_COLUMNS} real columns; "
                "load it in Python, and give sbfm.read its [episodes, ticks, channels]"
            )
        found += matches
    return found


def _rows(array: Array, lengths: set[int]) -> int:
    """The axis that has one of `lengths`, or else the longer one."""
    possible = set(filter(array.has_rows, array.axes))
    return max(possible & lengths or possible)


def _is_timed_by(array: Array, time: Array) -> bool:
    return array.path.startswith(str(time.time_scope))


def _clock(array: Array, rows: int, times: list[Array]) -> Array | None:
    """The time that is nearest among its groups, or else the only one of its length."""
    own = [time for time in times if _is_timed_by(array, time)]
    fitting = [time for time in own or times if time.has_rows(rows)]
    if own and not fitting:
        warn(f"{show([array])} has no times, since {show(own)} differs in length; give --sample-period")
    if not own and not all(np.array_equal(time.values(), fitting[0].values()) for time in fitting[1:]):
        raise TrainingError(
            f"the time of `{array.path}` could be any of {show(fitting)}; "
            f"say --time-column {fitting[0].path}, or none"
        )
    return max(fitting, key=lambda time: len(str(time.time_scope)), default=None)


def _distinct(clock_of: dict[Array, Array | None]) -> list[Array | None]:
    """Lists the clocks, and makes one of those that agree. Several must suit the reader's rule for them."""
    same: dict[Array | None, Array | None] = {None: None}
    for clock in dict.fromkeys(filter(None, clock_of.values())):
        alike = (it for it in same.values() if it and (it.unit, it.axes) == (clock.unit, clock.axes))
        same[clock] = next((it for it in alike if np.array_equal(it.values(), clock.values())), clock)
    clock_of.update({array: same[clock] for array, clock in clock_of.items()})
    clocks = list(dict.fromkeys(clock_of.values()))
    timed = list(filter(None, clocks))

    def rises(clock: Array | None) -> bool:
        values = clock.values().ravel() if clock and clock.kind in "iuf" else None
        return values is not None and bool((values[1:] > values[:-1]).all())

    if len(clocks) > 1 and not (
        all(map(rises, clocks)) and len({split_unit(_time_name(it))[0] for it in timed}) == 1
    ):
        raise TrainingError(
            f"its arrays do not all go by one time, and {show(timed)} cannot be merged; "
            f"choose those of one time with --channels, or say --time-column {timed[0].path}"
        )
    return clocks


def _time_name(clock: Array) -> str:
    """Its name without its scope, and as one that the reader knows."""
    name, unit = split_unit(clock.path.removeprefix(str(clock.time_scope)))
    return ("time" if name in ("t", "tout", "times") else name.lower()) + unit


def _columns(clock_of: dict[Array, Array | None], rows_of: dict[Array, int], wanted: Wanted) -> Labelled:
    clocks = list(dict.fromkeys(clock_of.values()))
    namesakes = Counter(array.name for array in [*clock_of, *filter(None, clocks)])
    columns: Labelled = []
    for clock in clocks:
        if clock:
            is_known = len(clocks) > 1 or any(_is_timed_by(it, clock) for it in clock_of)
            columns += clock.columns(_time_name(clock) if is_known else clock.name, clock.axes[0])
        for array in (array for array, own in clock_of.items() if own is clock):
            spelt = array.spelling_in(wanted.names) or array.name
            is_unclear = spelt == array.name and namesakes[spelt] > 1
            columns += array.columns(array.path if is_unclear else spelt, rows_of[array])
    # Arrays of fewer rows end in empty cells, as they would in a spreadsheet.
    rows = max(rows_of.values())
    return [
        (header, cells if len(cells) == rows else np.append(cells, np.full(rows - len(cells), np.nan)))
        for header, cells in columns
    ]


def _only(arrays: list[Array]) -> str:
    return f", only {show(arrays)}" if arrays else ""
