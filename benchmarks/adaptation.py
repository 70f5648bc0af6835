"""The spill's forecast on machines within and outside its training, beside the exact posterior of each."""

import argparse
import json
import subprocess
from typing import Any

OTHER_REGULATOR = ["kp=0.2", "ki=0.02", "kd=0.1"]
PLANTS = {
    "Default": [],
    "Mains at 50 Hz": ["mains_hz=50.0"],
    "Mains at 44 Hz": ["mains_hz=44.0"],
    "Mains at 75 Hz": ["mains_hz=75.0"],
    "Disturbance × 0.4": ["disturbance_scale=0.4"],
    "Disturbance × 1.3": ["disturbance_scale=1.3"],
    "Setpoint −1.5": ["setpoint=-1.5"],
    "Setpoint 1.5": ["setpoint=1.5"],
    "Another regulator": OTHER_REGULATOR,
    "44 Hz, × 0.4, 1.5 and that regulator": [
        *("mains_hz=44.0", "disturbance_scale=0.4", "setpoint=1.5"),
        *OTHER_REGULATOR,
    ],
    "75 Hz, × 1.3, −1.5 and that regulator": [
        *("mains_hz=75.0", "disturbance_scale=1.3", "setpoint=-1.5"),
        *OTHER_REGULATOR,
    ],
}
METHODS = {
    "Climatology": ["--method=climatology"],
    "Uncorrected": ["--set=adaptation.on=false"],
    "Corrected": [],
}


def evaluate(options: list[str]) -> dict[str, Any]:
    return dict(json.loads(subprocess.check_output(["sbfm", "eval", "spill", "--json", *options])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--particles", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", default="", help="the plants whose names start with this")
    options = parser.parse_args()
    extent = [f"--{name}={getattr(options, name)}" for name in ("episodes", "particles", "seed")]
    heads = ["Plant", *METHODS, "`coverage_error`", "Alarms"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for plant, settings in (it for it in PLANTS.items() if it[0].startswith(options.only)):
        moved = [*extent, *(f"--set=plant.{setting}" for setting in settings)]
        exact = evaluate([*moved, "--method=exact"])["scores"]["energy"]
        reports = [evaluate([*moved, *method]) for method in METHODS.values()]
        cells = [f"{100 * (report['scores']['energy'] / exact - 1):+.1f} %" for report in reports]
        cells += [f"{reports[-1]['scores']['coverage_error']:.3f}", str(reports[-1]["counters"]["alarms"])]
        print(f"| {' | '.join([plant, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
