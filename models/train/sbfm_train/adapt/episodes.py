"""A user's episodes as the runtime would show them to a network, with the truth for each particle."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..runtime import TrainingError

Episode = Mapping[str, ArrayLike]
"""`observation` [ticks, O] in physical units; `action` [ticks, A], whose row t answers that of the
observation, with the manifest's `actions` and then any other particle channel that is not observed; and each
image [ticks, …] as uint8."""
Table = Mapping[str, Any]


class Episodes:
    """All the episodes end to end. A tick is known by its row."""

    def __init__(self, episodes: Iterable[Episode], manifest: Table, device: torch.device) -> None:
        self._observed, self._particle = manifest["observation"], manifest["particle"]
        self.image_names = [image["name"] for image in self._observed.get("images", [])]
        parts = []
        for index, episode in enumerate(episodes):
            try:
                parts.append(self._read(episode))
            except ValueError as error:
                raise TrainingError(f"episode {index}: {error}") from error
        if not parts:
            raise TrainingError("there are no episodes")
        self._context, self._truth, *self._images = (
            torch.cat(it).to(device) for it in zip(*parts, strict=True)
        )
        self.age = torch.cat([torch.arange(len(part[0])) for part in parts]).to(device)
        self.ticks_left = torch.cat([torch.arange(len(part[0])).flip(0) for part in parts]).to(device)
        self.largest_truth = self._truth.nan_to_num().abs().max().item()

    def seen(self, rows: Tensor) -> list[Tensor]:
        """The context [B, C, …, O], the tick [B] and the images [B, C, …], as floats."""
        offsets = torch.arange(1 - self._observed["history"], 1, device=rows.device)
        padding = None if self._observed.get("padding") == "repeat" else 0.0
        context, *images = (self._window(it, rows, offsets, padding) for it in [self._context, *self._images])
        return [context, (self.age[rows] + 1).float(), *images]

    def truth(self, rows: Tensor) -> Tensor:
        """[B, H, …, D], with NaN outside the episode."""
        steps = torch.arange(self._particle["horizon"], device=rows.device)
        return self._window(self._truth, rows, steps - self._particle.get("first_step", 0), torch.nan)

    def _window(self, values: Tensor, rows: Tensor, offsets: Tensor, padding: float | None) -> Tensor:
        inside = offsets.clamp(-self.age[rows, None], self.ticks_left[rows, None])
        window = values[rows[:, None] + inside].float()
        if padding is not None:
            window[inside != offsets] = padding
        return window

    def _read(self, episode: Episode) -> list[Tensor]:
        if not isinstance(episode, Mapping):
            raise ValueError(f"it is a {type(episode).__name__}, and must be a dict with an `observation`")
        observed, planned = self._observed["channels"], self._particle["channels"]
        grid, planned_grid = self._observed.get("shape", []), self._particle.get("shape", [])
        observation = _array(episode, "observation", [*grid, len(observed)]).float()
        low, high = _each(observation, self._observed, min=-torch.inf, max=torch.inf)
        observation = observation.where((low <= observation) & (observation <= high), torch.nan)
        following = torch.cat([observation[1:], torch.full_like(observation[:1], torch.nan)])
        columns = dict(zip(observed, following.unbind(-1), strict=True)) if grid == planned_grid else {}
        actions = self._particle.get("actions", [])
        if others := actions + [name for name in planned if name not in columns and name not in actions]:
            action = _array(episode, "action", [*planned_grid, len(others)], len(observation)).float()
            columns |= zip(others, action.unbind(-1), strict=True)
        truth = _normalised(torch.stack([columns[name] for name in planned], dim=-1), self._particle)
        context, images = _normalised(observation, self._observed), self._observed.get("images", [])
        if not context.isfinite().all():
            tick = context.isfinite().flatten(1).all(dim=1).int().argmin().item()
            raise ValueError(
                f"the observation of tick {tick} is missing, not finite or outside the manifest's `min` and "
                "`max`; split the episode there"
            )
        pictures = [_array(episode, image["name"], image["shape"], len(observation)) for image in images]
        if any(picture.dtype != torch.uint8 for picture in pictures):
            raise ValueError("images must be uint8, as a bench sends them")
        return [context, truth.where(truth.isfinite(), torch.nan), *pictures]


def _array(episode: Episode, name: str, row: list[int], ticks: int | None = None) -> Tensor:
    if name not in episode:
        raise ValueError(f"it has no `{name}`, only {list(episode)}")
    array = np.array(episode[name], order="C", ndmin=1)
    shape = (len(array) if ticks is None else ticks, *row)
    # The channels of a grid may also lie flat, as they do on the wire, and a lone one needs no axis.
    if array.shape not in (shape, (shape[0], np.prod(row))) and (*array.shape, 1) != shape:
        raise ValueError(f"`{name}` has shape {list(array.shape)}, but the manifest makes it {list(shape)}")
    return torch.from_numpy(array.reshape(shape))


def _each(like: Tensor, table: Table, **defaults: float) -> list[Tensor]:
    """The table's lists of a number for each channel."""
    return [like.new_tensor(table.get(key) or [default]) for key, default in defaults.items()]


def _normalised(values: Tensor, table: Table) -> Tensor:
    values = values.log() if table.get("transform") == "log" else values
    mean, scale = _each(values, table, mean=0, scale=1)
    clip = table.get("clip", torch.inf)
    return ((values - mean) / scale).clamp(-clip, clip)
