"""`python score.py EPISODES [OPTIONS]` scores `loop.toml` in the environment. OPTIONS go to `sbfm run`."""

import json
import sys
from typing import Any

from detour import SIDE_PIXELS, Detour
from sbfm_bench import Bench, Runtime
from sbfm_bench.bridge import rollout, scores

PERIOD_US = 100_000
OBSERVED, ACTIONS = {"x": "", "y": ""}, {"step_x": "", "step_y": ""}
IMAGES = {"pixels": (SIDE_PIXELS, SIDE_PIXELS, 3)}
FIRST_UNSEEN_SEED = 1_000_000


def roll_out(seeds: range, *options: str) -> tuple[list[Any], dict[str, Any]]:
    """Each episode's outcome with its data, and the runtime's report."""
    with (
        Runtime("loop.toml", *options) as runtime,
        Bench(runtime.link, PERIOD_US, OBSERVED, ACTIONS, images=IMAGES) as bench,
    ):
        played = [rollout(Detour(), bench, seed, lambda it: [it["position"], it["pixels"]]) for seed in seeds]
    return played, runtime.report


if __name__ == "__main__":
    played, report = roll_out(range(FIRST_UNSEEN_SEED, FIRST_UNSEEN_SEED + int(sys.argv[1])), *sys.argv[2:])
    found = scores(outcome for outcome, _ in played)
    print(json.dumps({"nfe": report["nfe"], "plan_us": report["plan_us"], **found}))
