"""Fields as a few principal components, so that the flow is small however many points there are."""

import torch
from torch import Tensor, nn


class Basis(nn.Module):
    """Components are scaled halfway to equal size, so that small ones count, but not for too much."""

    def __init__(self, fields: Tensor, count: int) -> None:
        """`fields` is [cases, points]."""
        super().__init__()
        power, axes = torch.linalg.eigh((fields.T @ fields).double() / len(fields))
        power, axes = power.flip(0)[:count], axes.flip(1)[:, :count]
        # As parameters, a bundle stores them as f16. They are rounded now so that training sees the same.
        self.axes = nn.Parameter(axes.half().float(), requires_grad=False)
        self.scale = nn.Parameter(((power * power[0]) ** 0.25).float(), requires_grad=False)

    def encode(self, fields: Tensor) -> Tensor:
        return fields @ self.axes / self.scale

    def decode(self, components: Tensor, points: slice = slice(None)) -> Tensor:
        return components @ (self.axes[points] * self.scale).T
