"""A linear forecast of the weather, and a frame in which its errors are nearly white.

A year and a half is too little for a network to learn the mean from, so the flow learns only the errors.
"""

import torch
from torch import Tensor, nn

from .basis import Basis

FOLDS = 9
STRENGTHS = (0.01, 0.03, 0.1, 0.3, 1.0)
"""Of the ridge, as shares of its inputs' mean power."""


def _fixed(values: Tensor) -> nn.Parameter:
    """As a parameter, a bundle stores it as f16."""
    return nn.Parameter(values.float().contiguous(), requires_grad=False)


class LinearWeather(nn.Module):
    """Each point goes on from its own past, and a ridge regression on principal components corrects it."""

    def __init__(self, pasts: Tensor, futures: Tensor, components: int) -> None:
        """Of windows in time order, [B, C, points] and [B, H, points]."""
        super().__init__()
        self.usual = _fixed(pasts[:, -1].mean(dim=0))
        self.unit = _fixed((futures[:, -1] - pasts[:, -1]).std(dim=0).half())
        pasts, futures = self.standard(pasts), self.standard(futures)
        gram, crossed = ((it @ pasts.mT).double().sum(dim=0) for it in (pasts, futures))
        self.lags = _fixed(crossed @ gram.inverse())
        errors = futures - self.lags @ pasts
        self.basis = Basis(errors[:, 1::5].flatten(0, 1), components)

        inputs, targets = self._inputs(pasts).double(), (errors @ self.basis.axes).flatten(1).double()
        trials = {strength: _held_out(inputs, targets, strength) for strength in STRENGTHS}
        strength = min(trials, key=lambda strength: float((trials[strength] - targets).square().mean()))
        self.ridge = _fixed(_ridge(inputs, targets, strength))
        # Errors on the fitted dates would be too small.
        errors = errors - trials[strength].float().view(len(errors), -1, components) @ self.basis.axes.T

        found = errors @ self.basis.axes
        self.size = _fixed(found.std(dim=0))
        steps = (found / self.size).mT.flatten(0, 1)
        self.memory = _fixed(torch.linalg.cholesky(steps.T @ steps / len(steps)))
        # What lies outside the components has no particles, so the rest is widened to make up for it.
        self.widening = _fixed(errors.std(dim=0) / (found @ self.basis.axes.T).std(dim=0))
        self.innovations = (self.memory.inverse() @ (found / self.size)).mT
        """[B, D, H]: the training windows' errors, as the flow has them."""

    def standard(self, fields: Tensor) -> Tensor:
        return (fields - self.usual) / self.unit

    def errors(self, x: Tensor, every: int = 1) -> Tensor:
        """From innovations […, H, D] to the errors at one point in `every`, in their own units."""
        return (self.memory @ x * self.size) @ self.basis.axes[::every].T * self.widening[:, ::every]

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """The bundle's decoder: x [N, H, D] and the context [1, C, …grid, 1] to fields [N, H, …grid, 1]."""
        past = self.standard(context.flatten(2))
        correction = (self._inputs(past) @ self.ridge).view(1, *self.size.shape) @ self.basis.axes.T
        fields = (self.lags @ past + correction + self.errors(x)) * self.unit + self.usual
        return fields.view(-1, x.shape[1], *context.shape[2:])

    def _inputs(self, pasts: Tensor) -> Tensor:
        """The newest field, and its change."""
        before, newest = (pasts[:, -2:] @ self.basis.axes).unbind(dim=1)
        return torch.cat([newest / 4, newest - before], dim=1)


def _ridge(inputs: Tensor, targets: Tensor, strength: float) -> Tensor:
    gram = inputs.T @ inputs
    gram.diagonal().add_(strength * gram.diagonal().mean())
    solution: Tensor = torch.linalg.solve(gram, inputs.T @ targets)
    return solution


def _held_out(inputs: Tensor, targets: Tensor, strength: float) -> Tensor:
    """Each run of dates, as foretold by a fit to the others."""
    fold = torch.arange(len(inputs), device=inputs.device) * FOLDS // len(inputs)
    runs = (fold == index for index in range(FOLDS))
    return torch.cat([inputs[run] @ _ridge(inputs[~run], targets[~run], strength) for run in runs])
