"""Everything that decides a trained policy, apart from its task's own code and the seed."""

from dataclasses import dataclass, replace

from ..optimise import Schedule


@dataclass(frozen=True, kw_only=True)
class Design:
    """Of the networks, and of how their particles are carried."""

    history: int
    pads_by_repeating: bool
    features: int
    horizon: int
    channels: int
    """Of a plan, as the flow has it."""
    replan_ticks: int
    """As in the task's config, as is the step of a plan that is played first."""
    first_played: int
    fading_steps: float
    """How quickly steps count for less, away from the first that is played."""

    code_width: int
    code_blocks: int
    head_width: int
    head_blocks: int
    prior_steps: int
    """For an episode's first plan, and for the prior's own rollouts."""
    renoise: float
    update_steps: tuple[int, ...] = (1,)
    """The numbers of solver steps that the update is trained for."""
    spread: float = 0.2
    """About how far plans lie from the head's first guess."""
    pool_episodes: int


@dataclass(frozen=True, kw_only=True)
class Recipe(Design):
    expert: Schedule
    rounds: tuple[Schedule, ...]
    """Before each, the model drives the plant and the expert labels the states that it reaches."""
    expert_episodes: int
    round_episodes: int
    episodes_a_file: int
    episode_ticks: int
    expert_settings: tuple[str, ...]
    """`[plant]` settings that disturb the expert, or it would never show how to recover."""
    rollout_settings: tuple[str, ...]

    def scaled(self, effort: float) -> "Recipe":
        """The same model from a share of the data and the optimiser steps."""
        return replace(
            self,
            expert=self.expert.scaled(effort),
            rounds=tuple(schedule.scaled(effort) for schedule in self.rounds),
            expert_episodes=scaled_episodes(self.expert_episodes, effort),
            round_episodes=scaled_episodes(self.round_episodes, effort),
        )


def scaled_episodes(episodes: int, effort: float) -> int:
    return max(8, round(episodes * effort))
