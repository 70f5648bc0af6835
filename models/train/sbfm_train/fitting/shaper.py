"""The part of the network that runs for each particle. It makes normal scores that hang together as paths."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import zeroed
from .linear import starting_as

LEVELS = (0.2, 0.4, 0.6, 0.8, 1.0)
LEVEL_STEP = 0.2


class Shaper(nn.Module):
    """From a re-noised particle's scores under the last belief to its scores under the new one.

    The errors' main directions get a gain each, and a small network bends them.
    """

    def __init__(self, covariance: Tensor, channels: int, width: int) -> None:
        super().__init__()
        path, hidden = len(covariance), max(width // 2, 1)
        axes, step_gains, gains = _gaussian_gains(covariance, channels, min(hidden, path))
        self.levels = nn.Buffer(torch.tensor(LEVELS))
        self.project, self.lift = starting_as(axes), starting_as(axes.T)
        self.step_gain, self.gain = starting_as(step_gains), starting_as(gains)
        self.bend = nn.Linear(axes.shape[1], hidden)
        self.level_shift = zeroed(nn.Linear(len(LEVELS), hidden, bias=False))
        self.context_shift = zeroed(nn.Linear(width, hidden, bias=False))
        self.unbend = zeroed(nn.Linear(hidden, axes.shape[1]))

    def forward(self, scores: Tensor, tau: Tensor, features: Tensor) -> Tensor:
        """Of scores [B, P, H·D], τ [B, 1, 1] and features [B, 1, width]."""
        level = F.relu(1 - (tau - self.levels).abs() / LEVEL_STEP)
        main = self.project(scores)
        bent = self.unbend(F.relu(self.bend(main) + (self.level_shift(level) + self.context_shift(features))))
        shaped: Tensor = scores * self.step_gain(level) + self.lift(main * self.gain(level) + bent)
        return shaped


def shifted(paths: Tensor, channels: int) -> Tensor:
    return torch.cat([paths[..., channels:], paths[..., -channels:]], dim=-1)


def _gaussian_gains(covariance: Tensor, channels: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The errors' main directions, and for each level the gains that give re-noised errors their power."""
    power, axes = torch.linalg.eigh(_correlation(covariance))
    power, axes, size = power[-count:].clamp(min=0), axes[:, -count:], len(covariance)
    carried = shifted(shifted(covariance, channels).T, channels)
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
