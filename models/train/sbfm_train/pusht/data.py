"""Ticks of PushT, each with the plan to imitate."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor

from ..runtime import TrainingError
from . import geometry
from .recipe import HORIZON


@dataclass(frozen=True)
class Ticks:
    """Whole episodes, end to end."""

    scene: Tensor
    """[T, 6]"""
    plan: Tensor
    """[T, 2, H], in the block's frame."""
    first: Tensor
    """[T]: whether the tick opens an episode."""

    def __len__(self) -> int:
        return len(self.scene)

    def draw(self, count: int) -> Tensor:
        return torch.randint(len(self), (count,), device=self.scene.device)

    def window(self, rows: Tensor) -> Tensor:
        """[B, 2, 6]: the scene a tick before, or the first one twice, and the scene."""
        return torch.stack([self.scene[rows - 1 + self.first[rows].long()], self.scene[rows]], dim=1)

    def episode(self) -> Tensor:
        return self.first.cumsum(dim=0)

    def with_mirror_image(self) -> "Ticks":
        flip = self.plan.new_tensor([[-1.0], [1.0]])
        return joined([self, Ticks(geometry.mirrored_scene(self.scene), flip * self.plan, self.first)])


def joined(parts: Sequence[Ticks]) -> Ticks:
    return Ticks(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Ticks)))


def scene_from_pixels(state: Tensor) -> Tensor:
    """From the plant's five channels [..., 5], as it reports them."""
    return geometry.scene_of(torch.cat([geometry.from_pixels(state[..., :4]), state[..., 4:]], dim=-1))


def simulated(file: Path, device: torch.device) -> Ticks:
    """From `sbfm simulate`, with the expert's plans."""
    with np.load(file) as arrays:
        state, plan = (torch.from_numpy(arrays[name]).to(device) for name in ("observation", "plan"))
    played = state[..., 0].isfinite()
    first = torch.arange(state.shape[1], device=device).expand_as(played) == 0
    return _ticks(state[played], plan[played], first[played])


def demonstrated(file: Path, device: torch.device) -> Ticks:
    """From the Diffusion Policy authors' arrays. A plan is the next actions, the last one repeated."""
    try:
        with np.load(file) as arrays:
            state, action = (torch.from_numpy(arrays[name]).float() for name in ("state", "action"))
            ends = torch.from_numpy(arrays["episode_ends"]).long()
        lengths = ends.diff(prepend=ends.new_zeros(1))
        last, rows = (ends - 1).repeat_interleave(lengths), torch.arange(len(state))
        if state.shape != (len(last), 5) or action.shape != (len(last), 2) or len(last) == 0:
            raise ValueError(f"it has {list(state.shape)} and {list(action.shape)} for {len(last)} ticks")
        if not (state.isfinite().all() and action.isfinite().all()):
            raise ValueError("some values are not finite")
    except (BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise TrainingError(
            f"{file} must be an .npz with `state` [T, 5], `action` [T, 2] and `episode_ends`: {error}"
        ) from error
    plan = action[torch.minimum(rows[:, None] + torch.arange(HORIZON), last[:, None])]
    return _ticks(state.to(device), plan.to(device), (rows == last).roll(1).to(device))


def _ticks(state: Tensor, plan: Tensor, first: Tensor) -> Ticks:
    scene = scene_from_pixels(state)
    return Ticks(scene, geometry.to_block(geometry.from_pixels(plan), scene[:, None]).mT.contiguous(), first)
