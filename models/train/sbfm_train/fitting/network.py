"""The fitted network: one step from any re-noise level to the new particles. At level 1 it is the prior.

Paths are flat, [H·D].
"""

import numpy as np
import torch
from torch import Tensor, nn

from .belief import Belief, unstretched
from .encoder import DEVIATIONS, Encoder
from .limits import LARGEST, Limits
from .norms import Norms
from .shaper import Shaper, shifted

NOISE_DEVIATIONS = 4.0
TINY = 1e-12


class FittedFlow(nn.Module):
    def __init__(self, encoder: Encoder, covariance: Tensor) -> None:
        super().__init__()
        self.channels, self.encoder = encoder.framing.channels, encoder
        self.shaper = Shaper(covariance, self.channels, encoder.framing.design.width)
        self._ends: tuple[Tensor, Tensor] | None = None
        self.to(covariance.device)

    def hold_within(self, limits: Limits, norms: Norms) -> None:
        """Keeps the particles of `forward` within physical limits. A logarithm's are those of f32."""
        if limits.bind(self.channels) or norms.log:
            ends = norms.transformed(np.stack([limits.low, limits.high])).astype(float)
            normalised = ((ends - norms.mean) / norms.scale).clip(-LARGEST, LARGEST)[:, : self.channels]
            low, high = torch.tensor(normalised).float().repeat(1, len(self.encoder.trust) // self.channels)
            self._ends = low.clone(), high.clone()

    def beliefs(self, context: Tensor, tick: Tensor) -> tuple[Belief, Belief]:
        """The last tick's and this one's, each [B, 1, …], from the context [B, C, O] and its tick [B]."""
        windows = torch.stack([context[:, :-1], context[:, 1:]], dim=1)
        both: Belief = self.encoder(windows, torch.stack([tick - 1, tick], dim=1))
        return Belief(*(it[:, :1] for it in both)), Belief(*(it[:, 1:] for it in both))

    def land(self, x: Tensor, tau: Tensor, last: Belief, new: Belief) -> Tensor:
        """The new particles' scores, from re-noised particles [B, P, H·D] at τ [B].

        What the last belief explains is taken out of x first. Otherwise the newest sample's surprise, which
        all particles share, would pass for their spread, and heavy tails would be stretched again.
        """
        tau = tau.view(-1, 1, 1)
        median, spread, tail, skew = (shifted(it, self.channels) for it in last[1:])
        distance, spread = x - (1 - tau) * median, ((1 - tau) * spread).clamp(min=TINY)
        # Only the old particle can put x further out than the noise does, and there its stretch is undone.
        # Otherwise the shaper's gains would drive a far particle further out on every tick.
        far = (distance.abs() * tau.reciprocal() - NOISE_DEVIATIONS).clamp(0, 1)
        old = spread * unstretched(distance * spread.reciprocal(), tail, skew)
        scores = ((1 - far) * distance + far * old) * torch.rsqrt(spread * spread + tau * tau)
        shaped: Tensor = self.shaper(scores.clamp(-DEVIATIONS, DEVIATIONS), tau, new.features)
        return shaped.clamp(-DEVIATIONS, DEVIATIONS)

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        """As a bundle has it: x [N, H, D], τ [1], context [1, C, O] and tick [1] to a velocity like x."""
        flat, (last, new) = x.flatten(1).unsqueeze(0), self.beliefs(context, tick)
        landed = new.values(self.land(flat, tau, last, new))
        if self._ends is not None:
            landed = landed.maximum(self._ends[0]).minimum(self._ends[1])
        return ((flat - landed) * tau.reciprocal()).view_as(x)
