"""The velocity network for paths of one channel."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import gated_blocks, zeroed
from .recipe import Recipe

TIME_WIDTH = 32
AGE_WIDTH = 16
AGE_SCALES_TICKS = (1.0, 4.0, 12.0, 32.0, 80.0, 200.0)
CLIPPED_TAPS = 3
USUAL_SIZES = (0.2, 0.8)
"""Of the changes from tick to tick and of the samples, in deviations. A context starts with these."""
USUAL_SIZE_TICKS = 4


def steepness(tau: Tensor) -> Tensor:
    """[B] to [B, 1]. Velocities grow like 1/τ near the data; the layers then learn numbers near 1."""
    return 1 / (tau.unsqueeze(1) + 0.15)


class ContextEncoder(nn.Module):
    """Reads the context once for all particles, and predicts their mean path."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        width = recipe.context_width
        # A clipped, filtered copy of the context lets a linear layer see through an actuator's limits.
        self.clipped = nn.Conv1d(1, 1, CLIPPED_TAPS)
        with torch.no_grad():
            self.clipped.weight.copy_(torch.eye(CLIPPED_TAPS)[-1])
        self.read = nn.Linear(recipe.history, width)
        self.read_clipped = nn.Linear(recipe.history - CLIPPED_TAPS + 1, width, bias=False)
        self.age_gain = zeroed(nn.Linear(AGE_WIDTH, width))
        self.age_shift = nn.Linear(AGE_WIDTH, 2 * width, bias=False)
        self.widen = nn.Linear(width, 2 * width)
        self.narrow = zeroed(nn.Linear(2 * width, width))
        self.blocks = gated_blocks(width, 2 * width // 3, recipe.context_blocks)
        self.path = zeroed(nn.Linear(width, recipe.horizon))

    def forward(self, context: Tensor, age: Tensor) -> tuple[Tensor, Tensor]:
        """[B, C] and [B, AGE_WIDTH] to features [B, width] and the mean path [B, 1, H]."""
        clipped = self.clipped(context.unsqueeze(1)).squeeze(1).clamp(-1.0, 1.0)
        features = (self.read(context) + self.read_clipped(clipped)) * (1 + self.age_gain(age))
        features = self.blocks(features + self.narrow(F.relu(self.widen(features) + self.age_shift(age))))
        return features, self.path(features).unsqueeze(1)


class PathFlow(nn.Module):
    """v(x, τ, context, tick), an estimate of E[source − data | x(τ)].

    Each particle's distance from the mean path, x − (1 − τ)·mean, goes through a short filter, which
    shapes its texture, and a narrow trunk, which shapes its slow part. Both start with a linear map. It
    is applied to x and to the mean apart, so that the runtime can do the particles' share before the
    observation arrives.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        width = recipe.particle_width
        self.age_rates = nn.Buffer(-1 / torch.tensor([AGE_SCALES_TICKS]))
        self.age = nn.Sequential(nn.Linear(len(AGE_SCALES_TICKS), AGE_WIDTH), nn.ReLU())
        self.time = nn.Sequential(
            nn.Linear(2, TIME_WIDTH), nn.Tanh(), nn.Linear(TIME_WIDTH, TIME_WIDTH), nn.Tanh()
        )
        self.encoder = ContextEncoder(recipe)
        self.taps = zeroed(nn.Linear(TIME_WIDTH, recipe.taps))
        self.step_gain = zeroed(nn.Linear(TIME_WIDTH, recipe.horizon))
        self.project = nn.Linear(recipe.horizon, width, bias=False)
        self.gain = zeroed(nn.Linear(TIME_WIDTH, width))
        self.age_gain = zeroed(nn.Linear(AGE_WIDTH, width))
        self.time_shift = nn.Linear(TIME_WIDTH, width)
        self.context_shift = nn.Linear(recipe.context_width, width, bias=False)
        self.bend = nn.Linear(width, width, bias=False)
        self.unbend = zeroed(nn.Linear(width, width, bias=False))
        self.lift = nn.Linear(width, recipe.horizon, bias=False)
        with torch.no_grad():
            self.lift.weight.copy_(self.project.weight.copy_(_cosines(width, recipe.horizon)).T)

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        """x [B, P, H], τ [B], context [B, C] and observations so far [B] to velocity [B, P, H]."""
        return self.velocity(x, tau, self.embed_time(tau), context, tick)

    def embed_time(self, tau: Tensor) -> Tensor:
        """[B] to [B, TIME_WIDTH]."""
        time: Tensor = self.time(torch.cat([4 * tau.unsqueeze(1) - 2, steepness(tau) / 2 - 1], dim=1))
        return time

    def read(self, context: Tensor, tick: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The episode's age [B, AGE_WIDTH], the context's features [B, width] and the mean path [B, 1, H]."""
        age = self.age(torch.exp(tick.unsqueeze(1) * self.age_rates))
        return age, *self.encoder(context, age)

    def velocity(self, x: Tensor, tau: Tensor, time: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        return self.towards(x, tau, time, *self.read(context, tick))

    def towards(
        self, x: Tensor, tau: Tensor, time: Tensor, age: Tensor, features: Tensor, mean: Tensor
    ) -> Tensor:
        """The velocity, given what was read of the context."""
        data_share = 1 - tau.unsqueeze(1)

        taps = (self.taps(time) * steepness(tau)).unsqueeze(1)
        step_gain = (1 + self.step_gain(time)).unsqueeze(1)

        hidden = self.project(x) - (data_share * self._projected_mean(features)).unsqueeze(1)
        slow = self.trunk(hidden, self.gain(time) * steepness(tau), time, age, features)

        shared = step_gain * _filter(data_share.unsqueeze(1) * mean, taps) + mean
        velocity: Tensor = step_gain * _filter(x, taps) + slow - shared
        return velocity

    def trunk(self, hidden: Tensor, gain: Tensor, time: Tensor, age: Tensor, features: Tensor) -> Tensor:
        """The projected particles [B, P, width] to the slow part of their velocity [B, P, H]."""
        gain = (gain + self.age_gain(age)).unsqueeze(1)
        shift = (self.time_shift(time) + self.context_shift(features)).unsqueeze(1)
        slow: Tensor = self.lift(hidden * gain + self.unbend(F.relu(self.bend(hidden) + shift)))
        return slow

    def _projected_mean(self, features: Tensor) -> Tensor:
        """project(mean), with the two linear maps multiplied first: deployed, they fold into a small one."""
        path, project = self.encoder.path, self.project.weight
        return F.linear(features, project @ path.weight, project @ path.bias)


class FamilyFlow(PathFlow):
    """A flow for machines that differ in how lively they are. The context also sets the particles' spread."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.usual_sizes = nn.Buffer(torch.tensor([USUAL_SIZES]))
        self.liveliness = nn.Sequential(
            nn.Linear(len(USUAL_SIZES) + AGE_WIDTH, AGE_WIDTH),
            nn.ReLU(),
            zeroed(nn.Linear(AGE_WIDTH, AGE_WIDTH)),
        )
        self.spread_by_age, self.spread_by_context = (
            zeroed(nn.Linear(width, 1)) for width in (AGE_WIDTH, recipe.context_width)
        )
        self.spread_by_time = zeroed(nn.Linear(TIME_WIDTH, 1))

    def read(self, context: Tensor, tick: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        age = self.age(torch.exp(tick.unsqueeze(1) * self.age_rates))
        sums = [it.abs().sum(dim=1, keepdim=True) for it in (context[:, 1:] - context[:, :-1], context)]
        ticks = tick.clamp(max=context.shape[1]).unsqueeze(1) + USUAL_SIZE_TICKS
        sizes = (torch.cat(sums, dim=1) / self.usual_sizes + USUAL_SIZE_TICKS) / ticks
        age = age + self.liveliness(torch.cat([4 * (sizes - 1) / (sizes + 1), age], dim=1))
        return age, *self.encoder(context, age)

    def towards(
        self, x: Tensor, tau: Tensor, time: Tensor, age: Tensor, features: Tensor, mean: Tensor
    ) -> Tensor:
        """Moves the estimate of the data, x − τ·v, further from the mean by the share τ·widening."""
        widening = (self.spread_by_age(age) + self.spread_by_context(features) / 4).tanh()
        widening = (widening * (1 + self.spread_by_time(time))).unsqueeze(1)
        velocity = super().towards(x, tau, time, age, features, mean)
        widened: Tensor = velocity * (1 + widening * tau.view(-1, 1, 1)) - widening * x + widening * mean
        return widened


def _filter(paths: Tensor, taps: Tensor) -> Tensor:
    """Filters paths [B, P, H] along H, each of the B groups with its own taps [B, 1, K]."""
    groups, _, length = taps.shape
    return F.conv1d(paths.transpose(0, 1), taps, padding=length // 2, groups=groups).transpose(0, 1)


def _cosines(count: int, length: int) -> Tensor:
    """The `count` slowest orthonormal cosines, [count, length]."""
    phase = torch.outer(torch.arange(count), torch.arange(length) + 0.5) * torch.pi / length
    return F.normalize(phase.cos(), dim=1)
