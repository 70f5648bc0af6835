"""`sbfm-train MODEL`: simulates, trains, exports and scores one model."""

import argparse
import sys
from pathlib import Path

import torch

from .pusht import stages as pusht
from .run import SEED_LIMIT, Run
from .runtime import TrainingError
from .smoke import task as smoke
from .spill import regulation
from .spill import stages as spill

MODELS = {"spill": spill.make, "spill-regulate": regulation.make, "smoke": smoke.make}
MODELS |= dict.fromkeys(["pusht", "pusht-image", "pusht-pfm"], pusht.make)


def main() -> None:
    parser = argparse.ArgumentParser(prog="sbfm-train", description="Train a model and export its bundle.")
    parser.add_argument("model", choices=MODELS)
    parser.add_argument(
        "--work", type=Path, help="data and checkpoints, to resume from (default: runs/MODEL or runs/pusht)"
    )
    parser.add_argument("--out", type=Path, help="the bundle's folder (default: WORK/MODEL)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="multiplies the data and the steps")
    parser.add_argument("--demos", type=Path, metavar="F.npz", help="PushT demonstrations to start from")
    options = parser.parse_args()
    if not 0 < options.effort <= 100 or not 0 <= options.seed < SEED_LIMIT:
        parser.error("--effort must be above 0 and at most 100, and --seed from 0 to 2^32")
    is_pusht = MODELS[options.model] is pusht.make
    if options.demos and not is_pusht:
        parser.error("--demos is only for the PushT models")
    work = options.work or Path("runs", "pusht" if is_pusht else options.model)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    out = options.out or work / options.model
    print(f"training on {device}", file=sys.stderr)
    try:
        MODELS[options.model](
            Run(options.model, options.seed, options.effort, work, out, device, options.demos)
        )
    except (TrainingError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    except KeyboardInterrupt:
        sys.exit("stopped; the same command goes on from the last checkpoint")
