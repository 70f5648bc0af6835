"""Everything that decides the trained spill forecaster, apart from the seed."""

from dataclasses import dataclass, replace

from ..optimise import Schedule

PERIOD_S = 1e-4
PRIOR = Schedule(steps=20_000, batch=256, learning_rate=3e-3)
ALGORITHM1 = Schedule(steps=200, batch=256, learning_rate=3e-4)
ENERGY = Schedule(steps=20_000, batch=160, learning_rate=7e-4)


@dataclass(frozen=True)
class Recipe:
    plant: str = "spill"
    channel: str = "intensity"
    unit: str = "nominal"
    observed_range: tuple[float, float] = (0.0, 1e3)
    """A sample outside this counts as missing."""
    forecast_range: tuple[float, float] = (1e-5, 1e5)
    """A particle outside this has diverged."""
    min_spread: float = 0.05
    """Particles whose 5 to 95 % band is on average narrower than this have collapsed."""
    machines: int = 400
    """The episodes are of so many machines of the family, or of the default plant alone if this is 0."""
    episodes: int = 40_000
    episode_ticks: int = 780
    """A spill and more than a horizon, so that every step of every forecast has a target."""
    history: int = 256
    horizon: int = 300
    context_width: int = 48
    context_blocks: int = 2
    particle_width: int = 16
    taps: int = 9
    prior_steps: int = 20
    renoise: float = 0.3
    prior: Schedule = PRIOR
    algorithm1: Schedule = ALGORITHM1
    energy: Schedule = ENERGY
    pool_episodes: int = 4096
    pool_particles: int = 4

    def scaled(self, effort: float) -> "Recipe":
        """The same model from a share of the data and the optimiser steps."""
        return replace(
            self,
            machines=min(self.machines, max(4, round(self.machines * effort))),
            episodes=max(64, round(self.episodes * effort)),
            prior=self.prior.scaled(effort),
            algorithm1=self.algorithm1.scaled(effort),
            energy=self.energy.scaled(effort),
        )


RECIPE = Recipe()
ONE_MACHINE = Recipe(machines=0, context_blocks=0)
"""For comparing methods, where the plant and its exact posterior are given."""
