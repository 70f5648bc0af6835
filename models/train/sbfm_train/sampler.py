"""The differentiable twin of the runtime's sampler. A test holds the two together."""

from collections.abc import Callable

import torch
from torch import Tensor

Field = Callable[[Tensor, Tensor], Tensor]
"""x [B, P, …, H] and τ [B] to a velocity shaped like x."""


def renoise(particles: Tensor, noise: Tensor, level: float | Tensor, ticks: int = 1) -> Tensor:
    """(1 − r)·shift(x) + r·ε, where the shift drops the first `ticks` steps and repeats the last one."""
    shifted = torch.cat([particles[..., ticks:], *[particles[..., -1:]] * ticks], dim=-1)
    return (1 - level) * shifted + level * noise


def integrate(field: Field, x: Tensor, start: float, steps: int) -> Tensor:
    """Equal Euler steps x ← x − Δτ·v(x, τ), from τ = `start` down to 0."""
    for step in range(steps):
        tau = x.new_full((len(x),), start * (1 - step / steps))
        x = x - start / steps * field(x, tau)
    return x
