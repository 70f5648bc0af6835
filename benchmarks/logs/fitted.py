"""`sbfm-train fit` with its defaults, played through the runtime."""

from pathlib import Path

import numpy as np
import sbfm
import sbfm_train

from .scores import SHARES
from .signals import Array, Problem, Trial

PARTICLES = 1000


def fit(problem: Problem, out: Path, seed: int, effort: float) -> None:
    names = problem.logs.channels
    roles = {"channels": names[: problem.channels], "known": names[problem.channels :]}
    sbfm_train.fit(
        problem.logs, out, **roles, horizon=problem.horizon, seed=seed, effort=effort, overwrite=True
    )


def play(bundle: Path, trial: Trial, adapts: bool) -> tuple[Array, Array]:
    """The quantiles of a trial's rows, and the lowest and the highest particle."""
    wanted, found = set(trial.rows.tolist()), []
    with sbfm.Filter(bundle, particles=PARTICLES, settings={"adaptation.on": adapts}) as loop:
        loop.begin()
        for row, sample in enumerate(trial.values[: max(wanted) + 1]):
            loop.step(sample)
            if row in wanted:
                if (particles := loop.particles) is None:
                    raise RuntimeError(f"tick {row} of {trial.name} has no valid forecast")
                ordered = np.sort(np.moveaxis(particles, 0, -1))
                found.append(ordered[..., [0, *np.round(SHARES * (PARTICLES + 1) - 1).astype(int), -1]])
    quantiles = np.array(found, dtype=float)
    return quantiles[..., 1:-1], quantiles[..., [0, -1]]
