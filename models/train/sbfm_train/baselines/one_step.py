"""Generators that go from fresh noise to the data in one call, x − v(x, 1)."""

import torch
from torch import Tensor, nn

from ..layers import zeroed
from ..sampler import Field
from ..spill.network import TIME_WIDTH, PathFlow

INTERVALS = 4
"""Only the last is tied to the data. With one for each of the teacher's 20 steps, training diverges."""
HUBER_SCALE = 0.001
INSTANT_SHARE = 0.5
"""Of MeanFlow's batch: intervals of no length, on which its loss is that of flow matching."""
WEIGHT_FLOOR = 0.001


def consistency_loss(student: Field, teacher: Field, future: Tensor, steps: int) -> Tensor:
    """Distillation (Song et al., 2023): x − τ·v(x, τ) must not change along the teacher's path of `steps`."""
    tau = torch.randint(1, INTERVALS + 1, (len(future),), device=future.device) / INTERVALS
    x = torch.lerp(future, torch.randn_like(future), tau[:, None, None])

    def endpoint(x: Tensor, tau: Tensor) -> Tensor:
        return x - tau[:, None, None] * student(x, tau)

    with torch.no_grad():
        later = x
        for step in range(steps // INTERVALS):
            later = later - teacher(later, tau - step / steps) / steps
        target = endpoint(later, tau - 1 / INTERVALS)
    return ((endpoint(x, tau) - target).square().mean(dim=-1) + HUBER_SCALE**2).sqrt().mean()


class MeanFlow(nn.Module):
    """u(x, τ, span), the mean velocity from τ down to τ − span. It starts as the flow that it is given."""

    def __init__(self, flow: PathFlow) -> None:
        super().__init__()
        self.flow = flow
        self.span = nn.Sequential(
            nn.Linear(2, TIME_WIDTH), nn.Tanh(), zeroed(nn.Linear(TIME_WIDTH, TIME_WIDTH))
        )

    def over(self, x: Tensor, tau: Tensor, span: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        interval = self.span(4 * torch.stack([tau, span], dim=1) - 2) * span.unsqueeze(1)
        return self.flow.velocity(x, tau, self.flow.embed_time(tau) + interval, context, tick)

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        """All the way to the data."""
        return self.over(x, tau, tau, context, tick)


def meanflow_loss(network: MeanFlow, future: Tensor, context: Tensor, tick: Tensor) -> Tensor:
    """Geng et al., 2025: u = v − span·du/dτ along the path, each error weighted by its inverse."""
    end, tau = future.new_empty(2, len(future)).uniform_().aminmax(dim=0)
    span = (tau - end) * (torch.rand_like(tau) > INSTANT_SHARE)
    velocity = torch.randn_like(future) - future
    x, one = future + tau[:, None, None] * velocity, torch.ones_like(tau)

    def mean_velocity(x: Tensor, tau: Tensor, span: Tensor) -> Tensor:
        return network.over(x, tau, span, context, tick)

    with torch.no_grad():
        change: Tensor = torch.func.jvp(mean_velocity, (x, tau, span), (velocity, one, one))[1]
    error = (mean_velocity(x, tau, span) - (velocity - span[:, None, None] * change)).square().mean(dim=-1)
    return (error / (error.detach() + WEIGHT_FLOOR)).mean()
