"""The physical limits that the user gives."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..runtime import TrainingError
from .logs import Logs
from .options import Options

LARGEST = 1e38
"""A limit of this size stands for no limit."""
LEAST_POSITIVE = 1e-37
LEAD = re.compile(r"@[+-]\d+$")


@dataclass(frozen=True)
class Limits:
    """For each observed channel, in physical units."""

    low: NDArray[np.float32]
    high: NDArray[np.float32]
    is_given: NDArray[np.bool_]

    @staticmethod
    def of(options: Options, names: list[str]) -> "Limits":
        """A column's limits hold for its copies at other ticks too, such as `inflow@+16`."""
        least = LEAST_POSITIVE if options.log else -LARGEST
        low, high = (np.full(len(names), end, dtype=np.float32) for end in (least, LARGEST))
        is_given = np.zeros(len(names), dtype=bool)
        for option, given, ends in (("--min", options.min, low), ("--max", options.max, high)):
            for name, value in given:
                is_named = _named(name, names)
                if not is_named.any():
                    raise TrainingError(f"{option} names `{name}`, and the channels are {', '.join(names)}")
                ends[is_named] = np.clip(value, least, LARGEST)
                is_given |= is_named
        if (low >= high).any():
            raise TrainingError(f"--min must be below --max for `{names[(low >= high).argmax()]}`")
        return Limits(low, high, is_given)

    def bind(self, count: int) -> bool:
        """Whether any of the first so many channels has a limit."""
        return bool(self.is_given[:count].any())

    def believed(self, logs: Logs) -> tuple[Logs, list[str]]:
        """As in the runtime, a sample outside the limits is missing. Also returns the warnings of that."""
        is_outside = self.is_given & ((logs.values < self.low) | (logs.values > self.high))
        for name, outside, column in zip(logs.names, is_outside.T, logs.values.T, strict=True):
            if 2 * outside.sum() > np.isfinite(column).sum():
                raise TrainingError(
                    f"most samples of `{name}` are outside its limits; are those in its unit?"
                )
        warnings = [
            f"{count} of {len(logs)} samples of `{name}` are outside its limits, and count as missing"
            for name, count in zip(logs.names, is_outside.sum(axis=0), strict=True)
            if count
        ]
        return replace(logs, values=np.where(is_outside, np.float32("nan"), logs.values)), warnings


def _named(name: str, names: list[str]) -> NDArray[np.bool_]:
    """Case counts only where it tells two channels apart."""
    columns = [LEAD.sub("", it) for it in names]
    if name in names + columns:
        return np.array([name in pair for pair in zip(names, columns, strict=True)])
    return np.array([name.casefold() == column.casefold() for column in columns])
