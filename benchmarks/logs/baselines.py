"""What a user could do instead of `fit`. Each gives the quantiles of a trial's rows."""

import importlib.util
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .scores import SHARES, crps
from .signals import LEAD_IN_TICKS, Array, Problem, Rows, Trial

HISTORY_HORIZONS = 4
TRIED_HORIZONS = (1, 4, 16)
"""The histories that `fit` may choose."""
STRENGTHS = 10.0 ** np.arange(-12, 1.5, 0.5)
ROLLING_CASES = 500
MLP_WIDTH = 128
MLP_STEPS = 4000
MLP_BATCH = 256
MLP_RATE = 3e-3
MLP_VALIDATIONS = 20
MLP_VALIDATION_CASES = 4096
CHRONOS = "amazon/chronos-bolt-tiny"
CHRONOS_BATCH = 100
GAUSSIAN_BAND_RATIO = 1.645 / 1.282
"""How much further from the median the 5 % quantile lies than the 10 % one."""


class Ridge:
    """Its quantiles are those of its errors in validation, which also chooses each channel's strength."""

    def __init__(self, problem: Problem, horizons: int = HISTORY_HORIZONS) -> None:
        self.problem, self._history = problem, horizons * problem.horizon
        self._mean, self._scale = problem.train.mean(axis=0), problem.train.std(axis=0)
        (inputs, futures), (held, held_futures) = map(self.cases, (problem.train, problem.validation))
        self._centre, self._usual = inputs.mean(axis=0), futures.mean(axis=0)
        inputs -= self._centre
        power, axes = np.linalg.eigh(inputs.T @ inputs / len(inputs))
        crossed = axes.T @ (inputs.T @ (futures - self._usual).reshape(len(inputs), -1)) / len(inputs)
        tried = [axes @ (crossed / (power.clip(min=0)[:, None] + strength)) for strength in STRENGTHS]
        losses = [abs(self._predict(held, it) - held_futures).mean(axis=(0, 1)) for it in tried]
        best = np.tile(np.argmin(losses, axis=0), problem.horizon)
        self._weights = np.column_stack([tried[place][:, column] for column, place in enumerate(best)])
        self.held_errors = held_futures - self.predict(held)

    def cases(self, values: Array) -> tuple[Array, Array]:
        rows = np.arange(self._history - 1, len(values) - self.problem.horizon)
        return self.windows(values, rows), self.problem.futures(values, rows)

    def windows(self, values: Array, rows: Rows) -> Array:
        normalised = (values - self._mean) / self._scale
        return np.asarray(normalised[rows[:, None] + np.arange(1 - self._history, 1)].reshape(len(rows), -1))

    def predict(self, windows: Array) -> Array:
        return self._predict(windows, self._weights)

    def __call__(self, trial: Trial) -> Array:
        return self.predict(self.windows(trial.values, trial.rows))[..., None] + _quantiles(self.held_errors)

    def _predict(self, windows: Array, weights: Array) -> Array:
        return np.asarray(self._usual + ((windows - self._centre) @ weights).reshape(-1, *self._usual.shape))


class RollingRidge:
    """Each lead's quantiles are those of the last errors whose truth has come, at first from validation."""

    def __init__(self, problem: Problem) -> None:
        self._ridge = Ridge(problem)

    def __call__(self, trial: Trial) -> Array:
        ridge = self._ridge
        windows, futures = ridge.cases(trial.values)
        means, horizon = ridge.predict(windows), ridge.problem.horizon
        errors = np.concatenate([ridge.held_errors, futures - means])
        places, leads = trial.rows - (len(trial.values) - horizon - len(means)), np.arange(horizon)
        known = len(ridge.held_errors) - 1 - leads - np.arange(ROLLING_CASES)[:, None]
        return np.stack(
            [means[at, ..., None] + _quantiles(errors[(at + known).clip(min=0), leads]) for at in places]
        )


