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
    solutions = {it: axes / (power.clamp(min=0) + it) @ (axes.T @ crossed) for it in STRENGTHS}

    def held_error(strength: float) -> float:
        errors = (held_inputs @ solutions[strength] - held_targets).abs().mean(dim=0)
        return (errors + LEAST_ERROR).log().mean().item()

    strength = min(STRENGTHS, key=held_error)
    errors = inputs @ solutions[strength] - targets
    # Errors on the fitted cases are too small, by the share of them that the weights use up.
    used = min(0.9, (power / (power + strength)).sum().item() / len(inputs))
    covariance = errors.T @ errors / len(errors) / (1 - used) ** 2
    covariance.diagonal().add_(LEAST_ERROR**2)

    gram.diagonal().add_(max(strength / 100, LEAST_SURPRISE**2))
    newest = min(SURPRISE_TICKS, train.history - 1) * train.observed
    picked = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)[:, -newest:]
    surprises = torch.linalg.solve_triangular(torch.linalg.cholesky(gram).T, picked, upper=True)
    return LinearModel(solutions[strength], surprises, covariance)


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
