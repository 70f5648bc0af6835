"""The two training stages. Each ends with the weights that did best on the validation part."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ..energy import pairwise_score
from ..optimise import Schedule, optimise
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
    pool, held_at = _Pool(network, data), held.settled(VALIDATION_CASES // 4)
    _optimise_best(
        network.shaper,
        pool.loss,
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
        """Per value, over the whole path, and on first differences, so that single paths look real too."""
        gap = gap * weight
        whole_path: Tensor = torch.linalg.vector_norm(gap, dim=-1).mean() / gap.shape[-1] ** 0.5
        changes = (gap[..., data.channels :] - gap[..., : -data.channels]).abs().sum() / gap.numel()
        return gap.abs().mean() + whole_path + changes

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


class _Pool:
    """Episodes in progress, each with a re-noise level and the particles that it has carried so far."""

    def __init__(self, network: FittedFlow, data: Series) -> None:
        self._network, self._data = network, data
        self._next, self._levels = data.draw(POOL_EPISODES), _levels(POOL_EPISODES, data.device)
        self._particles = self._levels.new_zeros(POOL_EPISODES, POOL_PARTICLES, data.horizon * data.channels)
        self._is_new = torch.ones_like(self._levels, dtype=torch.bool)

    def loss(self) -> Tensor:
        data, chosen = self._data, torch.randperm(POOL_EPISODES, device=self._data.device)[: SHAPER.batch]
        at = Moments(self._next.row[chosen], self._next.start[chosen])
        levels = torch.where(self._is_new[chosen], 1.0, self._levels[chosen])
        x, loss = _advance(self._network, data, at, self._particles[chosen], levels)

        ends = ~data.usable[at.row + 1] | (torch.rand_like(levels) < 1 / MEAN_LIFE_TICKS)
        fresh = data.draw(len(chosen))
        self._next.row[chosen] = torch.where(ends, fresh.row, at.row + 1)
        self._next.start[chosen] = torch.where(ends, fresh.start, at.start)
        self._particles[chosen], self._is_new[chosen] = x.detach(), ends
        return loss
