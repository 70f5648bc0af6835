"""The fitted network: one step from any re-noise level to the new particles. At level 1 it is the prior.

Paths are flat, [H·D]. Untrained, it samples the linear model.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import gated_blocks, zeroed
from .linear import LinearModel
from .series import Series

LEVELS = (0.2, 0.4, 0.6, 0.8, 1.0)
LEVEL_STEP = 0.2
AGE_SHARES = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0)
DEVIATIONS = 6.0
"""What the layers read is held within this, so that neither a wild sample nor the recursion can run away."""
LOG_SPREADS = (-5.0, 9.0)
AGE_GAIN = 10.0
"""The spread at an episode's start may be a thousand times the usual, which must not take long to learn."""
BLOCKS = 2
ACTION_DITHER = 0.3
"""Deviations. Logged actions follow the samples exactly and the model's own will not, so layers that learnt
to lean on that would feed each small error back, until the loop ran away."""


@dataclass(frozen=True)
class Belief:
    features: Tensor
    mean: Tensor
    spread: Tensor


class Encoder(nn.Module):
    """Reads a window once for all particles: the linear forecast, a correction, and the errors' size."""

    def __init__(self, linear: LinearModel, series: Series, width: int) -> None:
        super().__init__()
        self.forecast, self.surprises = _fixed(linear.forecast), _fixed(linear.surprises)
        self.usual_spread = nn.Buffer(linear.covariance.diagonal().sqrt().float())
        # Only many episodes can show what depends on the time since their start.
        oldest = max(series.history, series.usual_episode_ticks if series.has_many_episodes else 0)
        self.age_rates = nn.Buffer(1 / (oldest * torch.tensor(AGE_SHARES)))
        self.is_action = nn.Buffer(series.is_action.repeat(series.history - 1))
        path, surprises = self.forecast.out_features, self.surprises.out_features
        self.read = zeroed(nn.Linear(self.forecast.in_features, width))
        self.read_newest = nn.Linear(series.observed, width, bias=False)
        self.read_surprises = zeroed(nn.Linear(2 * surprises, width, bias=False))
        self.read_age = nn.Linear(len(AGE_SHARES), width, bias=False)
        self.blocks = gated_blocks(width, width, BLOCKS)
        self.correction, self.log_spread = zeroed(nn.Linear(width, path)), zeroed(nn.Linear(width, path))
        self.youth = zeroed(nn.Linear(len(AGE_SHARES), 1, bias=False))

    def forward(self, window: Tensor, tick: Tensor) -> Belief:
        """Of windows […, (C − 1)·O], and the observations so far […]."""
        age = F.relu(1 - (tick.unsqueeze(-1) - 1) * self.age_rates)
        held, surprises = (it.clamp(-DEVIATIONS, DEVIATIONS) for it in (window, self.surprises(window)))
        if self.training:
            held = held + ACTION_DITHER * self.is_action * torch.randn_like(held)
        surprises = torch.cat([surprises, surprises.abs() - 0.8], dim=-1)
        # Adam moves every weight alike, so a layer with many inputs is slowed to the pace of one with few.
        features = self.read(held) * held.shape[-1] ** -0.5 + self.read_age(age)
        features = features + self.read_surprises(surprises) * surprises.shape[-1] ** -0.5
        features = self.blocks(features + self.read_newest(held[..., -self.read_newest.in_features :]))
        log_spread = (self.log_spread(features) + AGE_GAIN * self.youth(age)).clamp(*LOG_SPREADS)
        mean = self.forecast(window) + self.usual_spread * self.correction(features)
        return Belief(features, mean, self.usual_spread * log_spread.exp())


