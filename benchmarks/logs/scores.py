"""The scores, which read only quantiles so that every method has the same estimator."""

import numpy as np

from .signals import Array

SHARES = np.array([0.05, *np.arange(1, 10) / 10, 0.95])
"""Each method gives these quantiles, [rows, H, D, shares]: the nine deciles, between the band's ends."""


def crps(quantiles: Array, truths: Array) -> Array:
    """For each channel: twice the mean pinball loss of the deciles."""
    errors, shares = truths[..., None] - quantiles[..., 1:-1], SHARES[1:-1]
    return np.asarray(2 * np.maximum(shares * errors, (shares - 1) * errors).mean(axis=(0, 1, 3)))


def share_inside(bounds: Array, truths: Array) -> float:
    """Of the truths between the first and the last of their bounds."""
    return float(((bounds[..., 0] <= truths) & (truths <= bounds[..., -1])).mean())
