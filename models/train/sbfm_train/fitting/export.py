"""Writes a fitted network as a bundle."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ..bundle import BundleWriter, Case
from ..unchanged import is_stepped, unchanged_limits
from .earlier import note_weights
from .network import FittedFlow
from .norms import Norms
from .series import Series
from .shaper import LEVELS
from .task import Task

CHECK_PARTICLES = 3
COLLAPSED_SHARE = 1e-5
"""Of the linear model's error. The network's own spread may go down to a thousandth of that error."""


class Export:
    """One file serves as the prior and as the update, at any of the levels."""

    def __init__(self, network: FittedFlow, series: Series, task: Task, norms: Norms, folder: Path) -> None:
        self.folder, self._writer = folder, BundleWriter(folder)
        self._files = self._writer.network("flow", network, _check_inputs(series))
        note_weights(folder / str(self._files["file"]), network)
        count = len(task.forecast)
        observed = _channels(task.train.names, task, norms)
        particle = _channels(task.forecast, task, norms) | {"horizon": task.horizon}
        # Particles may rightly coincide at a physical limit.
        if not task.limits.bind(count):
            particle["min_spread"] = _min_spread(network, norms, count)
        self.unchanged = _unchanged(task)
        self._tables = {
            "trained": _trained(task)
            | {"spread": _spreads(network, task, norms), "range": _ranges(task, norms)},
            "observation": observed | self.unchanged | {"history": task.history, "padding": "repeat"},
            "particle": particle | ({"actions": task.actions} if task.actions else {}),
            "prior": {**self._files, "steps": 1},
        }
        self.use_level(LEVELS[0])

    def use_level(self, renoise: float) -> None:
        self._writer.manifest({**self._tables, "update": {**self._files, "steps": 1, "renoise": renoise}})


def shortest(values: NDArray[np.float32]) -> list[float]:
    """The shortest decimals that read back as the same f32."""
    return [float(str(value)) for value in values.astype(np.float32)]


def _trained(task: Task) -> dict[str, object]:
    return {"period_s": task.rows_period_s} | ({"delay_ticks": 1} if task.actions else {})


def _unchanged(task: Task) -> dict[str, object]:
    """Over all three parts. Only measurements get a limit, since a command may rightly stand still."""
    parts = (task.train, task.validation, task.test)
    episodes = [episode for part in parts for episode in np.split(part.values, part.ends[:-1])]
    measured = [
        (at, name)
        for at, name in enumerate(task.train.names)
        if at < len(task.forecast) - len(task.actions)
        or (at in task.inputs and not is_stepped(task.train.values[:, at]))
    ]
    return unchanged_limits({name: [episode[:, at] for episode in episodes] for at, name in measured})


def _spreads(network: FittedFlow, task: Task, norms: Norms) -> dict[str, float]:
    """Of the linear model's forecast one tick ahead, for the channels that are no actions."""
    count = len(task.forecast)
    errors = network.encoder.usual_spread[:count].cpu().numpy() * norms.scale[:count]
    errors *= np.exp(norms.mean[:count]) if norms.log else 1
    named = zip(task.forecast[: count - len(task.actions)], errors, strict=False)
    return {name: float(f"{error:.2g}") for name, error in named if error > 0}


def _ranges(task: Task, norms: Norms) -> dict[str, list[float]]:
    return dict(zip(task.train.names, map(shortest, np.column_stack([norms.low, norms.high])), strict=True))


def _channels(names: list[str], task: Task, norms: Norms) -> dict[str, object]:
    """Of the first so many observed channels."""
    numbers = {"mean": norms.mean, "scale": norms.scale}
    if task.limits.bind(len(names)):
        numbers |= {"min": task.limits.low, "max": task.limits.high}
    table: dict[str, object] = {
        "channels": names,
        "units": task.train.units[: len(names)],
        "transform": "log" if norms.log else "none",
    }
    return table | {key: shortest(values[: len(names)]) for key, values in numbers.items()}


def _min_spread(network: FittedFlow, norms: Norms, count: int) -> float:
    """0 where the errors are near f32's resolution, since particles then rightly coincide."""
    errors = network.encoder.usual_spread.view(-1, count).mean(dim=0).cpu().numpy() * norms.scale[:count]
    size = np.maximum(abs(norms.transformed(norms.low)), abs(norms.transformed(norms.high)))[:count]
    errors = np.where(COLLAPSED_SHARE * errors > np.finfo(np.float32).eps * size / 100, errors, 0)
    return float(f"{COLLAPSED_SHARE * (errors * (norms.low[:count] if norms.log else 1)).mean():.2g}")


def _check_inputs(series: Series) -> list[Case]:
    at, cases = series.settled(len(LEVELS)), list[Case]()
    rows = zip(LEVELS, series.future(at)[0].cpu(), series.context(at).cpu(), at.tick.cpu(), strict=True)
    for tau, future, context, tick in rows:
        noise = torch.randn(CHECK_PARTICLES, series.horizon, series.channels)
        x = (1 - tau) * future.view_as(noise[0]) + tau * noise
        cases.append({"x": x, "tau": torch.tensor([tau]), "context": context[None], "tick": tick[None]})
    return cases
