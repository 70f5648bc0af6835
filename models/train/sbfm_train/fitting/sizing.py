"""Chooses the network's width, by timing it in the runtime on this machine."""

from collections.abc import Callable
from pathlib import Path

from ..runtime import TrainingError, sbfm

WIDTHS = (128, 64, 32, 16)
TICKS_FOR_EACH_UNIT = 100
"""A network wider than the training ticks over this has too little to learn from."""
LEAST_USUAL_WIDTH = 32
PERIOD_SHARE = 0.5
"""The rest is for the link, and for ticks slower than the median."""
TIMING_MS = 200
AMPLE_PERIOD_US = 10**8
"""With a period that is not held, `check` would go on to time smaller loops."""


def time_tick_us(bundle: Path, particles: int) -> float:
    """The median, which a busy machine moves least, on the engine that every board has."""
    timing = ("--period-us", AMPLE_PERIOD_US, "--duration-ms", TIMING_MS, "--back-to-back", "--engine=tract")
    report = sbfm(
        "check", bundle, *timing, "--particles", particles, "--set=allow.other_period=true", may_fail=True
    )
    return float(report["tick_us"]["p50"])


def choose_width(ticks: int, period_us: int, time_us: Callable[[int], float]) -> int:
    """The widest that fits. `time_us` times a tick at a width."""
    for width in [it for it in WIDTHS if it <= max(LEAST_USUAL_WIDTH, ticks / TICKS_FOR_EACH_UNIT)]:
        if (tick_us := time_us(width)) <= PERIOD_SHARE * period_us:
            return width
    if tick_us > period_us:
        raise TrainingError(
            f"the narrowest network takes {tick_us:.0f} µs a tick here, and the period is {period_us} µs; "
            "lower --horizon, --history or --particles, --resample to a longer period, "
            "or give --width for a faster board"
        )
    return WIDTHS[-1]
