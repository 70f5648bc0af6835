"""A blunt linear model, for windows unlike any in training.

The linear model of a clean signal has large weights that cancel. A step, a pulse or the padding at an
episode's start can throw it off by thousands of its usual errors, for as long as that is in its window.
"""

import torch
from torch import Tensor, nn

from .linear import LEAST_ERROR, LinearModel, fixed_layer
from .series import Series
from .steps import add_steps

CASES = 8192
LEAST_TICKS = 16
STRENGTH = 1e-9
DOUBT = 10.0
"""Its spread is so many of its errors in training, since what makes a window strange goes on acting."""
FRAGILITY = 3.0
"""It is useful only if steps throw the linear model off by so many times as much as they do this one."""
CLEAN_ERROR = 0.01
"""Deviations, one tick ahead. In a noisier signal a strange window is more often an outlier than a step."""
SWITCH_GAIN = 1000.0
GAP_MARGIN = 2.0
"""It takes over where the two models differ by so many times the most that they did in training."""


class Fallback(nn.Module):
    """It reads only the newest ticks of a row, and has been fitted to windows with steps."""

    def __init__(self, linear: LinearModel, series: Series) -> None:
        super().__init__()
        framing, at = linear.framing, series.settled(CASES)
        self._values = min(max(LEAST_TICKS, series.horizon + 1), series.history - 1) * framing.row_observed
        window, (truth, known) = series.context(at)[:, 1:], series.future(at)
        plain = framing.rows_of(window, framing.level(window))
        first_errors = linear.covariance.diagonal()[: series.channels].sqrt().float()
        add_steps(window, truth, first_errors)
        level = framing.level(window)
        rows = framing.rows_of(window, level)
        targets = framing.rows_of(truth.view(len(truth), series.horizon, -1), level).flatten(0, 1).double()
        inputs = nn.functional.pad(rows[..., -self._values :].flatten(0, 1).double(), (1, 0), value=1.0)
        gram = inputs.T @ inputs
        gram.diagonal().add_(STRENGTH * len(inputs))
        self.forecast = fixed_layer(torch.linalg.solve(gram, inputs.T @ targets))
        errors = (framing.future_of(self(rows), level) - truth) * known
        self.spread = nn.Buffer(DOUBT * errors.abs().mean(dim=0) + LEAST_ERROR)
        sharp = fixed_layer(linear.forecast)
        sharp_errors = (framing.future_of(sharp(rows), level) - truth) * known
        is_fragile = (sharp_errors.abs().mean(dim=0) > FRAGILITY * errors.abs().mean(dim=0)).any()
        self.is_useful = bool(is_fragile and first_errors.min() < CLEAN_ERROR)
        gaps = framing.paths_of(self(plain) - sharp(plain)).abs()
        self.most_gap = nn.Buffer(GAP_MARGIN * gaps.amax(dim=0) + LEAST_ERROR)

    def forward(self, rows: Tensor) -> Tensor:
        forecast: Tensor = self.forecast(rows[..., -self._values :])
        return forecast

    def share(self, gaps: Tensor) -> Tensor:
        """1 where it takes over and else 0, as […, 1], from the two models' differences […, H·D]."""
        # The engine has fast kernels for this arithmetic, and none for comparisons.
        excess = (gaps.abs() * self.most_gap.reciprocal() - 1).relu().mean(dim=-1, keepdim=True)
        return (SWITCH_GAIN * excess).clamp(max=1)
