"""`sbfm-train MODEL`: simulates, trains, exports and scores one model."""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch

from .episodes import Episodes
from .export import export_bundle
from .recipe import RECIPES, Recipe
from .runtime import TrainingError, sbfm
from .stages import train

TRAINING_SEED_OFFSET = 2**40
"""Keeps training episodes apart from those of the small seeds that people evaluate with."""
SCORED_EPISODES = 100


def main() -> None:
    parser = argparse.ArgumentParser(prog="sbfm-train", description="Train a model and export its bundle.")
    parser.add_argument("model", choices=sorted(RECIPES))
    parser.add_argument(
        "--work", type=Path, help="data and checkpoints, to resume from (default: runs/MODEL)"
    )
    parser.add_argument("--out", type=Path, help="the bundle's folder (default: WORK/bundle)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the data and the steps")
    options = parser.parse_args()
    if not 0 < options.effort <= 100 or not 0 <= options.seed < TRAINING_SEED_OFFSET:
        parser.error("--effort must be above 0 and at most 100, and --seed from 0 to 2^40")
    work = options.work or Path("runs", options.model)
    try:
        run(RECIPES[options.model].scaled(options.effort), options.seed, work, options.out or work / "bundle")
    except (TrainingError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        sys.exit("stopped; the same command goes on from the last checkpoint")


def run(recipe: Recipe, seed: int, work: Path, out: Path) -> None:
    _claim(work, f"seed {seed}\n{recipe}\n")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    print(f"training on {device}", file=sys.stderr)
    data = Episodes(_simulate(recipe, seed, work).to(device), recipe.history, recipe.horizon)
    export_bundle(*train(data, recipe, seed, work), data, recipe, out)

    print(f"wrote {out}; energy score on {SCORED_EPISODES} unseen episodes:")
    for method in ("sbfm", "exact"):
        report = sbfm(
            "eval", recipe.plant, "--bundle", out, "--method", method, "--episodes", SCORED_EPISODES
        )
        print(f"  {method:6} {report['scores']['energy']:.4f}")


def _claim(work: Path, settings: str) -> None:
    """Refuses to mix checkpoints of different settings."""
    work.mkdir(parents=True, exist_ok=True)
    stamp = work / "settings.txt"
    if stamp.exists() and stamp.read_text(encoding="utf-8") != settings:
        raise TrainingError(f"{work} holds a run with other settings; delete it, or pass another --work")
    stamp.write_text(settings, encoding="utf-8")


def _simulate(recipe: Recipe, seed: int, work: Path) -> torch.Tensor:
    file = work / "episodes.npz"
    if not file.exists():
        size = ("--episodes", recipe.episodes, "--ticks", recipe.episode_ticks)
        sbfm("simulate", recipe.plant, *size, "--seed", TRAINING_SEED_OFFSET + seed, "--out", file)
    with np.load(file) as arrays:
        return torch.from_numpy(arrays["observation"]).squeeze(2)
