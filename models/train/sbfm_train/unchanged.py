"""Measures how long a live sensor repeats its value, so that the runtime can tell when one has frozen."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

MARGIN = 4
"""Times the longest repeat that was seen, since a run lasts longer than its training data."""
LEAST_TICKS = 32
"""A coarser converter or encoding than the training data's repeats values that it did not."""
HELD_SHARE = 0.02
"""A channel that stands still for this share of all the data is a setting, or a plant that rests."""
MOST_TICKS = 16_000_000


def unchanged_limits(sensors: Mapping[str, Iterable[ArrayLike]]) -> dict[str, object]:
    """The key `max_unchanged_ticks` of `[observation]`, from each channel's episodes of [ticks, ...].

    A channel that may rightly stand still is left out.
    """
    limits = {name: _limit(episodes) for name, episodes in sensors.items()}
    return {"max_unchanged_ticks": {name: ticks for name, ticks in limits.items() if ticks is not None}}


def is_stepped(values: NDArray[np.float32]) -> bool:
    """Whether it stands still on most ticks, as a set point or a switch does."""
    given = values[~np.isnan(values)]
    return bool(2 * np.count_nonzero(np.diff(given)) < len(given))


def _limit(episodes: Iterable[ArrayLike]) -> int | None:
    longest, total = 0, 0
    for episode in map(np.asarray, episodes):
        rows = episode.reshape(len(episode), -1)
        # The runtime passes over missing samples too.
        rows = rows[~np.isnan(rows).all(axis=1)]
        changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1))
        if len(changes) == 0 and len(rows) > LEAST_TICKS:
            return None
        runs = np.diff(changes, prepend=-1, append=len(rows) - 1)
        longest, total = max(longest, int(runs.max()) - 1), total + len(rows)
    is_held = longest > max(HELD_SHARE * total, LEAST_TICKS // MARGIN)
    return None if is_held else min(max(MARGIN * longest, LEAST_TICKS), MOST_TICKS)
