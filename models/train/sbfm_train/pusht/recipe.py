"""Everything that decides a trained PushT model, apart from the seed and the demonstrations."""

from dataclasses import dataclass, replace

from ..optimise import Schedule

HORIZON = 16
REPLAN_TICKS = 4
"""As in the shipped configs."""


@dataclass(frozen=True)
class Recipe:
    code_width: int
    code_blocks: int
    head_width: int
    head_blocks: int
    log_variance_bounds: tuple[float, float]
    prior_steps: int
    """For an episode's first plan."""
    posterior_steps: int
    renoise: float
    lambda0: float
    demonstrations: Schedule
    expert: Schedule
    rounds: tuple[Schedule, ...]
    """Before each, the model drives the plant and the expert labels the states that it reaches."""
    expert_episodes: int
    round_episodes: int
    episode_ticks: int
    pool_episodes: int
    vision: Schedule
    vision_episodes: int

    def scaled(self, effort: float) -> "Recipe":
        """The same model from a share of the data and the optimiser steps."""
        return replace(
            self,
            demonstrations=self.demonstrations.scaled(effort),
            expert=self.expert.scaled(effort),
            rounds=tuple(schedule.scaled(effort) for schedule in self.rounds),
            vision=self.vision.scaled(effort),
            expert_episodes=max(16, round(self.expert_episodes * effort)),
            round_episodes=max(16, round(self.round_episodes * effort)),
            vision_episodes=max(16, round(self.vision_episodes * effort)),
        )


RECIPE = Recipe(
    code_width=128,
    code_blocks=3,
    head_width=64,
    head_blocks=2,
    # The paper's lower bound is −3, but an expert's plans vary far less than people's.
    log_variance_bounds=(-8.0, 3.0),
    prior_steps=4,
    posterior_steps=20,
    renoise=0.5,
    lambda0=0.1,
    demonstrations=Schedule(steps=2_000, batch=512, learning_rate=4e-3),
    expert=Schedule(steps=6_000, batch=1024, learning_rate=5e-3),
    rounds=(
        Schedule(steps=4_000, batch=1024, learning_rate=3e-3),
        Schedule(steps=6_000, batch=1024, learning_rate=2e-3),
    ),
    expert_episodes=12_000,
    round_episodes=4_000,
    episode_ticks=100,
    pool_episodes=16_384,
    vision=Schedule(steps=12_000, batch=48, learning_rate=4e-3),
    vision_episodes=1_280,
)
