"""Brief, wild samples, such as a sensor's error code. One of them in training would set every scale."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .logs import Logs

GLITCH_SPANS = 10
GLITCH_TICKS = 4
"""A sample so many of the usual range's spans beyond it is a glitch, until it has lasted so many ticks."""
RANGES = ((0.0005, GLITCH_SPANS), (0.01, 100))
"""The share of samples that a usual range leaves out at each end, and the spans beyond it that are wild.
Spikes that come often must be far wilder, since they may be the very signal."""
LEAST_LEFT_OUT = 3


def are_glitches(
    values: NDArray[np.float32], low: NDArray[np.float64], high: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Of samples [ticks, channels]. Those outside the two ends are wild."""
    is_wild, rows = (values < low) | (values > high), np.arange(len(values))[:, None]
    wild_ticks = rows - np.maximum.accumulate(np.where(is_wild, -1, rows))
    return np.asarray(is_wild & (wild_ticks <= GLITCH_TICKS))


def without_glitches(train: Logs, is_checked: NDArray[np.bool_], log: bool) -> tuple[Logs, list[str]]:
    """Makes the glitches of the checked channels missing. Also returns a warning for each that had some."""
    values = np.log(train.values) if log else train.values
    low, high = np.array([_wild_ends(column) for column in values.T]).T
    is_glitch = are_glitches(values, low, high) & is_checked
    warnings = [
        f"{found.sum()} training sample(s) of `{name}`, such as {column[found][0]:g}, lie far from all "
        "others and count as missing; if they are real, give the channel its physical limits"
        for name, column, found in zip(train.names, train.values.T, is_glitch.T, strict=True)
        if found.any()
    ]
    return replace(train, values=np.where(is_glitch, np.float32("nan"), train.values)), warnings


def _wild_ends(column: NDArray[np.float32]) -> tuple[float, float]:
    ordered, ends = np.sort(column[np.isfinite(column)]).astype(float), (-np.inf, np.inf)
    for share, spans in RANGES:
        left_out = max(round(share * len(ordered)), LEAST_LEFT_OUT)
        usual = ordered[left_out:-left_out]
        if len(usual) and (margin := spans * (usual[-1] - usual[0])) > 0:
            ends = max(ends[0], usual[0] - margin), min(ends[1], usual[-1] + margin)
    return ends
