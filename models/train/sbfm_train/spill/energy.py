"""The energy-score stage: trains the deployed update on particles that it carried itself."""

import torch
from torch import Tensor, nn

from ..energy import pairwise_score
from ..sampler import integrate, renoise
from .episodes import Episodes, Moments
from .flow_matching import Network, draw_prior, field
from .recipe import Recipe

TICKS_PER_VISIT = 2
NEAR_STEPS = 8
NEAR_WEIGHT = 6.0
"""Extra weight on the first steps, which are the ones acted on and would drown in a long horizon."""
PHYSICAL_WEIGHT = 2.0
SANE_LIMIT = 10.0
MID_EPISODE_SHARE = 0.3
"""Restarts at a random tick, as after a reset; the others start before the first observation."""


def energy_loss(particles: Tensor, truth: Tensor) -> Tensor:
    """Energy scores per step, over the whole path, and on first differences, so that paths look real too."""
    steps = torch.arange(truth.shape[-1], device=truth.device)
    weight = 1 + NEAR_WEIGHT * torch.exp(-steps / NEAR_STEPS)

    def distance(gap: Tensor) -> Tensor:
        whole_path = torch.linalg.vector_norm(gap, dim=-1).mean() / gap.shape[-1] ** 0.5
        total: Tensor = (gap.abs() * weight).mean() + whole_path + gap.diff(dim=-1).abs().mean()
        return total

    return pairwise_score(particles, truth, distance)


class Pool(nn.Module):
    """Episodes in progress, each with its particles. A module, so that checkpoints hold it."""

    episode: Tensor
    tick: Tensor
    particles: Tensor
    alive: Tensor

    def __init__(self, data: Episodes, recipe: Recipe) -> None:
        super().__init__()
        self._data, self._recipe = data, recipe
        size = recipe.pool_episodes
        self.register_buffer("episode", torch.zeros(size, dtype=torch.long))
        self.register_buffer("tick", torch.zeros(size, dtype=torch.long))
        self.register_buffer("particles", torch.zeros(size, recipe.pool_particles, recipe.horizon))
        self.register_buffer("alive", torch.zeros(size, dtype=torch.bool))
        self.to(data.device)

    def loss(self, update: Network, prior: Network) -> Tensor:
        """Advances a random batch through the deployed update, and scores every tick of it."""
        data, recipe = self._data, self._recipe
        # The prior is slow, so ended episodes wait to restart together.
        if (~self.alive).sum() >= recipe.energy.batch:
            self._restart(prior)
        rows = torch.multinomial(self.alive.float(), recipe.energy.batch)
        at, x = Moments(self.episode[rows], self.tick[rows]), self.particles[rows]
        losses = []
        for _ in range(TICKS_PER_VISIT):
            at = at.later(1)
            x = self.advance(update, at, x)
            # Users' scores are in physical units, where errors at the peaks count for more.
            physical = pairwise_score(
                data.physical(x), data.physical(data.future(at)), lambda gap: gap.abs().mean()
            )
            losses.append(energy_loss(x, data.future(at)) + PHYSICAL_WEIGHT * physical)
        self._store(rows, at, x.detach())
        return torch.stack(losses).mean()

    def advance(self, update: Network, at: Moments, x: Tensor) -> Tensor:
        level = self._recipe.renoise
        return integrate(
            field(update, self._data, at), renoise(x, torch.randn_like(x), level), level, steps=1
        )

    def _restart(self, prior: Network) -> None:
        rows = (~self.alive).nonzero().squeeze(1)
        at = self._data.draw(len(rows))
        # The first fill is spread over all ticks, or the whole pool would age in step.
        if self.alive.any():
            at.tick[torch.rand_like(at.tick, dtype=torch.float) > MID_EPISODE_SHARE] = 0
        self._store(rows, at, draw_prior(prior, self._data, at, self._recipe.pool_particles, self._recipe))

    def _store(self, rows: Tensor, at: Moments, particles: Tensor) -> None:
        self.episode[rows], self.tick[rows], self.particles[rows] = at.episode, at.tick, particles
        sane = particles.abs().amax(dim=(1, 2)) < SANE_LIMIT
        self.alive[rows] = sane & (at.tick + TICKS_PER_VISIT <= self._data.last_tick)
