"""The policy: a trunk that reads the scene once a plan, and small heads that run for each particle and step.

Plans are [B, P, 2, H]: the pusher's targets, in the frame that the block has when the plan is made.
"""

import torch
from torch import Tensor, nn

from ..layers import gated_blocks, zeroed
from ..posterior import LogVariance
from . import geometry
from .recipe import HORIZON, Recipe

PLAN_VALUES = 2 * HORIZON
SPREAD = 0.2
"""About how far plans lie from the head's first guess."""
TIME_WIDTH = 16


class Trunk(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.read = nn.Linear(geometry.FEATURES, recipe.code_width)
        self.blocks = gated_blocks(recipe.code_width, recipe.code_width * 4 // 5, recipe.code_blocks)

    def forward(self, scenes: Tensor) -> Tensor:
        """The last two scenes [B, 2, 6] to the code [B, width]."""
        code: Tensor = self.blocks(self.read(geometry.features(scenes[:, 0], scenes[:, 1])))
        return code


class Head(nn.Module):
    """v(x, τ, code): the exact velocity for a Gaussian around a guess, and a learnt correction to it."""

    def __init__(self, recipe: Recipe, with_variance: bool = False) -> None:
        super().__init__()
        width = recipe.head_width
        self.guess = zeroed(nn.Linear(recipe.code_width, PLAN_VALUES))
        self.read_code = nn.Linear(recipe.code_width, width)
        self.read_plan = nn.Linear(PLAN_VALUES, width, bias=False)
        self.time = nn.Sequential(nn.Linear(2, TIME_WIDTH), nn.Tanh(), nn.Linear(TIME_WIDTH, width))
        self.blocks = gated_blocks(width, width * 4 // 5, recipe.head_blocks)
        self.correction = zeroed(nn.Linear(width, PLAN_VALUES))
        self.gain = zeroed(nn.Linear(width, PLAN_VALUES))
        self.log_variance = (
            LogVariance(width, PLAN_VALUES, recipe.log_variance_bounds) if with_variance else None
        )

    def forward(self, x: Tensor, tau: Tensor, code: Tensor) -> tuple[Tensor, ...]:
        """x [B, P, 2, H], τ [B] and the code to the velocity and, for PFM, its log-variance."""
        tau, code = tau[:, None, None], code[:, None]
        guess = self.guess(code)
        deviation = torch.sqrt(((1 - tau) * SPREAD) ** 2 + tau**2)
        offset = (x.flatten(2) - (1 - tau) * guess) / deviation
        time = self.time(torch.cat([4 * tau - 2, torch.log(tau + 0.02) + 2], dim=2))
        hidden = self.blocks(self.read_plan(offset) + (self.read_code(code) + time))
        correction = SPREAD * (self.correction(hidden) + self.gain(hidden) * offset)
        velocity = ((tau - (1 - tau) * SPREAD**2) * offset + correction) / deviation - guess
        outputs = [velocity] if self.log_variance is None else [velocity, self.log_variance(hidden)]
        return tuple(output.reshape(x.shape) for output in outputs)


class Policy(nn.Module):
    """An SBFM policy has a prior and an update. A PFM one has only a prior, with a variance."""

    def __init__(self, recipe: Recipe, is_posterior: bool) -> None:
        super().__init__()
        self.trunk, self.prior = Trunk(recipe), Head(recipe, is_posterior)
        self.update = None if is_posterior else Head(recipe)
