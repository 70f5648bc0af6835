"""The energy score, the loss of the deployed one-step update.

Flow matching alone teaches one Euler step the conditional mean, so particles collapse, and it never
shows the network its own output, so the recursion can blow up. A proper score on a long-lived pool of
carried particles cures both.
"""

from collections.abc import Callable

import torch
from torch import Tensor


def pairwise_score(particles: Tensor, truth: Tensor, distance: Callable[[Tensor], Tensor]) -> Tensor:
    """The unbiased energy score, mean d(x, y) − ½·mean d(x, x′), of [B, P, …] against [B, 1, …]."""
    count = particles.shape[1]
    # Each turn pairs every particle with another, and half of them reach every pair.
    turns = range(1, count // 2 + 1)
    apart = torch.stack([distance(particles - particles.roll(turn, dims=1)) for turn in turns]).mean()
    return distance(particles - truth) - apart / 2
