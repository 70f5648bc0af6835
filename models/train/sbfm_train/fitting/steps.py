"""Sudden steps in a channel's level, for training. Logs seldom show them, and plants make them."""

import math

import torch
from torch import Tensor

STEP_SIZES = (3.0, 100.0)
"""In the linear model's errors one tick ahead."""


def add_steps(window: Tensor, truth: Tensor, errors: Tensor) -> None:
    """Moves one forecast channel from some tick of each window [B, T, O] on, and its future [B, H·D] too."""
    (count, ticks, _), channels, device = window.shape, len(errors), window.device
    size = window.new_empty(count, 1, 1).uniform_(*map(math.log, STEP_SIZES)).exp()
    moved, first = (torch.randint(most, (count, 1, 1), device=device) for most in (channels, ticks))
    step = size * torch.randn_like(size).sign() * errors * (torch.arange(channels, device=device) == moved)
    window[..., :channels] += step * (torch.arange(ticks, device=device)[:, None] >= first)
    truth.view(count, -1, channels).add_(step)
