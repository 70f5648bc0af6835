"""The smoke and the spill regulator beside their baselines, on our own simulators."""

import argparse
import json
import subprocess

SMOKE_METHODS = {
    "SBFM": [],
    "Warm start": ["--method=warm-start"],
    "Prior, 20 steps": ["--method=prior", "--steps=20"],
    "Expert": ["--method=expert"],
    "Two-phase rule": ["--method=two-phase"],
    "Constant wind": ["--method=wind"],
}
SMOKE_SCORES = ("leakage", "absorb_leakage", "arrived")
REGULATORS = {
    "No control": ["--method=idle"],
    "PID": ["--method=pid"],
    "Linear predictive": ["--method=expert"],
    "SBFM": [],
}
SPILLS = {
    "As trained": [],
    "Mains at 50 Hz": ["mains_hz=50.0"],
    "Mains at 63 Hz": ["mains_hz=63.0"],
    "Disturbance × 0.7": ["disturbance_scale=0.7"],
    "Disturbance × 1.3": ["disturbance_scale=1.3"],
    "Monitor noise × 5": ["monitor_noise=0.15"],
    "Corrector gain × 0.7": ["corrector_gain=0.7"],
    "Corrector gain × 1.5": ["corrector_gain=1.5"],
    "No lag in the beam pipe": ["pipe_cutoff_hz=1e6"],
}


def scores(config: str, episodes: int, seed: int, options: list[str]) -> dict[str, float]:
    command = ["sbfm", "eval", config, f"--episodes={episodes}", f"--seed={seed}", "--json", *options]
    found: dict[str, float] = json.loads(subprocess.check_output(command))["scores"]
    return found


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def smoke(episodes: int, seed: int) -> None:
    row("Maps", "Method", *(f"`{name}`" for name in SMOKE_SCORES))
    row(*["---"] * (2 + len(SMOKE_SCORES)))
    for maps, config in [("Fixed", "smoke"), ("Random", "smoke-random")]:
        for method, options in SMOKE_METHODS.items():
            found = scores(config, episodes, seed, options)
            row(
                maps, method, *(f"{found[name]:.4f} ± {found[f'{name}_stderr']:.4f}" for name in SMOKE_SCORES)
            )


def regulation(episodes: int, seed: int) -> None:
    row("Plant", *REGULATORS)
    row(*["---"] * (1 + len(REGULATORS)))
    for plant, settings in SPILLS.items():
        moved = [f"--set=plant.{setting}" for setting in settings]
        found = [
            scores("spill-regulate", episodes, seed, [*moved, *options]) for options in REGULATORS.values()
        ]
        row(plant, *(f"{each['duty_factor']:.3f} ({each['mean_rate']:.2f})" for each in found))


def main() -> None:
    tables = {"smoke": (smoke, 200), "regulation": (regulation, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--episodes", type=int, help="default: 200 of the smoke, or 1,000 spills")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    table, episodes = tables[options.table]
    table(options.episodes or episodes, options.seed)


if __name__ == "__main__":
    main()
