"""Diffusion on the cosine schedule, predicting v = α·noise − σ·data, for the runtime's DDIM steps.

The point α·data + σ·noise, divided by α + σ, is the straight path's at τ = σ/(α + σ). So the flow's network
serves here too, with only its input and output scaled.
"""

import math

import torch
from torch import Tensor, nn

from ..spill.episodes import Episodes
from ..spill.flow_matching import field
from ..spill.network import PathFlow

TIMESTEPS = 1000
COSINE_OFFSET = 0.008
TABLES: dict[str, dict[str, object]] = {
    "flow": {"predicts": "velocity"},
    "diffusion": {"schedule": "cosine", "timesteps": TIMESTEPS, "spacing": "trailing"},
}


def mix(timestep: Tensor) -> tuple[Tensor, Tensor]:
    """α and σ at timesteps from 0 to T − 1."""
    quarter_turn = math.pi / 2 / (1 + COSINE_OFFSET)
    angle = ((timestep + 1) / TIMESTEPS + COSINE_OFFSET) * quarter_turn
    alpha = angle.cos() / math.cos(COSINE_OFFSET * quarter_turn)
    return alpha, (1 - alpha * alpha).sqrt()


def straight_level(renoise: float) -> float:
    """The τ of the straight path that has as much noise as the bundle's `renoise`."""
    alpha, sigma = mix(torch.tensor(round(renoise * TIMESTEPS) - 1.0))
    return (sigma / (alpha + sigma)).item()


class Denoiser(nn.Module):
    def __init__(self, flow: PathFlow) -> None:
        super().__init__()
        self.flow = flow

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        alpha, sigma = mix(timestep)
        shrink = (1 / (alpha + sigma))[:, None, None]
        velocity = self.flow(x * shrink, sigma / (alpha + sigma), context, tick)
        v: Tensor = ((alpha - sigma)[:, None, None] * x + velocity) * shrink
        return v


def diffusion_loss(network: Denoiser, data: Episodes, batch: int) -> Tensor:
    at, timestep = data.draw(batch), torch.randint(TIMESTEPS, (batch,), device=data.device).float()
    future = data.future(at)
    noise, (alpha, sigma) = torch.randn_like(future), mix(timestep[:, None, None])
    v = field(network, data, at)(alpha * future + sigma * noise, timestep)
    return (v - (alpha * noise - sigma * future)).square().mean()
