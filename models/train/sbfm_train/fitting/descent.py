"""A run of the optimiser that ends with the weights that validated best."""

import copy
import itertools
import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from ..optimise import Method, Schedule, optimise

VALIDATIONS = 10


def optimise_best(
    trained: nn.Module,
    loss: Callable[[], Tensor],
    held_loss: Callable[[], Tensor],
    schedule: Schedule,
    method: Method,
    title: str,
) -> tuple[float, int]:
    """Returns the least held loss, and the steps that led to it. That may be none."""
    least, best, best_step, steps = math.inf, trained.state_dict(), 0, itertools.count()

    def validate(step: int) -> None:
        nonlocal least, best, best_step
        trained.eval()
        # The same noise each time, so that only the weights differ.
        with torch.no_grad(), torch.random.fork_rng():
            torch.manual_seed(0)
            if (found := held_loss().item()) < least:
                least, best, best_step = found, copy.deepcopy(trained.state_dict()), step
        trained.train()

    def watched_loss() -> Tensor:
        if (step := next(steps)) % math.ceil(schedule.steps / VALIDATIONS) == 0:
            validate(step)
        return loss()

    with tempfile.TemporaryDirectory(prefix="sbfm-fit-") as folder:
        optimise(trained, watched_loss, schedule, Path(folder, f"{title}.pt"), method)
    validate(schedule.steps)
    trained.load_state_dict(best)
    trained.eval()
    return least, best_step
