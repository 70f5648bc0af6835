"""Whether a log-variance head is right, judged on held-out states where the residual is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .posterior import negative_log_likelihood

FLOW_TIMES = (0.9, 0.5, 0.1, 0.01)
"""As τ. The PFM paper's t is 1 − τ."""
BINS = 10
SATURATED = 0.01


@dataclass(frozen=True)
class Residuals:
    """Target less predicted velocity, and the predicted log-variance, each [cases, coordinates]."""

    residual: Tensor
    log_variance: Tensor
    episode: Tensor
    """[cases]. Cases of one episode are not independent, so standard errors are taken over episodes."""


def diagnose(
    fit: Callable[[float], Residuals], test: Callable[[float], Residuals], bounds: tuple[float, float]
) -> list[dict[str, object]]:
    """A row for each flow time. The baseline, a variance that depends on τ alone, comes from `fit`."""
    return [_row(tau, fit(tau), test(tau), bounds) for tau in FLOW_TIMES]


def _row(tau: float, fit: Residuals, test: Residuals, bounds: tuple[float, float]) -> dict[str, object]:
    squares, variance = test.residual.square(), test.log_variance.exp()
    ours = negative_log_likelihood(test.residual, test.log_variance).mean(dim=1)
    time_only = negative_log_likelihood(test.residual, fit.residual.square().mean().log()).mean(dim=1)
    share = (test.log_variance - bounds[0]) / (bounds[1] - bounds[0])
    # Equal in ℓ: bins equal in γ would put nearly everything in the first.
    index = (share * BINS).long().clamp(0, BINS - 1)
    bins = [index == number for number in range(BINS) if (index == number).any()]
    return {
        "tau": tau,
        "mean_variance": variance.mean().item(),
        "mean_squared_residual": squares.mean().item(),
        "nll": ours.mean().item(),
        "time_only_nll": time_only.mean().item(),
        "nll_gain_stderr": _stderr(time_only - ours, test.episode),
        "saturated_share": ((share < SATURATED) | (share > 1 - SATURATED)).float().mean().item(),
        "bins": [
            {
                "share": inside.float().mean().item(),
                "variance": variance[inside].mean().item(),
                "squared_residual": squares[inside].mean().item(),
            }
            for inside in bins
        ],
    }


def _stderr(values: Tensor, episode: Tensor) -> float:
    sums = torch.bincount(episode, weights=values - values.mean())
    return math.sqrt(sums.square().sum().item()) / len(values)
