"""The measured signals, and the trials on which every method is scored."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import sbfm
from numpy.typing import NDArray

Array = NDArray[np.float64]
Rows = NDArray[np.int64]

CUT_SHARES = (0.7, 0.85)
LEAD_IN_TICKS = 512
"""A trial starts with so many ticks that are not scored, which is the longest history of any method."""
EARLY_TICKS = 200
AIR_POINTS = {
    "chicago": (42.5, 272.5),
    "denver": (40.0, 255.0),
    "miami": (25.0, 280.0),
    "seattle": (47.5, 237.5),
}
"""The nearest grid points, in degrees north and east."""


@dataclass(frozen=True)
class Signal:
    file: str
    channels: list[str] = field(default_factory=list)
    known: list[str] = field(default_factory=list)
    horizon: int = 16
    origins: int = 1000
    options: dict[str, Any] = field(default_factory=dict)
    """For reading it."""
    offsets: tuple[float, ...] = ()
    """Each is added to the test part, as a shift."""
    other_file: str | None = None
    """The same plant in another state, as a shift."""


SIGNALS = {
    "laser": Signal("measured/laser.npz"),
    "silverbox": Signal("measured/silverbox.npz", ["V2"], ["V1"]),
    "emps": Signal("measured/emps.npz", ["qm", "vir"], ["qg"], other_file="measured/emps_pulses.npz"),
    "ecg": Signal("measured/ecg.npz", offsets=(0.2, 1.0)),
    "etth1": Signal("measured/ETTh1.csv", origins=333),
    "mains": Signal("mains_50hz.npz", ["rec001"], options={"sample_period": "2.5ms"}),
    "air": Signal("ncep_air_2013_2014.npz", horizon=4, options={"sample_period": "1s"}),
}


@dataclass(frozen=True)
class Trial:
    """A stream of samples [ticks, observed], and the ticks from which forecasts are scored."""

    name: str
    values: Array
    origins: Rows
    early: Rows
    """After a shift, its first ticks. Only their coverage is scored."""

    @property
    def rows(self) -> Rows:
        return np.union1d(self.origins, self.early)


@dataclass(frozen=True)
class Problem:
    """The forecast channels come first, then the known ones, and then those as they are a horizon later."""

    logs: sbfm.Logs
    channels: int
    horizon: int
    train: Array
    validation: Array
    trials: list[Trial]

    def futures(self, values: Array, rows: Rows) -> Array:
        """[rows, H, D]."""
        return values[rows[:, None] + np.arange(1, self.horizon + 1), : self.channels]


def load(name: str, folder: Path) -> Problem:
    signal = SIGNALS[name]
    logs, values = _read(signal, folder / signal.file)
    channels = len(logs.channels) - len(signal.known)
    first, second = (round(share * len(values)) for share in CUT_SHARES)
    test = _trial(name, values[second - LEAD_IN_TICKS :], signal, is_shifted=False)
    trials = [test]
    for offset in signal.offsets:
        moved = test.values + offset * (np.arange(len(test.values)) >= LEAD_IN_TICKS)[:, None]
        trials.append(_trial(f"{name} + {offset:g}", moved, signal, is_shifted=True))
    if signal.other_file:
        other = _read(signal, folder / signal.other_file)[1]
        trials.append(_trial(Path(signal.other_file).stem, other, signal, is_shifted=True))
        # The whole file is shifted, so its first forecasts are those with one usual history behind them.
        trials[-1] = replace(trials[-1], early=4 * signal.horizon + np.arange(EARLY_TICKS))
    return Problem(logs, channels, signal.horizon, values[:first], values[first:second], trials)


def _trial(name: str, values: Array, signal: Signal, is_shifted: bool) -> Trial:
    whole = values[np.isfinite(values).all(axis=1)]
    # At random, since a stride could match a period of the signal.
    rows = np.random.default_rng(0).permutation(np.arange(LEAD_IN_TICKS, len(whole) - signal.horizon))
    return Trial(
        name, whole, np.sort(rows[: signal.origins]), LEAD_IN_TICKS + np.arange(EARLY_TICKS * is_shifted)
    )


def _read(signal: Signal, file: Path) -> tuple[sbfm.Logs, Array]:
    data = _air_columns(file) if signal is SIGNALS["air"] else file
    logs = sbfm.read(data, channels=signal.channels + signal.known, **signal.options)
    values = logs.observation.astype(float)
    ahead = np.full((len(values), len(signal.known)), np.nan)
    ahead[: -signal.horizon] = values[signal.horizon :, values.shape[1] - len(signal.known) :]
    return logs, np.hstack([values, ahead])


def _air_columns(file: Path) -> dict[str, Array]:
    with np.load(file) as grid:
        kelvin, lat, lon = grid["air_centikelvin"] / 100, grid["lat"].tolist(), grid["lon"].tolist()
    return {name: kelvin[:, lat.index(north), lon.index(east)] for name, (north, east) in AIR_POINTS.items()}
