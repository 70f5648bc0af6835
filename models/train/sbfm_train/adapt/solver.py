"""The runtime's solver with gradients. Its numbers come from `sbfm inspect`, which owns the schedules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..sampler import renoise
from .network import Network


@dataclass(frozen=True)
class Solver:
    network: Network
    numbers: Mapping[str, Any]
    clip_sample: float

    def renoise(self, particles: Tensor, noise: Tensor, ticks: int) -> Tensor:
        """α·shift(x) + σ·ε for [B, P, H, …], which is the straight path's mixture at another scale."""
        alpha, sigma = self.numbers["renoise"]
        steps_last = (particles.movedim(2, -1), noise.movedim(2, -1))
        mixed = renoise(*steps_last, sigma / (alpha + sigma), min(ticks, particles.shape[2] - 1))
        return mixed.movedim(-1, 2) * float(alpha + sigma)

    def solve(self, source: Tensor, seen: Sequence[Tensor]) -> Tensor:
        """From `source` [B, P, H, …] to the data, given what `Episodes.seen` has for each of the B."""
        x, seen = source.flatten(0, 1), [value.repeat_interleave(source.shape[1], dim=0) for value in seen]
        for step in self.numbers["steps"]:
            y, weights = self.network(x, x.new_tensor([step["time"]]), *seen), step["weights"]
            sample = (weights[3] * x + weights[4] * y).clamp(-self.clip_sample, self.clip_sample)
            x = weights[0] * x + weights[1] * y + weights[2] * sample
        return x.reshape(source.shape)
