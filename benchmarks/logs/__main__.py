"""Scores `fit` and other forecasters on measured signals: `python -m benchmarks.logs DATA`."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from . import fitted
from .baselines import Chronos, Ridge, RollingRidge, tuned_mlp
from .scores import crps, share_inside
from .signals import SIGNALS, Array, Problem, Trial, load

Forecaster = Callable[[Trial], Array]
BASELINES: dict[str, Callable[[Problem], Forecaster]] = {
    "ridge": Ridge,
    "rolling-ridge": RollingRidge,
    "mlp": tuned_mlp,
    "chronos": Chronos,
}
FITS = {"fit": True, "fit-uncorrected": False}
"""With whether the online correction runs."""
COLUMNS = (
    "Trial",
    "Method",
    "CRPS over ridge's",
    "Coverage",
    "Early",
    "Later",
    "Outside",
    "CPU seconds",
    "Chosen",
)


class Table:
    """Prints the rows of one signal."""

    def __init__(self, problem: Problem) -> None:
        self._problem, ridge = problem, Ridge(problem)
        self._ridge_crps = {trial.name: self._crps(trial, ridge(trial)) for trial in problem.trials}

    def add(self, trial: Trial, method: str, quantiles: Array, *more: str) -> None:
        ratio = np.exp(np.log(self._crps(trial, quantiles) / self._ridge_crps[trial.name]).mean())
        parts = [trial.origins]
        if len(trial.early):
            parts += [trial.early, trial.origins[trial.origins > trial.early[-1]]]
        shares = [f"{share_inside(*self._at(trial, quantiles, rows)):.3f}" for rows in parts]
        cells = [trial.name, method, f"{ratio:.3f}", *shares, *[""] * (3 - len(shares)), *more]
        print(f"| {' | '.join(cells)} |", flush=True)

    def share_outside(self, trial: Trial, extremes: Array) -> str:
        return f"{1 - share_inside(*self._at(trial, extremes, trial.origins)):.2%}"

    def _crps(self, trial: Trial, quantiles: Array) -> Array:
        return crps(*self._at(trial, quantiles, trial.origins))

    def _at(self, trial: Trial, found: Array, rows: np.typing.NDArray[np.int64]) -> tuple[Array, Array]:
        return found[np.searchsorted(trial.rows, rows)], self._problem.futures(trial.values, rows)


def cpu_s() -> float:
    """Of this process and its children."""
    return sum(os.times()[:4])


def run_fit(problem: Problem, table: Table, out: Path, options: argparse.Namespace) -> None:
    seconds = ""
    if not (out / "report.json").exists():
        began_s = cpu_s()
        fitted.fit(problem, out, options.seed, options.effort)
        seconds = f"{cpu_s() - began_s:.0f}"
    report = json.loads((out / "report.json").read_text(encoding="utf-8"))
    chosen = [f"{key} {report[key]:.0f}" for key in ("history", "width", "steps", "tick_us")]
    chosen += [
        key for key in ("ignores_level", "shares_weights", "has_fallback", "linear_channels") if report[key]
    ]
    for trial in problem.trials:
        for method in filter(FITS.__contains__, options.methods):
            quantiles, extremes = fitted.play(out / "bundle", trial, FITS[method])
            table.add(
                trial, method, quantiles, table.share_outside(trial, extremes), seconds, ", ".join(chosen)
            )


def run_baseline(problem: Problem, table: Table, method: str, seed: int) -> None:
    torch.manual_seed(seed)
    began_s = cpu_s()
    forecaster = BASELINES[method](problem)
    seconds = "" if method == "chronos" else f"{cpu_s() - began_s:.0f}"
    for trial in problem.trials:
        table.add(trial, method, forecaster(trial), "", seconds, "")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.logs", description=__doc__)
    methods = [*FITS, *BASELINES]
    parser.add_argument("data", type=Path, help="the folder with the files of docs/results/measured.md")
    parser.add_argument("--signals", nargs="+", choices=SIGNALS, default=list(SIGNALS))
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", type=float, default=1.0, help="as for `fit`")
    parser.add_argument(
        "--fits", type=Path, help="a folder that keeps the fits; those in it are not made again"
    )
    options = parser.parse_args()
    if missing := [
        file for name in options.signals if not (options.data / (file := SIGNALS[name].file)).exists()
    ]:
        parser.error(f"{options.data} lacks {', '.join(missing)}; choose others with --signals")
    if "chronos" in options.methods and not Chronos.is_installed():
        print("note: Chronos is left out; `pip install chronos-forecasting` adds it", file=sys.stderr)
        options.methods = [method for method in options.methods if method != "chronos"]

    torch.set_num_threads(1)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    with tempfile.TemporaryDirectory() as work:
        for name in options.signals:
            problem = load(name, options.data)
            table = Table(problem)
            if FITS.keys() & options.methods:
                out = Path(options.fits or work, f"{name}-{options.seed}-{options.effort:g}")
                run_fit(problem, table, out, options)
            for method in filter(BASELINES.__contains__, options.methods):
                # Chronos cannot be given an input, and would only be made to look bad.
                if method != "chronos" or not SIGNALS[name].known:
                    run_baseline(problem, table, method, options.seed)


if __name__ == "__main__":
    main()
