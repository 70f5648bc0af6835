"""One stage's optimiser loop, with a progress bar and checkpoints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

CHECKPOINT_STEPS = 1000
WARM_UP_SHARE = 0.02


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float

    def scaled(self, effort: float) -> "Schedule":
        return replace(self, steps=max(2, round(self.steps * effort)))


def optimise(trained: nn.Module, loss: Callable[[], Tensor], schedule: Schedule, checkpoint: Path) -> None:
    """Minimises `loss` over `trained`, going on from `checkpoint` exactly as if it had never stopped."""
    optimiser = torch.optim.AdamW(trained.parameters(), weight_decay=0.01, fused=True)
    on_gpu = next(trained.parameters()).is_cuda
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        done = saved["done"]
        trained.load_state_dict(saved["trained"])
        optimiser.load_state_dict(saved["optimiser"])
        torch.set_rng_state(saved["rng"])
        if on_gpu:
            torch.cuda.set_rng_state_all(saved["gpu_rng"])

    steps = range(done, schedule.steps)
    progress = tqdm(steps, desc=checkpoint.stem, initial=done, total=schedule.steps, mininterval=1)
    for step in progress:
        share = (step + 0.5) / schedule.steps
        rate = min(share / WARM_UP_SHARE, (1 + math.cos(math.pi * share)) / 2)
        optimiser.param_groups[0]["lr"] = schedule.learning_rate * rate
        optimiser.zero_grad()
        value = loss()
        torch.autograd.backward(value)
        nn.utils.clip_grad_norm_(trained.parameters(), 1.0, error_if_nonfinite=True, foreach=True)
        optimiser.step()
        if step % 100 == 0:
            progress.set_postfix(loss=f"{value.item():.4f}", refresh=False)
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == schedule.steps:
            state = {
                "done": step + 1,
                "trained": trained.state_dict(),
                "optimiser": optimiser.state_dict(),
                "rng": torch.get_rng_state(),
                "gpu_rng": torch.cuda.get_rng_state_all() if on_gpu else [],
            }
            partial = checkpoint.with_suffix(".partial")
            torch.save(state, partial)
            partial.replace(checkpoint)
