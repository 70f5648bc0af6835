"""One stage's optimiser loop, with a progress bar and checkpoints."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

CHECKPOINT_STEPS = 1000
WARM_UP_SHARE = 0.02

Method = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch: int
    learning_rate: float

    def scaled(self, effort: float) -> "Schedule":
        return replace(self, steps=max(2, round(self.steps * effort)))


def scaled_episodes(episodes: int, effort: float) -> int:
    return max(8, round(episodes * effort))


def adam(weights: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, weight_decay=0.01, fused=True)


def optimise(
    trained: nn.Module,
    loss: Callable[[], Tensor],
    schedule: Schedule,
    checkpoint: Path,
    method: Method = adam,
) -> None:
    """Minimises `loss` over `trained`, going on from `checkpoint` exactly as if it had never stopped."""
    optimiser = method(trained.parameters())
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
    progress = tqdm(
        steps, desc=checkpoint.stem, initial=done, total=schedule.steps, mininterval=1, disable=None
    )
    for step in progress:
        value = _descend(optimiser, loss, schedule.learning_rate, (step + 0.5) / schedule.steps)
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
            save_whole(state, checkpoint)


def save_whole(value: object, file: Path) -> None:
    """Saves under another name first, so that a run that is stopped leaves no half of a file."""
    partial = file.with_name(f"{file.name}.partial")
    torch.save(value, partial)
    partial.replace(file)


def optimise_for(
    seconds: float,
    trained: nn.Module,
    loss: Callable[[], Tensor],
    learning_rate: float,
    name: str,
    method: Method,
) -> None:
    """The same descent for a span of CPU time, to compare objectives whose steps differ in cost."""
    optimiser, start = method(trained.parameters()), time.process_time()
    with tqdm(desc=name, mininterval=1, disable=None) as progress:
        while (share := (time.process_time() - start) / seconds) < 1:
            value = _descend(optimiser, loss, learning_rate, share)
            progress.set_postfix_str(f"{share:.0%}, loss={value.item():.4f}", refresh=False)
            progress.update()


def _descend(
    optimiser: torch.optim.Optimizer, loss: Callable[[], Tensor], peak_rate: float, share: float
) -> Tensor:
    """One step, at `share` of the way through a warm-up and a cosine decay."""
    group = optimiser.param_groups[0]
    group["lr"] = peak_rate * min(share / WARM_UP_SHARE, (1 + math.cos(math.pi * share)) / 2)
    optimiser.zero_grad()
    value = loss()
    torch.autograd.backward(value)
    nn.utils.clip_grad_norm_(group["params"], 1.0, error_if_nonfinite=True, foreach=True)
    optimiser.step()
    return value
