"""The loss: the energy score of particles that are carried through episodes as the runtime carries them."""

from functools import partial

import torch
from torch import Tensor

from ..energy import pairwise_score
from ..runtime import TrainingError
from .episodes import Episodes
from .solver import Solver

PARTICLES = 2
BATCHES_IN_POOL = 16
UPDATES_A_STEP = 2
"""With more than one, the network also learns to leave particles that the next update can use."""
SANE_FACTOR = 10
"""Particles so many times larger than any truth have diverged."""


class Pool:
    def __init__(self, data: Episodes, prior: Solver, update: Solver, every: int, batch: int) -> None:
        self._data, self._prior, self._update, self._every, self._batch = data, prior, update, every, batch
        usable = (data.ticks_left >= every).nonzero().squeeze(1)
        if len(usable) == 0:
            raise TrainingError(f"no episode is longer than the {every} tick(s) from one update to the next")
        self._starts = usable[data.age[usable] < every]
        # Spread over all ticks, or the pool would age in step and never see the end of a long series.
        self._rows = _pick(usable, BATCHES_IN_POOL * batch)
        self._particles = self._draw(self._rows)
        self._is_over = torch.zeros_like(self._rows, dtype=torch.bool)

    def loss(self) -> Tensor:
        if self._is_over.sum() >= self._batch:
            self._rows[self._is_over] = _pick(self._starts, int(self._is_over.sum()))
            self._particles[self._is_over] = self._draw(self._rows[self._is_over])
            self._is_over.fill_(False)
        picked = torch.multinomial((~self._is_over).float(), self._batch)
        x, scores = self._particles[picked], list[Tensor]()
        while len(picked) > 0 and len(scores) < UPDATES_A_STEP:
            rows = self._rows[picked] + self._every
            x = self._update.solve(
                self._update.renoise(x, torch.randn_like(x), self._every), self._data.seen(rows)
            )
            truth = self._data.truth(rows)[:, None]
            distance = partial(_distance, known=truth.isfinite())
            scores.append(pairwise_score(x, truth.nan_to_num(), distance) * len(picked) / self._batch)
            is_sane = x.flatten(1).abs().amax(dim=1) < SANE_FACTOR * max(1, self._data.largest_truth)
            goes_on = is_sane & (self._data.ticks_left[rows] >= self._every)
            self._rows[picked], self._particles[picked], self._is_over[picked] = rows, x.detach(), ~goes_on
            picked, x = picked[goes_on], x[goes_on]
        return torch.stack(scores).mean()

    @torch.no_grad()
    def _draw(self, rows: Tensor) -> Tensor:
        def draw(rows: Tensor) -> Tensor:
            noise = torch.randn_like(self._data.truth(rows)[:, None].repeat_interleave(PARTICLES, dim=1))
            return self._prior.solve(noise, self._data.seen(rows))

        return torch.cat([draw(part) for part in torch.split(rows, self._batch)])


def _pick(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,), device=rows.device)]


def _distance(gap: Tensor, known: Tensor) -> Tensor:
    """Of [B, P, H, …]: by coordinate, over the whole path, and by step-to-step change, for smooth paths."""
    gap = gap * known
    changes = gap.diff(dim=2) * known[:, :, 1:] * known[:, :, :-1]
    whole_path = (gap.flatten(2).square().mean(dim=2) + 1e-8).sqrt().mean()
    return gap.abs().mean() + whole_path + changes.abs().sum() / gap.numel()
