"""What a tick costs: reckoned from a design, so that a busy machine changes no choice, and then timed."""

from pathlib import Path

from ..runtime import TrainingError, sbfm
from .design import Design
from .encoder import BLOCKS, HEADS
from .linear import SURPRISE_TICKS
from .task import Task

FIRST_WIDTHS = (64, 32, 16)
PERIOD_SHARE = 0.5
"""The rest is for the link, and for ticks slower than the median."""
LEAST_TICK_US = 4.0
PRODUCTS_PER_US = 15_000
VALUES_PER_US = 200
"""The particles' values that are drawn, stretched and sorted. All three are `tract`'s on a desktop's core."""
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


def reckon_tick_us(design: Design, task: Task, particles: int) -> float:
    rows, width = len(task.forecast) if design.shares_weights else 1, design.width
    observed, path = len(task.train.names) // rows, task.horizon * len(task.forecast)
    window, surprises, outputs = design.history * observed, SURPRISE_TICKS * observed, path // rows
    row = window * (outputs + surprises + width) + width * (
        2 * surprises + 3 * BLOCKS * width + HEADS * outputs
    )
    particle = min(width // 2, path) * (2 * path + width)
    products = 2 * rows * row + particles * particle
    return LEAST_TICK_US + products / PRODUCTS_PER_US + particles * path / VALUES_PER_US


def first_width(task: Task, particles: int) -> int:
    """The widest of the usual ones that suits the period."""
    for width in FIRST_WIDTHS:
        if (
            tick_us := reckon_tick_us(Design(task.history, width), task, particles)
        ) <= PERIOD_SHARE * task.period_us:
            return width
    if tick_us > task.period_us:
        raise TrainingError(
            f"the narrowest network would take about {tick_us:.0f} µs a tick, and the period is "
            f"{task.period_us} µs; lower --horizon, --history or --particles, --resample to a longer period, "
            "or give --width for a faster board"
        )
    return FIRST_WIDTHS[-1]