class Mlp:
    """Two layers that predict the quantiles of ridge's error. It keeps the weights that validate best."""

    def __init__(self, problem: Problem, horizons: int) -> None:
        self._ridge = Ridge(problem, horizons)
        self._size = self._ridge.held_errors.std(axis=0)
        (inputs, errors), held = map(self._cases, (problem.train, problem.validation))
        held_inputs, held_errors = (it[:: len(it) // MLP_VALIDATION_CASES | 1] for it in held)
        widths = itertools.pairwise([inputs.shape[1], MLP_WIDTH, MLP_WIDTH])
        hidden = [layer for pair in widths for layer in (nn.Linear(*pair), nn.GELU())]
        self._network = nn.Sequential(*hidden, nn.Linear(MLP_WIDTH, self._size.size * len(SHARES)))
        optimiser = torch.optim.AdamW(self._network.parameters(), fused=True)
        rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, MLP_RATE, MLP_STEPS, pct_start=0.1)
        kept = {}
        for step in range(1, MLP_STEPS + 1):
            picked = torch.randint(len(inputs), (MLP_BATCH,))
            optimiser.zero_grad()
            torch.autograd.backward(self._pinball(inputs[picked], errors[picked]))
            optimiser.step()
            rates.step()
            if step % (MLP_STEPS // MLP_VALIDATIONS) == 0:
                with torch.no_grad():
                    loss = self._pinball(held_inputs, held_errors).item()
                kept[loss] = {name: it.clone() for name, it in self._network.state_dict().items()}
        self._network.load_state_dict(kept[min(kept)])

    def __call__(self, trial: Trial) -> Array:
        windows = self._ridge.windows(trial.values, trial.rows)
        errors = (
            self._network(torch.tensor(windows).float()).detach().view(len(windows), *self._size.shape, -1)
        )
        return np.asarray(
            self._ridge.predict(windows)[..., None] + self._size[..., None] * errors.sort().values.numpy()
        )

    def _cases(self, values: Array) -> tuple[Tensor, Tensor]:
        windows, futures = self._ridge.cases(values)
        errors = (futures - self._ridge.predict(windows)) / self._size
        return torch.tensor(windows).float(), torch.tensor(errors).float().flatten(1)

    def _pinball(self, inputs: Tensor, errors: Tensor) -> Tensor:
        gaps = errors[:, None] - self._network(inputs).view(*errors.shape, -1).transpose(1, 2)
        loss: Tensor = (gaps * (torch.tensor(SHARES).float()[:, None] - (gaps < 0).float())).mean()
        return loss


def tuned_mlp(problem: Problem) -> Mlp:
    """The MLP whose history validates best, judged from the same ticks."""
    first, last = max(TRIED_HORIZONS) * problem.horizon, len(problem.validation) - problem.horizon
    rows = np.arange(first, last, (last - first) // MLP_VALIDATION_CASES | 1)
    held, truths = (
        Trial("validation", problem.validation, rows, rows[:0]),
        problem.futures(problem.validation, rows),
    )
    tried = (Mlp(problem, horizons) for horizons in TRIED_HORIZONS)
    return min(tried, key=lambda mlp: np.log(crps(mlp(held), truths)).mean())


class Chronos:
    """A pretrained model that sees one channel at a time. Its band is extrapolated from its deciles."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._pipeline: Any = importlib.import_module("chronos").BaseChronosPipeline.from_pretrained(CHRONOS)

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("chronos") is not None

    def __call__(self, trial: Trial) -> Array:
        horizon, channels = self._problem.horizon, self._problem.channels
        windows = trial.values[(trial.rows[:, None] + np.arange(1 - LEAD_IN_TICKS, 1)).clip(min=0), :channels]
        batches = torch.split(torch.tensor(windows).float().transpose(1, 2).flatten(0, 1), CHRONOS_BATCH)
        found = torch.cat([self._pipeline.predict(batch, prediction_length=horizon) for batch in batches])
        deciles = found.view(len(windows), channels, -1, horizon).permute(0, 3, 1, 2).sort().values.numpy()
        median = deciles[..., 4:5]
        ends = median + GAUSSIAN_BAND_RATIO * (deciles[..., [0, -1]] - median)
        return np.concatenate([ends[..., :1], deciles, ends[..., 1:]], axis=-1)


def _quantiles(errors: Array) -> Array:
    return np.asarray(np.moveaxis(np.quantile(errors, SHARES, axis=0), 0, -1))
