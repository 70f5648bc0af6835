"""The linear Gaussian model that the network starts from, so that it only has the rest to learn."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..runtime import TrainingError
from .design import Framing
from .series import Series

STRENGTHS = (1e-10, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 10.0)
MAX_VALUES = 2**23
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
    """Its maps take a row of the framing, for all but the context's oldest tick, with a 1 in front."""

    framing: Framing
    forecast: Tensor
    """To the row's mean future."""
    surprises: Tensor
    """To how far each of the newest samples lay from what those before it foretold, in deviations."""
    covariance: Tensor
    """Of the errors of whole paths, [H·D, H·D]."""


def fit_linear(framing: Framing, train: Series, validation: Series) -> LinearModel:
    (inputs, targets), (held_inputs, held_targets) = _cases(framing, train), _cases(framing, validation)
    rows = inputs.flatten(0, 1)
    gram, crossed = rows.T @ rows / len(rows), rows.T @ targets.flatten(0, 1) / len(rows)
    power, axes = torch.linalg.eigh(gram)
    power, crossed = power.clamp(min=0).unsqueeze(1), axes.T @ crossed
    sizes = framing.size[: train.channels].repeat(train.horizon)

    def solve(strength: Tensor) -> Tensor:
        return torch.mm(axes, crossed / (power + strength))

    def held_losses(strength: Tensor) -> Tensor:
        errors = framing.paths_of(held_inputs @ solve(strength) - held_targets).abs().mean(dim=0) * sizes
        return (errors + LEAST_ERROR).log().view(-1, framing.row_channels).mean(dim=0)

    # Each channel has its own, since a clean one wants next to none, and a noisy one much.
    strengths = gram.new_tensor(STRENGTHS)
    best = torch.stack([held_losses(strength) for strength in strengths]).argmin(dim=0)
    strength = strengths[best].repeat(train.horizon)
    weights = solve(strength)
    # Errors on the fitted cases are too small, by the share of them that the weights use up.
    used = ((power / (power + strength)).sum(dim=0) / len(rows)).clamp(max=0.9)
    errors = framing.paths_of((inputs @ weights - targets) / (1 - used)) * sizes
    covariance = errors.T @ errors / len(errors)
    covariance.diagonal().add_(LEAST_ERROR**2)
    surprises = _surprises(framing, train, gram, max(strength.min().item() / 100, LEAST_SURPRISE**2))
    return LinearModel(framing, weights, surprises, covariance)


def starting_as(weights: Tensor) -> nn.Linear:
    layer = nn.Linear(weights.shape[0], weights.shape[1], bias=False)
    layer.weight = nn.Parameter(weights.T.float().contiguous())
    return layer


def fixed_layer(weights: Tensor) -> nn.Linear:
    """The first row is the bias."""
    layer = starting_as(weights[1:])
    layer.bias = nn.Parameter(weights[0].float())
    return layer.requires_grad_(False)


def _surprises(framing: Framing, series: Series, gram: Tensor, strength: float) -> Tensor:
    count, identity = framing.row_observed, torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    anchored = identity.clone()
    if framing.design.ignores_level:
        # Values about their own mean give the newest away, so they are taken from the oldest instead.
        anchored[1 : 1 + count, 1:] -= identity[:count, :count].repeat(1, series.history - 1)
        gram = anchored.T @ gram @ anchored
    ticks = min(SURPRISE_TICKS, series.history - 1)
    # An action's surprise would only be the model's own error.
    picked = identity[:, -ticks * count :] * (1 - series.is_action[:count].repeat(ticks)).to(gram)
    factor = torch.linalg.cholesky(gram + strength * identity)
    surprises: Tensor = anchored @ torch.linalg.solve_triangular(factor.T, picked, upper=True)
    return surprises


def _cases(framing: Framing, series: Series) -> tuple[Tensor, Tensor]:
    values = series.history * series.observed + series.horizon * series.channels
    at = series.settled(min(MAX_CASES, max(MAX_VALUES // values, 4 * values)))
    if len(at.row) < LEAST_CASES:
        raise TrainingError(
            "the training or validation part has next to no whole samples; "
            "look at the logs with `sbfm convert`"
        )
    window = series.context(at)[:, 1:].double()
    future = series.future(at)[0].double().view(len(window), series.horizon, -1)
    level = framing.level(window)
    inputs = nn.functional.pad(framing.rows_of(window, level), (1, 0), value=1.0)
    return inputs.contiguous(), framing.rows_of(future, level)
