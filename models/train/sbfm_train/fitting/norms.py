"""Normalisation and limits, from the training part alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..runtime import TrainingError
from .logs import Logs

OBSERVED_SPANS = 10
"""A sample counts as missing if it lies this many of the logs' spans beyond them. Signals drift."""
FORECAST_SPANS = 30
LARGEST = 1e38


@dataclass(frozen=True)
class Norms:
    """Each array has a value for each channel, after the logarithm if there is one."""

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
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        moments = [(np.nanmean(it), np.nanstd(it)) for it in (column.astype(float) for column in values.T)]
        mean, deviation = np.array(moments, dtype=np.float32).T
        return Norms(log, mean, np.where(high > low, deviation, np.maximum(abs(mean), 1)), low, high)

    def apply(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """With NaN for what the runtime would not believe."""
        low, high = self.limits(OBSERVED_SPANS)
        normalised = ((np.log(values) if self.log else values) - self.mean) / self.scale
        return np.where((values >= low) & (values <= high), normalised, np.float32("nan"))

    def limits(self, spans: float) -> NDArray[np.float32]:
        """The least and the greatest values, [2, channels] in physical units."""
        margin = spans * np.maximum(self.high.astype(float) - self.low, self.scale)
        limits = np.stack([self.low - margin, self.high + margin])
        physical = np.exp(limits.clip(max=np.log(LARGEST))) if self.log else limits.clip(-LARGEST, LARGEST)
        return np.asarray(physical, dtype=np.float32)
