"""Every method on PushT: its score in gym-pusht, and the time of one plan on this machine."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Row = tuple[str, str, list[str]]
"""A label, a config, and options that `sbfm run` and `sbfm check` both take."""

PFM_METHODS = {"PFM ODE": "pfm-ode", "PFM isotropic SDE": "pfm-isotropic", "PFM SDE": "pfm-sde"}


def from_noise(flow_matching: list[str], posterior: list[str]) -> list[Row]:
    methods = [("Flow matching", "pusht", ["--set=method=prior", *flow_matching])]
    methods += [
        (label, "pusht-pfm", [f"--set=method={name}", *posterior]) for label, name in PFM_METHODS.items()
    ]
    return [
        (
            f"{label}, {steps} steps",
            config,
            [*options, f"--set=steps={steps}", "--set=allow.other_steps=true"],
        )
        for steps in (20, 50)
        for label, config, options in methods
    ]


def shipped() -> list[Row]:
    return [
        ("SBFM", "pusht", []),
        ("SBFM from images", "pusht-image", []),
        ("Warm start", "pusht", ["--set=method=warm-start"]),
        *from_noise([], []),
        ("SBFM, 8 steps of each plan played", "pusht", ["--set=planning.every=8"]),
        ("SBFM, 1 tick of added delay", "pusht", ["--set=latency_ticks=2"]),
        ("SBFM, 3 ticks of added delay", "pusht", ["--set=latency_ticks=4"]),
    ]


def as_in_the_paper(work: Path) -> list[Row]:
    played = ["--set=planning.every=8", "--set=planning.seam_ticks=0"]
    return from_noise(*([f"--bundle={work / f'{name}-demonstrations'}", *played] for name in ("sbfm", "pfm")))


def report(*command: object) -> dict[str, Any]:
    printed: dict[str, Any] = json.loads(subprocess.check_output([*map(str, command), "--json"]))
    return printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=100_000)
    parser.add_argument("--only", default="", help="just the rows whose label holds this")
    parser.add_argument(
        "--demonstrations",
        type=Path,
        metavar="WORK",
        help="score the models that sbfm-train left in WORK after the demonstrations alone",
    )
    options = parser.parse_args()
    gym = (sys.executable, "-m", "sbfm_bench.gym", "--episodes", options.episodes, "--seed", options.seed)

    print("| Method | Calls | Score | Success | Steps | Plan, µs |\n|---|---|---|---|---|---|")
    for label, config, settings in (
        as_in_the_paper(options.demonstrations) if options.demonstrations else shipped()
    ):
        if options.only not in label:
            continue
        played, timed = (
            report(*gym, config, *settings),
            report("sbfm", "check", config, "--back-to-back", "--engine=tract", *settings),
        )
        scores = played["scores"]
        cells = [
            f"{scores[name]:.{digits}f} ± {scores[f'{name}_stderr']:.{digits}f}"
            for name, digits in [("score", 4), ("success", 3), ("steps", 0)]
        ]
        print(
            f"| {label} | {played['nfe']} | {' | '.join(cells)} | {timed['tick_us']['p50']:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
