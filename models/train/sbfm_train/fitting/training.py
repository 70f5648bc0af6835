"""The two training stages. Each ends with the weights that did best on the validation part."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ..energy import pairwise_score, path_distance
from ..optimise import Schedule, optimise
from ..pool import Pool
from ..sampler import renoise
from .network import LEVELS, FittedFlow
from .series import Moments, Series

ENCODER = Schedule(steps=6000, batch=256, learning_rate=3e-3)
SHAPER = Schedule(steps=1500, batch=128, learning_rate=2e-3)
MAX_PASSES = 60
"""Over the training part. More would only learn it by heart."""
LEAST_STEPS = 300
VALIDATIONS = 30
VALIDATION_CASES = 4096
FREEDOM = 6.0
"""Student's t with this many degrees is not thrown by a few wild errors."""
GAUSSIAN_SCALE = 0.87
"""Its best scale for Gaussian errors, in their deviations."""
POOL_EPISODES = 1024
POOL_PARTICLES = 4
MEAN_LIFE_TICKS = 30
VALIDATION_TICKS = 3


def train(network: FittedFlow, data: Series, held: Series, effort: float, work: Path) -> None:
    held_at = held.settled(VALIDATION_CASES)
    _optimise_best(
        network.encoder,
        lambda: _encoder_loss(network, data, data.draw(ENCODER.batch)),
        lambda: _encoder_loss(network, held, held_at),
        _sized(ENCODER, data).scaled(effort),
        work / "mean-and-spread.pt",
    )
    network.encoder.requires_grad_(False).eval()
    pool, held_at = _FitPool(data), held.settled(VALIDATION_CASES // 4)
    _optimise_best(
        network.shaper,
        lambda: pool.loss(network),
        lambda: _rollout_loss(network, held, held_at),
        _sized(SHAPER, data).scaled(effort),
        work / "particles.pt",
    )


def _sized(schedule: Schedule, data: Series) -> Schedule:
    """Little data gets fewer steps and smaller ones, and so stays nearer to the linear model."""
    share = min(1, max(LEAST_STEPS, MAX_PASSES * len(data) / schedule.batch) / schedule.steps)
    return replace(schedule.scaled(share), learning_rate=schedule.learning_rate * share**0.5)


def _optimise_best(
    trained: nn.Module,
    loss: Callable[[], Tensor],
    held_loss: Callable[[], Tensor],
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    least, best, steps = math.inf, trained.state_dict(), itertools.count()

    def validate() -> None:
        nonlocal least, best
        # The same noise each time, so that only the weights differ.
        with torch.no_grad(), torch.random.fork_rng():
            torch.manual_seed(0)
            if (found := held_loss().item()) < least:
                least, best = found, copy.deepcopy(trained.state_dict())

    def watched_loss() -> Tensor:
        if next(steps) % math.ceil(schedule.steps / VALIDATIONS) == 0:
            validate()
        return loss()

    optimise(trained, watched_loss, schedule, checkpoint)
    validate()
    trained.load_state_dict(best)


def _encoder_loss(network: FittedFlow, data: Series, at: Moments) -> Tensor:
    """The negative log-likelihood of each future value, without its constant."""
    belief, (truth, known) = network.encoder(data.context(at)[:, 1:].flatten(1), at.tick), data.future(at)
    errors = (truth - belief.mean) / (GAUSSIAN_SCALE * belief.spread)
    each: Tensor = belief.spread.log() + (FREEDOM + 1) / 2 * torch.log1p(errors.square() / FREEDOM)
    return (each * known).mean()


def _advance(
    network: FittedFlow, data: Series, at: Moments, x: Tensor, level: Tensor
) -> tuple[Tensor, Tensor]:
    """The deployed update of particles [B, P, H·D] to the moments `at`, and its energy score."""
    paths = torch.unflatten(x, 2, (data.horizon, data.channels)).transpose(2, 3)
    source = renoise(paths, torch.randn_like(paths), level.view(-1, 1, 1, 1)).transpose(2, 3).flatten(2)
    beliefs, (truth, known) = network.beliefs(data.context(at), at.tick), data.future(at)
    x = network.land(source, level, beliefs)
    # A weight that depends on the context alone leaves the score proper.
    weight = known.unsqueeze(1) / beliefs.spread[:, 1:]

    def distance(gap: Tensor) -> Tensor:
        return path_distance(torch.unflatten(gap * weight, 2, (data.horizon, data.channels)))

    return x, pairwise_score(x, truth.unsqueeze(1), distance)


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
