"""The commands that train: `fit` learns a user's logs, and `MODEL` makes a shipped model."""

import argparse
import json
import sys
from pathlib import Path

import torch

from . import baselines
from .baselines.budget import DEFAULT_SECONDS, Budget
from .fitting.command import fit
from .fitting.options import Options, add_options, add_seed_and_effort
from .fitting.summary import summary
from .forecast import burgers, lorenz, maze, walk, weather
from .pusht import stages as pusht
from .run import Run
from .smoke import task as smoke
from .spill import regulation
from .spill import stages as spill

MODELS = {"spill": spill.make, "spill-regulate": regulation.make, "smoke": smoke.make}
MODELS |= dict.fromkeys(["pusht", "pusht-image", "pusht-pfm"], pusht.make)
MODELS |= {"burgers": burgers.make, "lorenz": lorenz.make, "walk": walk.make, "weather": weather.make}
MODELS |= dict.fromkeys(maze.MAZES, maze.make)


def train() -> None:
    parser = _parser()
    # argparse would take a value such as -1e3 for an option.
    words = iter(sys.argv[1:])
    options = parser.parse_args([f"{it}={next(words, '')}" if it == "--missing" else it for it in words])
    is_pusht = MODELS.get(options.model) is pusht.make
    if getattr(options, "demos", None) and not is_pusht:
        parser.error("--demos is only for the PushT models")
    if options.model in MODELS and options.data and options.model != "weather":
        parser.error("--data is only for the weather model")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if options.model == "fit":
        report = fit(Options.of(options), device)
        print(json.dumps(report) if options.json else summary(report), flush=True)
        for warning in report["warnings"]:
            print(f"warning: {warning}", file=sys.stderr)
    elif getattr(options, "objective", None):
        _make_baseline(options, device)
    elif getattr(options, "seconds", None) is not None or getattr(options, "renoise", None) is not None:
        parser.error("--seconds and --renoise need --objective")
    else:
        work = options.work or Path("runs", "pusht" if is_pusht else options.model)
        out = options.out or work / options.model
        print(f"training on {device}", file=sys.stderr)
        run = Run(options.model, options.seed, options.effort, work, out, device, options.demos, options.data)
        MODELS[options.model](run)


def _make_baseline(options: argparse.Namespace, device: torch.device) -> None:
    # Idle threads spin, which would count as training time.
    torch.set_num_threads(1)
    work = options.work or baselines.WORK / options.model
    out = options.out or work / baselines.bundle_name(options.objective, options.renoise)
    run = Run(options.model, options.seed, options.effort, work, out, device)
    seconds = DEFAULT_SECONDS if options.seconds is None else options.seconds
    baselines.make(Budget(run, seconds), options.objective, options.renoise)
    print(f"wrote {out}; score it with `sbfm eval {run.model} --method {options.objective} --bundle {out}`")


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    add_seed_and_effort(common)
    parser = argparse.ArgumentParser(prog="sbfm-train", description="Train a model and export its bundle.")
    commands = parser.add_subparsers(dest="model", required=True)
    fitting = commands.add_parser("fit", parents=[common], help="learn your own logs")
    logs = "tables, .npy or .npz files, recordings, HDF5 or MAT files, or ROS bags"
    fitting.add_argument("data", type=Path, nargs="+", metavar="DATA", help=logs)
    add_options(fitting)
    # It is listed here for the help. The reader parses its options itself.
    commands.add_parser("convert", help="read logs as `sbfm convert` does, and also HDF5, MAT and ROS bags")
    for model in MODELS:
        add = commands.add_parser(model, parents=[common], help="make this shipped model").add_argument
        if task := baselines.TASKS.get(model):
            add("--objective", choices=task.OBJECTIVES, help=f"make a baseline, in {baselines.WORK / model}")
            add("--seconds", type=float, help=f"a baseline's CPU time (default: {DEFAULT_SECONDS:g})")
            add("--renoise", type=float, help="a baseline's re-noise level, if not the recipe's")
        add("--work", type=Path, help="data and checkpoints to resume (default: runs/MODEL or runs/pusht)")
        add("--out", type=Path, help="the bundle's folder (default: WORK/MODEL)")
        add("--demos", type=Path, metavar="F.npz", help="PushT demonstrations to start from")
        add("--data", type=Path, metavar="F.npz", help="the weather model's recorded fields")
    return parser
