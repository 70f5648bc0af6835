"""What `fit` chooses about a network, and how a window of samples is then shown to it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .series import Series

SIZE_CASES = 2048
LEAST_SIZE = 1e-4
"""Deviations. A channel that hardly moves within a window is not magnified beyond this."""


@dataclass(frozen=True)
class Design:
    history: int
    width: int
    ignores_level: bool = False
    """A constant that is added to a channel is then added to its forecast, and changes nothing else."""
    shares_weights: bool = False
    """Each channel is then forecast from its own past alone, by the same weights."""


class Framing(nn.Module):
    """Turns a window into rows for the layers, and their rows into paths.

    There is one row for all channels, or one for each if they share weights.
    """

    def __init__(self, design: Design, series: Series) -> None:
        super().__init__()
        self.design, self.channels = design, series.channels
        self.rows = series.channels if design.shares_weights else 1
        self.row_observed, self.row_channels = series.observed // self.rows, series.channels // self.rows
        window = series.context(series.settled(SIZE_CASES))[:, 1:]
        size = (window - self.level(window)).square().mean(dim=(0, 1)).sqrt().clamp(min=LEAST_SIZE)
        self.size = nn.Buffer(size if design.ignores_level else torch.ones_like(size))

    def level(self, window: Tensor) -> Tensor:
        """Of windows […, T, O], as […, 1, O]."""
        if self.design.ignores_level:
            return window.mean(dim=-2, keepdim=True)
        return window.new_zeros(1, window.shape[-1])

    def rows_of(self, values: Tensor, level: Tensor) -> Tensor:
        """From a window or a future […, T, channels] to […, rows, values]."""
        count = values.shape[-1]
        if self.design.ignores_level:
            values = (values - level[..., :count]) * self.size[:count].reciprocal()
        return values.transpose(-1, -2) if self.design.shares_weights else values.flatten(-2).unsqueeze(-2)

    def paths_of(self, rows: Tensor) -> Tensor:
        """From […, rows, values] to […, H·D], in the same units."""
        return (rows.transpose(-1, -2) if self.design.shares_weights else rows).flatten(-2)

    def future_of(self, rows: Tensor, level: Tensor) -> Tensor:
        """Undoes `rows_of`, and gives […, H·D]."""
        paths = self.paths_of(rows)
        if not self.design.ignores_level:
            return paths
        steps = torch.unflatten(paths, -1, (-1, self.channels))
        return (steps * self.size[: self.channels] + level[..., : self.channels]).flatten(-2)
