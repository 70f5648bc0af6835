"""Plays episodes of a Gymnasium environment through a bench."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .bench import Bench, Status

Environment = gymnasium.Env[Any, Any]
Split = Callable[[Any], Sequence[ArrayLike]]
"""From an observation of the environment to the arguments of `Bench.step`: the channels, then the images."""


@dataclass
class Episode:
    score: float = -math.inf
    """The largest reward."""
    total_reward: float = 0.0
    success: bool = False
    """Whether the environment ever reported `is_success`."""
    steps: int = 0
    invalid_answers: int = 0


def play(
    environment: Environment,
    bench: Bench,
    seed: int,
    split: Split = lambda observation: [observation],
    idle: Callable[[Any], ArrayLike] | None = None,
    on_step: Callable[[Any, NDArray[Any]], object] = lambda observation, action: None,
) -> Episode:
    """`idle` gives the action for an observation until the first answer takes effect, if the latency is
    above one tick. Unless given, that action is zero. `on_step` sees each observation and its action."""
    observation, _ = environment.reset(seed=seed)
    episode, is_over, in_force = Episode(), False, None
    bench.begin()
    while not is_over:
        answer, space = bench.step(*split(observation)), environment.action_space
        # When the runtime has no command to give, the last one stands.
        in_force = in_force if answer.action is None else answer.action
        action = in_force if in_force is not None else idle(observation) if idle else None
        shaped = np.zeros(space.shape or ()) if action is None else np.reshape(action, space.shape or ())
        on_step(observation, shaped)
        observation, reward, terminated, truncated, info = environment.step(shaped.astype(space.dtype))
        episode.score = max(episode.score, float(reward))
        episode.total_reward += float(reward)
        episode.success |= bool(info.get("is_success"))
        episode.steps += 1
        episode.invalid_answers += answer.status >= Status.INVALID
        is_over = terminated or truncated
    bench.end()
    return episode


def rollout(
    environment: Environment,
    bench: Bench,
    seed: int,
    split: Split = lambda observation: [observation],
    idle: Callable[[Any], ArrayLike] | None = None,
) -> tuple[Episode, dict[str, NDArray[Any]]]:
    """As `play`, and also the episode as training takes it: `observation`, each image and `action`."""
    rows: list[list[NDArray[Any]]] = []

    def keep(observation: object, action: NDArray[Any]) -> None:
        # Copies, since an environment may fill the same arrays again.
        channels, *images = map(np.array, split(observation))
        rows.append([channels.ravel(), *images, action.flatten()])

    episode = play(environment, bench, seed, split, idle, keep)
    columns = map(np.stack, zip(*rows, strict=True))
    return episode, dict(zip(["observation", *bench.images, "action"], columns, strict=True))


def scores(episodes: Iterable[Episode]) -> dict[str, float]:
    """The mean of each field and, from two episodes on, its standard error as `NAME_stderr`."""
    rows, found = [asdict(episode) for episode in episodes], {}
    for name in rows[0] if rows else ():
        values = [float(row[name]) for row in rows]
        found[name] = statistics.fmean(values)
        if len(values) > 1:
            found[f"{name}_stderr"] = statistics.stdev(values) / math.sqrt(len(values))
    return found
