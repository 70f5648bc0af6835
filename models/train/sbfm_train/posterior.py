"""Posterior Flow Matching: a second head gives the variance γ of the velocity, given x(τ)."""

import math

import torch
from torch import Tensor, nn

from .layers import zeroed


class LogVariance(nn.Module):
    """ℓ = low + (high − low)·sigmoid(raw), which starts at 0."""

    def __init__(self, width: int, outputs: int, bounds: tuple[float, float]) -> None:
        super().__init__()
        self.low, self.high = bounds
        if not self.low < 0 < self.high:
            raise ValueError(f"the log-variance starts at 0, which must lie inside its bounds {bounds}")
        self.raw = zeroed(nn.Linear(width, outputs))
        nn.init.constant_(self.raw.bias, math.log(-self.low / self.high))

    def forward(self, features: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * torch.sigmoid(self.raw(features))


def negative_log_likelihood(residual: Tensor, log_variance: Tensor) -> Tensor:
    """½·(r²/γ + ℓ) for each coordinate, without its constant. Its mean trains both heads at once."""
    return (residual.square() * torch.exp(-log_variance) + log_variance) / 2
