"""The config that runs a fitted bundle."""

import math

import numpy as np

from .export import shortest
from .options import Options
from .task import Task

BUNDLE = "bundle"
ROUND_TRIP_US = 1000
"""What a forecast is given to reach the bench."""


def latency_ticks(task: Task) -> int:
    """At least half of the horizon is still ahead when an answer takes effect, unless it is a single tick."""
    # A logged action took effect before the next row, so the model's must too.
    if task.actions:
        return 1
    return max(min(task.horizon // 2, math.ceil(ROUND_TRIP_US / task.period_us)), 1)


def config_text(task: Task, options: Options) -> str:
    latency = latency_ticks(task)
    return f"""\
format = 1
bundle = "{BUNDLE}"
period_us = {task.period_us}
latency_ticks = {latency}   # an answer takes effect so many ticks after its sample
particles = {options.particles}

[link]
address = "udp://127.0.0.1:7450"   # or a serial device, with its `baud`

[answers]
leads = {sorted({latency, task.horizon})}   # the ticks ahead to send, from 1 to {task.horizon}
statistics = ["mean", "q05", "q50", "q95"]
{_actions_text(task, options.safe) if task.actions else ""}"""


def _actions_text(task: Task, safe: list[float]) -> str:
    logged = task.train.values[:, len(task.forecast) - len(task.actions) : len(task.forecast)]
    low, high = np.fmin(np.nanmin(logged, axis=0), safe), np.fmax(np.nanmax(logged, axis=0), safe)
    # Each episode's first is missing, so no step is taken across two of them.
    step = np.fmax.reduce(abs(np.diff(logged, axis=0)), axis=0, initial=0)
    return f"""
[planning]
particle = "central"

[actions]   # the extremes of the training part; check them against the plant before closing a loop
min = {shortest(low)}
max = {shortest(high)}
max_step = {shortest(np.where(step > 0, step, np.where(high > low, high - low, 1)))}
safe = {shortest(np.array(safe, dtype=np.float32))}
"""
