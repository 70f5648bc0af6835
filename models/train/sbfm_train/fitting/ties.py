"""Blurs the truths of a channel that often repeats its value, as a coarse sensor or a count does.

The network's distributions are smooth. Trained on exact repeats, they would shrink to a point, and their
tails would have to span every real change.
"""

import torch
from torch import Tensor

BLUR = 0.1
"""The noise's deviation for a channel that nearly always repeats itself, as a share of its usual change."""


def blurred(values: Tensor, is_measured: Tensor) -> Tensor:
    """Of samples [ticks, D] with NaN for a missing one. The same samples always get the same noise."""
    changes = values.diff(dim=0).abs()
    usual = changes.where(changes > 0, torch.nan).nanmedian(dim=0).values.nan_to_num()
    repeats = (changes == 0).sum(dim=0) / changes.isfinite().sum(dim=0).clamp(min=1)
    noise = torch.randn(values.shape, generator=torch.Generator().manual_seed(0)).to(values)
    return values + BLUR * repeats * usual * is_measured.to(values) * noise
