"""Trains the shaper by the energy score, on particles that are carried as the runtime carries them."""

import torch
from torch import Tensor

from ..energy import pairwise_score, path_distance
from ..optimise import Schedule, adam
from ..pool import Pool
from ..sampler import renoise
from .descent import optimise_best
from .encoder import DEVIATIONS
from .network import FittedFlow
from .series import Moments, Series
from .shaper import LEVELS

SHAPER = Schedule(steps=1200, batch=128, learning_rate=2e-3)
VALIDATION_CASES = 1024
VALIDATION_TICKS = 3
POOL_EPISODES = 1024
POOL_PARTICLES = 4
MEAN_LIFE_TICKS = 30


def train_shaper(network: FittedFlow, data: Series, held: Series, effort: float) -> None:
    network.encoder.requires_grad_(False).eval()
    pool, held_at = _FitPool(data), held.settled(VALIDATION_CASES)
    optimise_best(
        network.shaper,
        lambda: pool.loss(network),
        lambda: _rollout_loss(network, held, held_at),
        SHAPER.scaled(effort),
        adam,
        "particles",
    )


def _advance(
    network: FittedFlow, data: Series, at: Moments, x: Tensor, level: Tensor
) -> tuple[Tensor, Tensor]:
    """The deployed update of particles [B, P, H·D] to the moments `at`, and its energy score."""
    paths = torch.unflatten(x, 2, (data.horizon, data.channels)).transpose(2, 3)
    source = renoise(paths, torch.randn_like(paths), level.view(-1, 1, 1, 1)).transpose(2, 3).flatten(2)
    last, new = network.beliefs(data.context(at), at.tick)
    truth, known = (it.unsqueeze(1) for it in data.future(at))
    scores = network.land(source, level, last, new)

    def distance(gap: Tensor) -> Tensor:
        return path_distance(torch.unflatten(gap * known, 2, (data.horizon, data.channels)))

    # A map that depends on the context alone leaves the energy score proper.
    loss = pairwise_score(scores, new.scores(truth).clamp(-DEVIATIONS, DEVIATIONS), distance)
    return new.values(scores.detach()), loss


def _levels(count: int, device: torch.device) -> Tensor:
    return torch.tensor(LEVELS, device=device)[torch.arange(count, device=device) % len(LEVELS)]


def _rollout_loss(network: FittedFlow, data: Series, at: Moments) -> Tensor:
    levels = _levels(len(at.row), data.device)
    x = levels.new_zeros(len(levels), POOL_PARTICLES, data.horizon * data.channels)
    losses = []
    for tick in range(min(VALIDATION_TICKS, data.horizon)):
        x, loss = _advance(network, data, at, x, levels if tick else torch.ones_like(levels))
        at = at.next()
        losses.append(loss)
    return torch.stack(losses).mean()


class _FitPool(Pool):
    """A slot's place is its next moment, and each slot has a re-noise level of its own.

    The network is its own prior, at level 1. So an episode that is over restarts within a training step,
    and any slot may be chosen.
    """

    def __init__(self, data: Series) -> None:
        super().__init__((POOL_EPISODES, POOL_PARTICLES, data.horizon * data.channels), data.device, [2])
        self._data, self._levels = data, _levels(POOL_EPISODES, data.device)
        self.place.copy_(torch.stack(data.draw(POOL_EPISODES), dim=1))

    def loss(self, network: FittedFlow) -> Tensor:
        data, slots = self._data, torch.randperm(POOL_EPISODES, device=self._data.device)[: SHAPER.batch]
        at = Moments(*self.place[slots].T.contiguous())
        levels = torch.where(self.is_over[slots], 1.0, self._levels[slots])
        x, loss = _advance(network, data, at, self.particles[slots], levels)
        ends = ~data.usable[at.row + 1] | (torch.rand_like(levels) < 1 / MEAN_LIFE_TICKS)
        fresh, following = (torch.stack(it, dim=1) for it in (data.draw(len(slots)), at.next()))
        self.store(slots, torch.where(ends[:, None], fresh, following), x, goes_on=~ends)
        return loss
