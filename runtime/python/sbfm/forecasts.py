"""Forecasts of whole logs."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from .frames import Data
from .logs import episodes_and_ticks
from .options import assignments, words
from .sources import sources

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, eq=False)
class Forecast:
    """The particles and the scores of `sbfm forecast`."""

    particles: NDArray[np.float32] = field(repr=False)
    """[episodes, ticks, N, H, D] in physical units. A tick that is not valid, or past its episode, is NaN."""
    channels: list[str]
    units: list[str]
    period_s: float | None
    episode_ticks: list[int]
    every: int
    """`particles` holds the ticks 0, `every`, 2·`every`, and so on."""
    report: dict[str, Any] = field(repr=False)
    """What `sbfm forecast --json` prints, with the scores of the baselines and of each channel."""

    @property
    def scores(self) -> dict[str, float]:
        """The model's scores, over all channels."""
        return dict(self.report["scores"])

    def to_frame(self, quantiles: float | Sequence[float] = (0.05, 0.5, 0.95)) -> "pandas.DataFrame":
        """The particles' mean and quantiles, in columns such as ("level", "mean") and ("level", "q05").

        The index is (`episode`, `tick`, `lead`): a row forecasts the sample of the tick `tick + lead`.
        """
        import pandas

        shares = np.atleast_1d(quantiles)
        episode, row = episodes_and_ticks(-(-np.array(self.episode_ticks) // self.every))
        kept, horizon = self.particles[episode, row], self.particles.shape[3]
        values = np.stack([kept.mean(axis=1), *np.quantile(kept, shares, axis=1)], axis=-1, dtype=np.float32)
        leads = np.tile(np.arange(1, horizon + 1), len(kept))
        index = {"episode": episode.repeat(horizon), "tick": row.repeat(horizon) * self.every, "lead": leads}
        statistics = ["mean", *(f"q{100 * share:02g}" for share in shares)]
        return pandas.DataFrame(
            values.reshape(len(leads), -1),
            pandas.MultiIndex.from_frame(pandas.DataFrame(index)),
            pandas.MultiIndex.from_product([self.channels, statistics], names=["channel", "statistic"]),
        )


def forecast(
    bundle: str | os.PathLike[str],
    data: Data,
    *,
    train: Data | None = None,
    every: int = 1,
    particles: int | None = None,
    seed: int | None = None,
    engine: str | None = None,
    settings: Mapping[str, object] | None = None,
    **options: object,
) -> Forecast:
    """Streams logs through a bundle, and scores it beside baselines, as `sbfm forecast` does.

    `bundle` is a folder or a shipped name, and `data` is as for `read`. The linear predictor and climatology
    learn from `train`. Only every `every`th tick's particles are kept. `options` are `warm_up`, `episodes`,
    `record`, `overwrite` and those for reading logs.
    """
    assigned = assignments(settings, particles=particles, seed=seed, engine=engine)
    learnt_from = [] if train is None else sources(train, options)
    line = words({"every": every, **options}) + words({"set": assigned})
    found, episode_ticks, channels, period_s, printed = _native.forecast(
        bundle, sources(data, options), learnt_from, line
    )
    names, units = map(list, zip(*channels, strict=True))
    return Forecast(found, names, units, period_s, episode_ticks, every, json.loads(printed))
