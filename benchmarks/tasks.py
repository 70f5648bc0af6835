"""The paper's other tasks beside their peers: a table for the page of each."""

import argparse
import math
from pathlib import Path

from control import row, scores

PRIOR = {"Prior, 10 steps": ["--method=prior"], "Prior, 1 step": ["--method=prior", "--steps=1"]}
FORECAST_SCORES = ("energy", "rmse", "particle_rmse", "coverage_error")
LORENZ_LEVELS_DB = (-10, 0, 10, 20)
LORENZ_METHODS = {
    "SBFM": [],
    "SBFM, 10 particles": ["--particles=10"],
    "Extended Kalman": ["--method=extended-kalman"],
    "Unscented Kalman": ["--method=unscented-kalman"],
    "Bootstrap, 1,000 particles": ["--method=particle-filter"],
    "Measurement": ["--method=measurement"],
}
UNCORRECTED = "--set=adaptation.on=false"
MAZE = (
    500,
    ("return", "normalised", "arrived"),
    {"SBFM": [], "Prior, 1 step": ["--method=prior", "--steps=1"], "Waypoint follower": ["--method=expert"]},
)
TABLES: dict[str, tuple[int, tuple[str, ...], dict[str, list[str]]]] = {
    "burgers": (1000, FORECAST_SCORES, {"SBFM": [], **PRIOR, "Persistence": ["--method=persistence"]}),
    "maze-medium": MAZE,
    "maze-large": MAZE,
    "walk": (
        200,
        ("wasserstein", "wasserstein_later"),
        {
            "SBFM, 1 step, corrected online": [],
            "SBFM, 1 step": [UNCORRECTED],
            "SBFM, 3 steps": [UNCORRECTED, "--steps=3"],
            "Prior, 20 steps": [UNCORRECTED, "--method=prior"],
            "Prior, 3 steps": [UNCORRECTED, "--method=prior", "--steps=3"],
            "Prior, 1 step": [UNCORRECTED, "--method=prior", "--steps=1"],
            "Exact law": ["--method=exact"],
        },
    ),
    "weather": (
        47,
        FORECAST_SCORES,
        {
            "SBFM": [],
            **PRIOR,
            "Persistence ensemble": ["--method=persistence-ensemble"],
            "Seasonal climatology": ["--method=seasonal-climatology"],
            "Persistence": ["--method=persistence"],
        },
    ),
}


def cell(value: float, error: float) -> str:
    """To the error's second digit."""
    if error == 0:
        return f"{value:g}"
    digits = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def table(task: str, episodes: int | None, seed: int, settings: list[str]) -> None:
    usual, names, methods = TABLES[task]
    row("Method", *(f"`{name}`" for name in names))
    row(*["---"] * (1 + len(names)))
    for method, options in methods.items():
        found = scores(task, episodes or usual, seed, [*settings, *options])
        row(method, *(cell(found[name], found[f"{name}_stderr"]) if name in found else "" for name in names))


def lorenz(episodes: int, seed: int) -> None:
    """In decibels of the error over all episodes, which is stricter than the mean of each one's."""
    row("Method", *(f"{level} dB" for level in LORENZ_LEVELS_DB))
    row(*["---"] * (1 + len(LORENZ_LEVELS_DB)))
    for method, options in LORENZ_METHODS.items():
        found = [
            scores("lorenz", episodes, seed, [f"--set=plant.level_db={level}", *options])
            for level in LORENZ_LEVELS_DB
        ]
        errors = [10 / math.log(10) * each["mse_stderr"] / each["mse"] for each in found]
        row(
            method,
            *(
                f"{10 * math.log10(each['mse']):.2f} ± {error:.2f}"
                for each, error in zip(found, errors, strict=True)
            ),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=[*TABLES, "lorenz"])
    parser.add_argument("--episodes", type=int, help="at least 2 (default: as on the task's page)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data", type=Path, metavar="F.npz", help="the weather's recorded fields")
    options = parser.parse_args()
    if options.task == "lorenz":
        lorenz(options.episodes or 1000, options.seed)
    else:
        settings = [f"--set=plant.file={options.data}"] if options.data else []
        table(options.task, options.episodes, options.seed, settings)


if __name__ == "__main__":
    main()
