"""`python -m sbfm_bench.gym CONFIG`: scores a PushT config in the real gym-pusht, in lockstep."""

import argparse
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import gymnasium

from .bench import Bench
from .bridge import Environment, play, scores
from .errors import BenchError
from .runtime import Runtime

PERIOD_US = 100_000
PUSHER = {"pusher_x": "px", "pusher_y": "px"}
STATE = {**PUSHER, "block_x": "px", "block_y": "px", "block_angle": "rad"}
IMAGES = {"pixels": (96, 96, 3)}
TARGET = {"target_x": "px", "target_y": "px"}
RUNTIME_KEYS = ("engine", "method", "nfe", "particles", "plan_us")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m sbfm_bench.gym",
        description="Score a PushT config in gym-pusht. Other options go to `sbfm run`, as --name=value.",
        allow_abbrev=False,
    )
    parser.add_argument("config", help="pusht, pusht-pfm, pusht-image or a config file")
    parser.add_argument("--episodes", type=int, default=50)
    parser.add_argument("--seed", type=int, default=100_000, help="the first episode's, and the runtime's")
    parser.add_argument(
        "--observe", choices=["state", "image"], help="default: image if the config's name ends in -image"
    )
    parser.add_argument("--method", help="in place of the config's")
    parser.add_argument("--steps", type=int, help="solver steps, in place of the bundle's")
    parser.add_argument("--link", help="udp://HOST:PORT or a serial device where a runtime already waits")
    parser.add_argument("--baud", type=int, default=115_200)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    options, passed_on = parser.parse_known_args()
    if options.episodes < 1 or not 0 <= options.seed < 2**63:
        parser.error("--episodes must be at least 1, and --seed from 0 to 2^63")
    chosen = {"method": options.method, "steps": options.steps, "allow.other_steps": options.steps and "true"}
    passed_on += [f"--set={key}={value}" for key, value in chosen.items() if value is not None]
    if options.link and passed_on:
        parser.error(f"with --link, give {' '.join(passed_on)} to the `sbfm run` at the other end")
    try:
        report = run(options, passed_on)
    except BenchError as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        sys.exit("stopped")
    print(json.dumps(report) if options.json else table(report))


def run(options: argparse.Namespace, passed_on: list[str]) -> dict[str, Any]:
    sees = options.observe == "image" if options.observe else Path(options.config).stem.endswith("-image")
    channels, images = (PUSHER, IMAGES) if sees else (STATE, {})

    def split(observation: Any) -> list[Any]:  # noqa: ANN401
        return [observation["agent_pos"], observation["pixels"]] if sees else [observation]

    with make_environment(sees) as environment:
        runtime = None if options.link else Runtime(options.config, f"--seed={options.seed}", *passed_on)
        link = runtime.link if runtime else options.link
        with (
            runtime or nullcontext(),
            Bench(link, PERIOD_US, channels, TARGET, images=images, baud=options.baud) as bench,
        ):
            seeds = range(options.seed, options.seed + options.episodes)
            found = scores(
                play(environment, bench, seed, split, lambda seen: split(seen)[0][:2]) for seed in seeds
            )
    about = {key: runtime.report.get(key) for key in RUNTIME_KEYS} if runtime else {}
    return {
        "config": options.config,
        "episodes": options.episodes,
        "seed": options.seed,
        **about,
        "scores": found,
    }


def make_environment(sees: bool) -> Environment:
    # pygame greets on standard output, which is for the report alone.
    os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"
    try:
        return gymnasium.make(
            "gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos" if sees else "state"
        )
    except ImportError as error:
        raise BenchError(f"gym-pusht does not load ({error}); install this package with [pusht]") from error


def table(report: dict[str, Any]) -> str:
    found = report["scores"]
    lines = [f"{key:16} {value}" for key, value in report.items() if key not in ("scores", "plan_us")]
    for name in (name for name in found if not name.endswith("_stderr")):
        error = f" ± {found[f'{name}_stderr']:.4f}" if f"{name}_stderr" in found else ""
        lines.append(f"{name:16} {found[name]:.4f}{error}")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
