"""Logs as `sbfm convert` gives them, and their split by time."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import reading
from ..runtime import TrainingError, require_module

CUT_SHARES = (0.7, 0.85)
SNAP_SHARE = 0.04
"""A cut moves by up to this share of all ticks to fall between two episodes."""
PROBES = 16
PROBE_TICKS = 32


@dataclass(frozen=True)
class Logs:
    values: NDArray[np.float32]
    """[ticks, channels], with NaN for a missing sample. Episodes lie end to end."""
    ends: NDArray[np.int64]
    names: list[str]
    units: list[str]

    def save(self, file: Path) -> Path:
        np.savez(file, observation=self.values, episode_ends=self.ends, channels=self.names, units=self.units)
        return file

    def __len__(self) -> int:
        return len(self.values)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.ends, prepend=0)

    def ticks_beyond(self, first: int) -> int:
        """The ticks that are left without so many of each episode."""
        return int((self.lengths - first).clip(min=0).sum())

    def only(self, channels: list[int]) -> "Logs":
        names, units = ([texts[channel] for channel in channels] for texts in (self.names, self.units))
        return Logs(np.take(self.values, channels, axis=1), self.ends, names, units)

    def between(self, start: int, stop: int) -> "Logs":
        stop = min(stop, len(self))
        inner = self.ends[(self.ends > start) & (self.ends < stop)]
        return replace(self, values=self.values[start:stop], ends=np.append(inner, stop) - start)

    def split(self) -> tuple["Logs", "Logs", "Logs"]:
        """Training, validation and test parts, oldest first. No window reaches from one into another."""
        first, second = (self._cut(share) for share in CUT_SHARES)
        return self.between(0, first), self.between(first, second), self.between(second, len(self))

    def repeats(self, *others: "Logs") -> bool:
        """Whether some stretches of it stand in the others too. Those that hardly vary may, by chance."""
        earlier = b"".join(other.values.tobytes() for other in others)
        starts = np.linspace(0, max(len(self) - PROBE_TICKS, 0), PROBES).astype(int)
        stretches = (self.values[start : start + PROBE_TICKS] for start in starts)
        varied = (it for it in stretches if 2 * len(np.unique(np.nan_to_num(it), axis=0)) > PROBE_TICKS)
        return any(stretch.tobytes() in earlier for stretch in varied)

    def _cut(self, share: float) -> int:
        row = round(share * len(self))
        nearest = int(self.ends[np.abs(self.ends - row).argmin()])
        return nearest if abs(nearest - row) <= SNAP_SHARE * len(self) else row


def read_logs(data: list[Any], options: dict[str, list[str] | bool]) -> tuple[Logs, dict[str, Any]]:
    """Returns the logs and `sbfm convert`'s report."""
    require_module()
    from sbfm import SbfmError
    from sbfm.sources import SeveralLogs

    try:
        logs = reading.read(SeveralLogs(data), **{name.replace("-", "_"): it for name, it in options.items()})
    except SbfmError as error:
        raise TrainingError(*error.args) from error
    return Logs(logs.observation, logs.episode_ends, logs.channels, logs.units), logs.report
