"""The part of the network that reads a window, once for all particles. Untrained, it is the linear model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..layers import gated_blocks, zeroed
from .belief import Belief
from .fallback import Fallback
from .linear import LinearModel, fixed_layer
from .series import Series

AGE_SHARES = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0)
DEVIATIONS = 6.0
"""What the layers read is held within this, so that neither a wild sample nor the recursion can run away."""
LOG_SPREADS = (-7.0, 4.0)
LOG_YOUTHS = (-4.0, 7.0)
AGE_GAIN = 10.0
"""The spread at an episode's start may be a thousand times the usual, which must not take long to learn."""
LEAST_TAIL = 0.05
MOST_TAIL = 1.2
FIRST_TAIL_LOGIT = -1.5
FALLBACK_TAIL_LOGIT = 2.5
MOST_SKEW = 0.95
FEATURE_SIZE = 4.0
"""The features' RMS stays below this, so that a strange window cannot drive the heads far out."""
BLOCKS = 2
HEADS = 4
"""The correction of the median, the spread, the tail and the skew."""
ACTION_DITHER = 0.3
"""Deviations. Logged actions follow the samples exactly and the model's own will not, so layers that learnt
to lean on that would feed each small error back, until the loop ran away."""
READ_GAIN = 4.0
HEAD_GAIN = 0.3
"""The optimiser moves every weight alike, so these two set the pace of the first layers and of the last."""


class Encoder(nn.Module):
    def __init__(self, linear: LinearModel, series: Series, has_fallback: bool | None) -> None:
        """Unless `has_fallback` is given, it has one if that is useful."""
        super().__init__()
        self.framing, width = linear.framing, linear.framing.design.width
        self.forecast, self.surprises = fixed_layer(linear.forecast), fixed_layer(linear.surprises)
        self.usual_spread = nn.Buffer(linear.covariance.diagonal().sqrt().float())
        # A policy's own actions make its windows differ from the logs', and it must not then turn linear.
        fallback = None if series.is_action.any() or has_fallback is False else Fallback(linear, series)
        self.fallback = fallback if fallback and (has_fallback or fallback.is_useful) else None
        # Only many episodes can show what depends on the time since their start.
        oldest = max(series.history, series.usual_episode_ticks if series.has_many_episodes else 0)
        self.age_rates = nn.Buffer(1 / (oldest * torch.tensor(AGE_SHARES)))
        self.is_action = series.is_action.repeat(series.history - 1) if series.is_action.any() else None
        self.dither = 0.0
        """Deviations of noise on what the layers read in training, so that they learn less by heart."""
        self.read = zeroed(nn.Linear(self.forecast.in_features, width, bias=False))
        self.read_newest = nn.Linear(self.framing.row_observed, width, bias=False)
        self.read_surprises = zeroed(nn.Linear(2 * self.surprises.out_features, width, bias=False))
        self.read_age = nn.Linear(len(AGE_SHARES), width, bias=False)
        self.row_features = nn.Parameter(torch.zeros(self.framing.rows, width))
        self.blocks = gated_blocks(width, width, BLOCKS)
        self.heads = zeroed(nn.Linear(width, HEADS * self.forecast.out_features))
        self.youth = zeroed(nn.Linear(len(AGE_SHARES), 1, bias=False))
        # Calibration sets these three. With no `trust`, the median is the linear model's.
        self.trust, self.widening = (nn.Buffer(torch.ones_like(self.usual_spread)) for _ in range(2))
        self.tail_shift = nn.Buffer(torch.zeros_like(self.usual_spread))
        self.to(series.device)

    def forward(self, window: Tensor, tick: Tensor) -> Belief:
        """Of windows […, C − 1, O], and the observations so far […]."""
        age, level = F.relu(1 - (tick.unsqueeze(-1) - 1) * self.age_rates), self.framing.level(window)
        rows = self.framing.rows_of(window, level)
        features = self._features(rows, age)
        heads = self.heads(features * HEAD_GAIN).chunk(HEADS, dim=-1)
        correction, log_spread, tail, skew = map(self.framing.paths_of, heads)
        forecast, offset = self.forecast(rows), self.trust * self.usual_spread * correction
        spread = self.usual_spread * log_spread.clamp(*LOG_SPREADS).exp()
        if self.fallback is not None:
            blunt = self.fallback(rows)
            share = self.fallback.share(self.framing.paths_of(blunt - forecast))
            kept = 1 - share
            forecast = kept.unsqueeze(-1) * forecast + share.unsqueeze(-1) * blunt
            spread, tail = (
                kept * spread + share * self.fallback.spread,
                kept * tail + share * FALLBACK_TAIL_LOGIT,
            )
            offset, skew = kept * offset, kept * skew
        return Belief(
            features.mean(dim=-2),
            self.framing.future_of(forecast, level) + offset,
            self.widening * spread * (AGE_GAIN * self.youth(age)).clamp(*LOG_YOUTHS).exp(),
            LEAST_TAIL + (MOST_TAIL - LEAST_TAIL) * (tail + (self.tail_shift + FIRST_TAIL_LOGIT)).sigmoid(),
            MOST_SKEW * skew.tanh(),
        )

    def _features(self, rows: Tensor, age: Tensor) -> Tensor:
        held, surprises = (it.clamp(-DEVIATIONS, DEVIATIONS) for it in (rows, self.surprises(rows)))
        if self.training and self.dither:
            held, surprises = (it + self.dither * torch.randn_like(it) for it in (held, surprises))
        if self.training and self.is_action is not None:
            held = held + ACTION_DITHER * self.is_action.to(held) * torch.randn_like(held)
        surprises = torch.cat([surprises, surprises.abs() - 0.8], dim=-1)
        features = self.read(held) * (READ_GAIN * held.shape[-1] ** -0.5) + self.read_age(age).unsqueeze(-2)
        features = features + self.read_surprises(surprises) * (READ_GAIN * surprises.shape[-1] ** -0.5)
        features = features + self.read_newest(held[..., -self.read_newest.in_features :])
        mixed: Tensor = self.blocks(features + self.row_features)
        return mixed * (1 + (mixed * mixed).mean(dim=-1, keepdim=True) * FEATURE_SIZE**-2).rsqrt()