class Shaper(nn.Module):
    """From a re-noised particle's distance from the last mean to its distance from the new one, each in
    its own deviations. The errors' main directions get a gain each, and a small network bends them."""

    def __init__(self, linear: LinearModel, channels: int, width: int) -> None:
        super().__init__()
        path, hidden = len(linear.covariance), max(width // 2, 1)
        axes, step_gains, gains = _gaussian_gains(linear.covariance, channels, min(hidden, path))
        self.levels = nn.Buffer(torch.tensor(LEVELS))
        self.project, self.lift = _starting_as(axes), _starting_as(axes.T)
        self.step_gain, self.gain = _starting_as(step_gains), _starting_as(gains)
        self.bend = nn.Linear(axes.shape[1], hidden)
        self.level_shift = zeroed(nn.Linear(len(LEVELS), hidden, bias=False))
        self.context_shift = zeroed(nn.Linear(width, hidden, bias=False))
        self.unbend = zeroed(nn.Linear(hidden, axes.shape[1]))
        self.skew = zeroed(nn.Linear(width, path))

    def forward(self, distance: Tensor, tau: Tensor, features: Tensor) -> Tensor:
        """Of distances [B, P, H·D], τ [B, 1, 1] and features [B, 1, width]."""
        level = F.relu(1 - (tau - self.levels).abs() / LEVEL_STEP)
        main = self.project(distance)
        bent = self.unbend(F.relu(self.bend(main) + (self.level_shift(level) + self.context_shift(features))))
        even = distance * self.step_gain(level) + self.lift(main * self.gain(level) + bent)
        shaped: Tensor = even + self.skew(features).tanh() * (even.abs() - 0.8)
        return shaped


class FittedFlow(nn.Module):
    def __init__(self, linear: LinearModel, series: Series, width: int) -> None:
        super().__init__()
        self.channels = series.channels
        self.encoder = Encoder(linear, series, width)
        self.shaper = Shaper(linear, series.channels, width)
        self.to(series.device)

    def beliefs(self, context: Tensor, tick: Tensor) -> Belief:
        """The last tick's and this one's, each [B, 2, …], from the context [B, C, O] and its tick [B]."""
        windows = torch.stack([context[:, :-1].flatten(1), context[:, 1:].flatten(1)], dim=1)
        belief: Belief = self.encoder(windows, torch.stack([tick - 1, tick], dim=1))
        return belief

    def land(self, x: Tensor, tau: Tensor, beliefs: Belief) -> Tensor:
        """The new particles, from re-noised ones [B, P, H·D] at τ [B].

        What the last belief explains is taken out of x first. Otherwise the newest sample's surprise, which
        all particles share, would pass for their spread.
        """
        tau = tau.view(-1, 1, 1)
        carried = (beliefs.mean[:, :1], beliefs.spread[:, :1])
        centre, spread = ((1 - tau) * _shifted(it, self.channels) for it in carried)
        distance = ((x - centre) * torch.rsqrt(spread * spread + tau * tau)).clamp(-DEVIATIONS, DEVIATIONS)
        shaped: Tensor = self.shaper(distance, tau, beliefs.features[:, 1:])
        return beliefs.mean[:, 1:] + beliefs.spread[:, 1:] * shaped

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        """As a bundle has it: x [N, H, D], τ [1], context [1, C, O] and tick [1] to a velocity like x."""
        flat = x.flatten(1).unsqueeze(0)
        return ((flat - self.land(flat, tau, self.beliefs(context, tick))) * tau.reciprocal()).view_as(x)


def _shifted(paths: Tensor, channels: int) -> Tensor:
    return torch.cat([paths[..., channels:], paths[..., -channels:]], dim=-1)


def _gaussian_gains(covariance: Tensor, channels: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The errors' main directions, and for each level the gains that give re-noised errors their power."""
    power, axes = torch.linalg.eigh(_correlation(covariance))
    power, axes, size = power[-count:].clamp(min=0), axes[:, -count:], len(covariance)
    carried = _shifted(_shifted(covariance, channels).T, channels)
    step_gains, gains = [], []
    for level in LEVELS:
        source = (1 - level) ** 2 * carried + level**2 * torch.eye(size, device=carried.device)
        source_power = (axes * (_correlation(source) @ axes)).sum(dim=0)
        rest = ((size - power.sum()).clamp(min=0) / (size - source_power.sum()).clamp(min=1e-3)).sqrt()
        step_gains.append(rest.expand(size))
        gains.append((power / source_power).sqrt() - rest)
    return axes, torch.stack(step_gains), torch.stack(gains)


def _correlation(covariance: Tensor) -> Tensor:
    deviation = covariance.diagonal().sqrt()
    return covariance / deviation / deviation.unsqueeze(1)


def _starting_as(weights: Tensor) -> nn.Linear:
    layer = nn.Linear(weights.shape[0], weights.shape[1], bias=False)
    layer.weight = nn.Parameter(weights.T.float().contiguous())
    return layer


def _fixed(weights: Tensor) -> nn.Linear:
    """The first row is the bias."""
    layer = _starting_as(weights[1:])
    layer.bias = nn.Parameter(weights[0].float())
    return layer.requires_grad_(False)
