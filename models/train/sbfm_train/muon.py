"""Keller Jordan's Muon, for wide matrices. PyTorch's own works in bfloat16, which most CPUs are slow at."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

LEAST_SIDE = 32
MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 4
ADAM_SIZE = 0.3
"""The RMS of a step, in learning rates. It is about Adam's, so that the two can share a rate."""
WEIGHT_DECAY = 0.05


class Muon(torch.optim.AdamW):
    """A matrix moves equally far in every direction of its momentum. Other weights are left to AdamW."""

    def __init__(self, weights: Iterable[nn.Parameter]) -> None:
        super().__init__(weights, weight_decay=WEIGHT_DECAY, fused=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None and weight.ndim == 2 and min(weight.shape) >= LEAST_SIDE:
                state = self.state[weight]
                if not state:
                    # AdamW's loader expects a count of steps.
                    state |= {"step": weight.new_zeros(()), "momentum": torch.zeros_like(weight)}
                ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                size = group["lr"] * ADAM_SIZE * max(weight.shape) ** 0.5
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY).sub_(orthogonalised(ahead), alpha=size)
                weight.grad = None
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix, (linear, cubic, quintic) = matrix / (matrix.square().sum().sqrt() + 1e-12), NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
