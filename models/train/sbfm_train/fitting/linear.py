"""The linear Gaussian model that the network starts from, so that it only has the rest to learn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..runtime import TrainingError
from .series import Series

STRENGTHS = (1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0)
MAX_VALUES = 2**24
"""Of all the windows that are fitted."""
MAX_CASES = 100_000
LEAST_CASES = 10
SURPRISE_TICKS = 16
LEAST_ERROR = 1e-6
"""Deviations. Below this an error is f32's rounding."""
LEAST_SURPRISE = 3e-4
"""Deviations. A channel may be foretold exactly, as one known ahead is, and rounding is no surprise."""


@dataclass(frozen=True)
class LinearModel:
    """Its maps take a window of all but the context's oldest tick, with a 1 in front."""

    forecast: Tensor
    """To the mean future, [1 + (C − 1)·O, H·D]."""
    surprises: Tensor
    """To how far each of the newest samples lay from what those before it foretold, in deviations."""
    covariance: Tensor
    """Of the forecast's errors."""


def fit_linear(train: Series, validation: Series) -> LinearModel:
    (inputs, targets), (held_inputs, held_targets) = _cases(train), _cases(validation)
    gram, crossed = inputs.T @ inputs / len(inputs), inputs.T @ targets / len(inputs)
    power, axes = torch.linalg.eigh(gram)
    power, crossed = power.clamp(min=0).unsqueeze(1), axes.T @ crossed

    def solve(strength: Tensor) -> Tensor:
        return torch.mm(axes, crossed / (power + strength))

    def held_errors(strength: Tensor) -> Tensor:
        errors = (held_inputs @ solve(strength) - held_targets).abs().mean(dim=0)
        return (errors + LEAST_ERROR).log().view(-1, train.channels).mean(dim=0)

    # Each channel has its own, since a clean one wants next to none, and a noisy one much.
    strengths = gram.new_tensor(STRENGTHS)
    best = torch.stack([held_errors(strength) for strength in strengths]).argmin(dim=0)
    strength = strengths[best].repeat(train.horizon)
    weights = solve(strength)
    # Errors on the fitted cases are too small, by the share of them that the weights use up.
    used = ((power / (power + strength)).sum(dim=0) / len(inputs)).clamp(max=0.9)
    errors = (inputs @ weights - targets) / (1 - used)
    covariance = errors.T @ errors / len(errors)
    covariance.diagonal().add_(LEAST_ERROR**2)

    gram.diagonal().add_(max(strength.min().item() / 100, LEAST_SURPRISE**2))
    newest = min(SURPRISE_TICKS, train.history - 1) * train.observed
    picked = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)[:, -newest:]
    # An action's surprise would only be the model's own error.
    picked = picked * (1 - train.is_action.repeat(newest // train.observed)).to(picked)
    surprises = torch.linalg.solve_triangular(torch.linalg.cholesky(gram).T, picked, upper=True)
    return LinearModel(weights, surprises, covariance)


def _cases(series: Series) -> tuple[Tensor, Tensor]:
    values = series.history * series.observed + series.horizon * series.channels
    at = series.settled(min(MAX_CASES, max(MAX_VALUES // values, 4 * values)))
    if len(at.row) < LEAST_CASES:
        raise TrainingError(
            "the training or validation part has next to no whole samples, or none in the other's range; "
            "look at the logs with `sbfm convert`"
        )
    windows = series.context(at)[:, 1:].flatten(1)
    return torch.nn.functional.pad(windows, (1, 0), value=1.0).double(), series.future(at)[0].double()
