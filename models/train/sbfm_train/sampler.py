"""The differentiable twin of the runtime's sampler. A test holds the two together."""

from collections.abc import Callable

import torch
from torch import Tensor

Network = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""x [B, P, H], τ [B], context [B, C] and observations so far [B] to velocity [B, P, H]."""


def renoise(particles: Tensor, noise: Tensor, level: float) -> Tensor:
    """(1 − r)·shift(x) + r·ε, where the shift drops step 0 and repeats the last step."""
    shifted = torch.cat([particles[..., 1:], particles[..., -1:]], dim=-1)
    return (1 - level) * shifted + level * noise


def integrate(network: Network, x: Tensor, context: Tensor, tick: Tensor, start: float, steps: int) -> Tensor:
    """Equal Euler steps x ← x − Δτ·v(x, τ), from τ = `start` down to 0."""
    for step in range(steps):
        tau = x.new_full((len(x),), start * (1 - step / steps))
        x = x - start / steps * network(x, tau, context, tick)
    return x
