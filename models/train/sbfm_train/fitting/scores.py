"""Scores from the runtime itself: the choice of the re-noise level, and the verdict."""

import math
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ..runtime import sbfm

BASELINES = {"persistence": "persistence", "linear": "the linear predictor"}
MARGIN = 0.01
"""Energy scores within this share of each other count as the same."""
COVERAGE_MARGIN = 0.005
"""The band is calibrated for fresh particles. A level may hold so much less of the truths than they do."""
LEAST_COVERAGE = 0.85
MOST_RMSE_RATIO = 1.25
"""Of the model's mean over the worse baseline's. Heavy tails can spoil the mean of a few particles."""


@dataclass(frozen=True)
class Scorer:
    bundle: Path
    warm_up: int
    particles: int
    seed: int

    def __call__(self, data: Path, *more: object, is_quiet: bool = False) -> dict[str, Any]:
        settings = ("--warm-up", self.warm_up, "--particles", self.particles, "--seed", self.seed)
        return sbfm("forecast", self.bundle, data, *settings, *more, is_quiet=is_quiet)


def overall(report: dict[str, Any], score: str) -> float:
    """The geometric mean over the channels that change, in which their units cancel."""
    channels = report["channels"].values()
    values = [it["model"].get(score, 0) for it in channels if it["persistence"].get("energy", 0) > 0]
    return math.exp(fmean(map(math.log, values))) if values and min(values) > 0 else 0.0


def choose_level(tried: dict[float, dict[str, float]]) -> float:
    """Of the calibrated levels with the best energy score, the one whose forecasts jump least."""
    least = tried[max(tried)]["coverage_90"] - COVERAGE_MARGIN
    tried = {level: scores for level, scores in tried.items() if scores["coverage_90"] >= least}
    best = min(scores["energy"] for scores in tried.values())
    good = [level for level, scores in tried.items() if scores["energy"] <= (1 + MARGIN / 2) * best]
    return min(good, key=lambda level: tried[level]["jump"])


def shortfalls(report: dict[str, Any]) -> list[str]:
    """Says where the model is not to be preferred, or not to be trusted."""
    found = []
    for baseline, title in BASELINES.items():
        unbeaten = [
            f"`{name}`"
            for name, it in report["channels"].items()
            if not it["model"].get("energy", math.inf) < (1 - MARGIN) * it[baseline].get("energy", 0)
        ]
        if unbeaten:
            found.append(f"the model does not beat {title} on {', '.join(unbeaten)}")
    for name, it in report["channels"].items():
        model, rivals = it["model"], [it[baseline].get("rmse", 0) for baseline in BASELINES]
        if min(rivals) > 0 and model.get("rmse", 0) > MOST_RMSE_RATIO * max(rivals):
            found.append(f"the mean forecast of `{name}` is far worse than the baselines'; use its median")
        if model.get("coverage_90", 1) < LEAST_COVERAGE:
            found.append(f"the band of `{name}` held only {model['coverage_90']:.0%} of the test part")
    invalid, episodes = report["counters"]["invalid_answers"], report["episodes"]
    # With actions, an episode's first sample is never whole.
    if invalid > episodes:
        found.append(f"{invalid} of {report['ticks']} test ticks had no valid answer")
    return found
