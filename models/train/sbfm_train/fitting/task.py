"""What is to be learnt: the channels' roles, the windows, and the parts of the data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..runtime import TrainingError
from .glitches import without_glitches
from .limits import Limits
from .logs import Logs, read_logs
from .options import MAX_PERIOD_US, Options

USUAL_HORIZON = 16
HISTORY_HORIZONS = 4
HISTORY_FACTOR = 4
"""A history so many times longer or shorter than the usual one is tried too."""
KEPT_SHARE = 0.75
"""Of the ticks that are scored, which a longer history's warm-up must leave."""
USUAL_WINDOW_VALUES = 1024
MAX_WINDOW_VALUES = 4096
"""Of the history, and of the horizon. The linear start costs the square of each."""
MAX_FORECAST_CHANNELS = 64
LEAST_SCORED_TICKS = 20
ACTION_LEAD = "@-1"
"""An action is observed a tick after the sample that it answered."""


@dataclass(frozen=True)
class Task:
    train: Logs
    validation: Logs
    test: Logs
    """In all three, the forecast channels come first, and the last of those are the actions."""
    forecast: list[str]
    actions: list[str]
    inputs: range
    """The places of the channels that are observed, and neither forecast nor known ahead."""
    limits: Limits
    history: int
    other_histories: list[int]
    """Those that may be tried in its place."""
    horizon: int
    warm_up: int
    """The ticks at the start of each episode that are not scored."""
    period_us: int
    described: dict[str, Any]
    """The report of `sbfm convert`."""
    warnings: list[str]
    """Which samples are not believed."""

    @property
    def rows_period_s(self) -> float:
        """The period of the rows, which --period-us may play faster or slower."""
        return float(self.described["period_s"] or self.period_us / 1e6)

    def with_history(self, history: int) -> "Task":
        return replace(self, history=history, warm_up=history if self.warm_up else 0)


def read_task(options: Options) -> Task:
    if len(options.safe) != len(options.actions):
        raise TrainingError("give --safe a value for each of --actions: what to send when there is no answer")
    horizon = options.horizon or USUAL_HORIZON
    logs, described, plain = _read(options, horizon)
    actions = [name.removesuffix(ACTION_LEAD) for name in logs.names[plain : plain + len(options.actions)]]
    forecast = logs.names[:plain] + actions
    if not 1 <= len(forecast) <= MAX_FORECAST_CHANNELS:
        raise TrainingError(
            f"{len(forecast)} channels would be forecast; name 1 to {MAX_FORECAST_CHANNELS} with --channels"
        )
    history = options.history or _usual_history(logs, options, horizon)
    _require_windows(options, history, horizon, len(logs.names), len(forecast))
    limits = Limits.of(options, logs.names)
    logs, outside = limits.believed(logs)
    _require_samples(logs, options.log)
    warm_up = history if 2 * logs.ticks_beyond(history + horizon) >= logs.ticks_beyond(horizon) else 0
    train, validation, test = logs.split()
    # A command is no reading, and limits say themselves what is believed.
    is_checked = ~limits.is_given & ~np.isin(logs.names, [name + ACTION_LEAD for name in actions])
    train, glitches = without_glitches(train, is_checked, options.log)
    parts, warnings = (train, validation, test), outside + glitches
    if min(part.ticks_beyond(warm_up + horizon) for part in parts) < LEAST_SCORED_TICKS:
        raise TrainingError(
            f"{len(logs)} ticks in {len(logs.ends)} episode(s) are too few to train, validate and test on, "
            f"with a history of {history} and a horizon of {horizon}; give more, or lower those"
        )
    period_us = options.period_us or _period_us(described["period_s"])
    inputs = range(len(forecast), len(forecast) + len(options.inputs))
    is_free = warm_up and not (options.history or actions)
    others = _other_histories(parts, options, history, horizon) if is_free else []
    return Task(
        *parts,
        forecast,
        actions,
        inputs,
        limits,
        history,
        others,
        horizon,
        warm_up,
        period_us,
        described,
        warnings,
    )


def _read(options: Options, horizon: int) -> tuple[Logs, dict[str, Any], int]:
    """With the number of channels that have no other role."""
    beside = [name + ACTION_LEAD for name in options.actions] + options.inputs + options.known
    beside += [f"{name}@+{horizon}" for name in options.known]
    # The actions' own columns are asked for so that they are not taken for channels, and then dropped.
    also = beside + options.actions
    logs, described = read_logs(options.data, {"channels": options.channels, "also": also, **options.reading})
    kept = logs.only(list(range(len(logs.names) - len(options.actions))))
    return kept, described, len(logs.names) - len(also)


def _usual_history(logs: Logs, options: Options, horizon: int) -> int:
    most = min(USUAL_WINDOW_VALUES // len(logs.names), int(logs.lengths.max()) // 2)
    return max(min(HISTORY_HORIZONS * horizon, most), _least_history(options, horizon))


def _least_history(options: Options, horizon: int) -> int:
    return horizon + 1 if options.known else 2


def _other_histories(parts: tuple[Logs, ...], options: Options, usual: int, horizon: int) -> list[int]:
    longer = min(usual * HISTORY_FACTOR, USUAL_WINDOW_VALUES // len(parts[0].names))
    shorter = max(usual // HISTORY_FACTOR, _least_history(options, horizon))
    has_room = all(
        part.ticks_beyond(longer + horizon) >= KEPT_SHARE * part.ticks_beyond(usual + horizon)
        for part in parts
    )
    return [longer] * (has_room and longer >= 2 * usual) + [shorter] * (2 * shorter <= usual)


def _require_windows(options: Options, history: int, horizon: int, observed: int, forecast: int) -> None:
    for name, ticks, channels in [("history", history, observed), ("horizon", horizon, forecast)]:
        if ticks * channels > MAX_WINDOW_VALUES:
            raise TrainingError(
                f"a {name} of {ticks} ticks of {channels} channel(s) is past the limit of "
                f"{MAX_WINDOW_VALUES} values; lower --{name}, or use --resample or fewer --channels"
            )
    if options.known and history <= horizon:
        raise TrainingError(
            "with --known, --history must be above --horizon, to hold all that is known ahead"
        )


def _require_samples(logs: Logs, log: bool) -> None:
    given = np.isfinite(logs.values)
    if 2 * given.all(axis=1).sum() < len(logs):
        rarest = int(given.sum(axis=0).argmin())
        raise TrainingError(
            f"most ticks lack a sample: `{logs.names[rarest]}` has {given[:, rarest].sum()} in {len(logs)}; "
            "leave it out with --channels, or --resample to its period"
        )
    for name, column in zip(logs.names, logs.values.T, strict=True):
        if log and (column <= 0).any():
            raise TrainingError(f"--log needs values above 0, and `{name}` goes down to {np.nanmin(column)}")


def _period_us(period_s: float | None) -> int:
    if period_s is None:
        raise TrainingError("no time column was found; name one with --time-column, or give --period-us")
    if not 1 <= period_s * 1e6 <= MAX_PERIOD_US:
        raise TrainingError(
            f"the rows are {period_s:g} s apart, and a loop's period is from 1 µs to 71 minutes; "
            "give one with --period-us, or use --resample"
        )
    return round(period_s * 1e6)
