"""Logs as the runtime sees them: on a grid of ticks, and cut into episodes."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .frames import Data
from .options import items, words
from .sources import each_log, sources

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Logs:
    """The arrays that `sbfm convert --out` writes."""

    observation: NDArray[np.float32] = field(repr=False)
    """[ticks, channels], with NaN for a missing sample. Episodes lie end to end."""
    episode_ends: NDArray[np.int64]
    channels: list[str]
    units: list[str]
    period_s: float | None
    report: dict[str, Any] = field(repr=False)
    """What `sbfm convert --json` prints, with the gaps and the columns that were ignored."""

    @property
    def episodes(self) -> list[NDArray[np.float32]]:
        """Each episode's part of `observation`."""
        return np.split(self.observation, self.episode_ends[:-1])

    def to_frame(self) -> "pandas.DataFrame":
        """A column for each channel, indexed by `episode` and `time_s`, or by `tick` with no period."""
        import pandas

        episode, tick = episodes_and_ticks(np.diff(self.episode_ends, prepend=0))
        times = {"time_s": tick * self.period_s} if self.period_s else {"tick": tick}
        index = pandas.MultiIndex.from_frame(pandas.DataFrame({"episode": episode, **times}))
        frame = pandas.DataFrame(self.observation, index, self.channels)
        frame.attrs["units"] = dict(zip(self.channels, self.units, strict=True))
        return frame


def episodes_and_ticks(lengths: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Numbers each row of episodes that lie end to end, by its episode and by its place in that."""
    episode = np.repeat(np.arange(len(lengths)), lengths)
    return episode, np.arange(len(episode)) - (lengths.cumsum() - lengths)[episode]


def read(data: Data, **options: object) -> Logs:
    """Reads logs or recordings as `sbfm convert` does.

    `data` is a path, an array, a DataFrame or a dict of columns, or a list of those. `options` are the
    command's, as in `channels=["level"], time_unit="ms", resample="10ms"`.
    """
    if isinstance(first := each_log(data)[0], Logs) and not words({"channels": options.get("channels")}):
        # The reader would set aside a channel that is named as a time, unless it is asked for.
        options["also"] = also = items(options.get("also"))
        options["channels"] = [name for name in first.channels if name not in also]
    observation, lengths, printed = _native.read(sources(data, options), words(options))
    report = json.loads(printed)
    names, units = ([channel[key] for channel in report["channels"]] for key in ("name", "unit"))
    return Logs(observation, np.cumsum(lengths), names, units, report["period_s"], report)
