"""The result of a contestant's turn."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    """Medians over `ticks` ticks."""

    tick_us: float
    react_us: float
    ticks: int


class ContestantError(Exception):
    """It failed, hung or gave a wrong answer."""
