"""Normalisation and ranges, from the training part alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..runtime import TrainingError
from .glitches import GLITCH_SPANS, are_glitches
from .logs import Logs


@dataclass(frozen=True)
class Norms:
    """Each array has a value for each channel. `mean` and `scale` are of the logarithm if there is one."""

    log: bool
    mean: NDArray[np.float32]
    scale: NDArray[np.float32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]

    @staticmethod
    def of(train: Logs, log: bool) -> "Norms":
        for name, column in zip(train.names, train.values.T, strict=True):
            if np.isnan(column).all():
                raise TrainingError(
                    f"`{name}` has no sample in the training part; leave it out with --channels"
                )
        values = np.log(train.values) if log else train.values
        low, high = np.nanmin(train.values, axis=0), np.nanmax(train.values, axis=0)
        moments = [(np.nanmean(it), np.nanstd(it)) for it in (column.astype(float) for column in values.T)]
        mean, deviation = np.array(moments, dtype=np.float32).T
        return Norms(log, mean, np.where(high > low, deviation, np.maximum(abs(mean), 1)), low, high)

    def transformed(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.log(values) if self.log else values

    def apply(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """With NaN for what the runtime would take for a glitch."""
        values, low, high = map(self.transformed, (values, self.low, self.high))
        margin = GLITCH_SPANS * np.maximum(high.astype(float) - low, self.scale)
        is_glitch = are_glitches(values, low - margin, high + margin)
        return np.where(is_glitch, np.float32("nan"), (values - self.mean) / self.scale)
