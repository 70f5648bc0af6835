"""Everything that decides a trained model, apart from the seed."""

from dataclasses import dataclass, replace

from ..optimise import Schedule

PERIOD_S = 1e-4


@dataclass(frozen=True)
class Recipe:
    plant: str
    channel: str
    unit: str
    observed_range: tuple[float, float]
    """A sample outside this counts as missing."""
    forecast_range: tuple[float, float]
    """A particle outside this has diverged."""
    min_spread: float
    """Particles whose 5 to 95 % band is on average narrower than this have collapsed."""
    episodes: int
    episode_ticks: int
    history: int
    horizon: int
    context_width: int
    particle_width: int
    taps: int
    prior_steps: int
    renoise: float
    prior: Schedule
    algorithm1: Schedule
    energy: Schedule
    pool_episodes: int
    pool_particles: int

    def scaled(self, effort: float) -> "Recipe":
        """The same model from a share of the data and the optimiser steps."""
        return replace(
            self,
            episodes=max(64, round(self.episodes * effort)),
            prior=self.prior.scaled(effort),
            algorithm1=self.algorithm1.scaled(effort),
            energy=self.energy.scaled(effort),
        )


RECIPE = Recipe(
    plant="spill",
    channel="intensity",
    unit="nominal",
    observed_range=(0.0, 1e3),
    forecast_range=(1e-5, 1e5),
    min_spread=0.05,
    episodes=40_000,
    # A spill and more than a horizon, so that every step of every forecast has a target.
    episode_ticks=780,
    history=256,
    horizon=300,
    context_width=48,
    particle_width=16,
    taps=9,
    prior_steps=20,
    renoise=0.3,
    prior=Schedule(steps=20_000, batch=256, learning_rate=3e-3),
    algorithm1=Schedule(steps=200, batch=256, learning_rate=3e-4),
    energy=Schedule(steps=20_000, batch=160, learning_rate=7e-4),
    pool_episodes=4096,
    pool_particles=4,
)
