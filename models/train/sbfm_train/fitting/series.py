"""One part of the logs, normalised, and cut into the contexts and futures that the runtime would see."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..pool import draw_from
from .logs import Logs
from .norms import Norms
from .task import Task
from .ties import blurred

LEAST_CLEAN_SHARE = 0.1
"""Windows with a missing sample are left out, unless less than this would remain."""
MANY_EPISODES = 20
EXTRA_START_SHARE = 0.05
"""With fewer episodes than that, some are begun at random ticks, as a live loop's will be."""


class Moments(NamedTuple):
    """The rows of the newest sample and of its episode's first. Both are [B]."""

    row: Tensor
    start: Tensor

    @property
    def tick(self) -> Tensor:
        """The observations so far."""
        return (self.row - self.start + 1).float()

    def next(self) -> "Moments":
        return Moments(self.row + 1, self.start)


class Series:
    def __init__(self, logs: Logs, norms: Norms, task: Task, device: torch.device) -> None:
        values = torch.from_numpy(norms.apply(logs.values)).to(device)
        self.device, self.horizon, self.channels = device, task.horizon, len(task.forecast)
        self.history, self.observed, self.warm_up = task.history, len(logs.names), task.warm_up
        self.is_action = torch.zeros(self.observed)
        self.is_action[self.channels - len(task.actions) : self.channels] = 1
        self.has_many_episodes = len(logs.ends) >= MANY_EPISODES
        self.usual_episode_ticks = float(np.median(logs.lengths))
        self._bounds = torch.from_numpy(np.append(0, logs.ends)).to(device)
        self._given = values.isfinite()

        rows = torch.arange(len(values), device=device)
        start, end = self._episode(rows)
        whole = self._given.all(dim=1)
        first_whole = torch.where(whole, rows, len(rows)).flip(0).cummin(0).values.flip(0)[start]
        self._values = _filled(values, self._given, rows, first_whole)
        truths = blurred(values[:, : self.channels], self.is_action[: self.channels] == 0)
        self._truths = truths.where(self._given[:, : self.channels], self._values[:, : self.channels])
        last_lack = torch.where(whole | (rows < first_whole), -len(rows), rows).cummax(0).values
        usable = (rows >= first_whole) & (rows + 1 < end)
        clean = usable & ((last_lack < start) | (last_lack <= rows - task.history))
        self.usable = clean if clean.sum() >= LEAST_CLEAN_SHARE * usable.sum() else usable
        self._rows = rows[self.usable]

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, count: int) -> Moments:
        """For training, from the starts of episodes too."""
        at = self.at(draw_from(self._rows, count))
        if self.has_many_episodes:
            return at
        later = torch.maximum(at.start, at.row - torch.randint_like(at.row, self.history))
        begins = torch.rand(count, device=self.device) < EXTRA_START_SHARE
        return Moments(at.row, torch.where(begins, later, at.start))

    def settled(self, most: int) -> Moments:
        """In order of time: moments that would be scored, with their futures whole where there are enough."""
        start, end = self._episode(self._rows)
        rows = self._rows[(self._rows - start >= self.warm_up) & (self._rows + self.horizon < end)]
        lacks = (~self._given[:, : self.channels].all(dim=1)).cumsum(0)
        whole = rows[lacks[rows + self.horizon] == lacks[rows]]
        rows = whole if len(whole) >= LEAST_CLEAN_SHARE * len(rows) else rows
        # At random, since a stride could match a ripple.
        return self.at(rows[torch.randperm(len(rows), device=self.device)[:most]].sort().values)

    def at(self, rows: Tensor) -> Moments:
        return Moments(rows, self._episode(rows)[0])

    def context(self, at: Moments) -> Tensor:
        """[B, C, O], oldest first. The episode's first sample stands for the ticks before it."""
        rows = at.row.unsqueeze(1) + torch.arange(1 - self.history, 1, device=self.device)
        return self._values[torch.maximum(rows, at.start.unsqueeze(1))]

    def future(self, at: Moments) -> tuple[Tensor, Tensor]:
        """[B, H·D] from the tick after the newest sample; and the same of 1 where that is known, else 0."""
        rows = at.row.unsqueeze(1) + torch.arange(1, self.horizon + 1, device=self.device)
        inside = rows < self._episode(at.start)[1].unsqueeze(1)
        rows = torch.where(inside, rows, at.row.unsqueeze(1))
        known = self._given[:, : self.channels][rows] & inside.unsqueeze(2)
        return self._truths[rows].flatten(1), known.flatten(1).float()

    def _episode(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        after = torch.searchsorted(self._bounds, rows, right=True)
        return self._bounds[after - 1], self._bounds[after]


def _filled(values: Tensor, given: Tensor, rows: Tensor, first_whole: Tensor) -> Tensor:
    """A missing sample is the last one. As in the runtime, the first whole one replaces all before it."""
    source = torch.maximum(rows, first_whole).clamp(max=len(rows) - 1)
    last_given = (torch.where(column, rows, 0).cummax(0).values for column in given.T)
    columns = [column[last[source]] for column, last in zip(values.T, last_given, strict=True)]
    return torch.stack(columns, dim=1).nan_to_num()
