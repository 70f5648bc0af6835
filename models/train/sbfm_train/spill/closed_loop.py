"""A differentiable twin of the corrector's path to the beam, so that a policy can learn from its result."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .machines import Machine, level_errors
from .recipe import PERIOD_S

DELAY_TICKS = 10
STRANGE_SHARE = 0.02
"""The share of settings that are not the policy's, as when an answer is lost and the PID takes over."""

Policy = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From contexts of log-intensities and corrections, each [B, C], and the ticks so far, to settings [B]."""


class Spills(NamedTuple):
    """Each is [B, ticks]."""

    log_intensities: Tensor
    corrections: Tensor
    """What was applied on each tick."""
    settings: Tensor
    """What the policy chose on each tick, for the one a delay later."""

    def duty_factors(self) -> Tensor:
        intensities = self.log_intensities.exp()
        return intensities.mean(dim=1).square() / intensities.square().mean(dim=1)


class ClosedLoop:
    def __init__(self, machines: list[Machine], disturbances: Tensor, history: int, limit: float) -> None:
        """`disturbances` is the log-intensity with no correction, [machines, episodes, ticks]."""
        self._disturbances, self._history, self._limit = disturbances, history, limit
        self._gains = disturbances.new_tensor([machine.corrector_gain for machine in machines])
        kept = disturbances.new_tensor(
            [math.exp(-math.tau * it.pipe_cutoff_hz * PERIOD_S) for it in machines]
        )
        # For a delay's ticks: what the pipe's field keeps of each new correction, and of its own last value.
        lags = torch.arange(DELAY_TICKS, device=kept.device)
        ages = lags - lags.unsqueeze(1)
        self._responses = (1 - kept[:, None, None]) * kept[:, None, None] ** ages.clamp(min=0) * (ages >= 0)
        self._fading = kept.unsqueeze(1) ** (lags + 1)

    def run(self, policy: Policy, count: int) -> Spills:
        """Runs random spills. No setting acts within a delay, so those ticks are computed together."""
        machines, episodes, ticks = self._disturbances.shape
        machine, episode = (
            torch.randint(most, (count,), device=self._gains.device) for most in (machines, episodes)
        )
        free = self._disturbances[machine, episode]
        free = free + level_errors(free[:, :1])
        seen = [free.new_zeros(count, self._history - 1)] * 2
        arriving, field, blocks = free.new_zeros(count, DELAY_TICKS), free.new_zeros(count, 1), []
        for first in range(0, ticks - DELAY_TICKS + 1, DELAY_TICKS):
            is_strange = torch.rand_like(arriving) < STRANGE_SHARE
            applied = torch.where(is_strange, self._limit * (2 * torch.rand_like(arriving) - 1), arriving)
            field = (applied.unsqueeze(1) @ self._responses[machine]).squeeze(1) + field[
                :, -1:
            ] * self._fading[machine]
            logs = free[:, first : first + DELAY_TICKS] + self._gains[machine].unsqueeze(1) * field
            seen = [
                torch.cat([old[:, 1 - self._history :], new], dim=1)
                for old, new in zip(seen, (logs, applied), strict=True)
            ]
            contexts = (it.unfold(1, self._history, 1).flatten(0, 1) for it in seen)
            tick = torch.arange(first + 1.0, first + DELAY_TICKS + 1, device=free.device).repeat(count)
            settings = policy(next(contexts), next(contexts), tick).view(count, DELAY_TICKS)
            arriving = F.hardtanh(settings, -self._limit, self._limit)
            blocks.append((logs, applied, settings))
        return Spills(*(torch.cat(parts, dim=1) for parts in zip(*blocks, strict=True)))
