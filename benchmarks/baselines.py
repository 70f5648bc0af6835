"""SBFM beside the paper's baselines, all of one size and trained for the same CPU time.

The work folder keeps weights, bundles and scores. A second run only takes the times and draws the plot again.
"""

import argparse
import json
import statistics
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter
from sbfm_train import baselines
from sbfm_train.baselines.budget import DEFAULT_SECONDS, Budget
from sbfm_train.baselines.future_controls import write_log
from sbfm_train.run import Run
from sbfm_train.runtime import sbfm

Report = dict[str, Any]

EPISODES = {"spill": 100, "burgers": 1000}
SPILL_TICKS = 430
SCORES = {
    "spill": ("energy", "energy_near", "rmse", "coverage_error", "jump"),
    "burgers": ("energy", "rmse", "particle_rmse", "coverage_error", "jump"),
}
MARKERS = "*PXvhosD^<>dp"
TIMING_ROUNDS = 3
AMPLE_PERIOD_US = 1_000_000


@dataclass(frozen=True)
class Row:
    label: str
    objective: str
    steps: int | None = None
    trained_level: float | None = None
    warm_level: float | None = None
    """Makes it a warm start."""

    @property
    def bundle(self) -> str:
        return baselines.bundle_name(self.objective, self.trained_level)

    @property
    def method(self) -> str:
        return "warm-start" if self.warm_level else self.objective

    @property
    def settings(self) -> list[str]:
        settings = {"steps": self.steps, "renoise": self.warm_level}
        return [f"--set={key}={value}" for key, value in settings.items() if value]


OURS = Row("SBFM", "sbfm")
NO_MEMORY = Row("No memory", "no-memory")
ALGORITHM1 = [Row("Algorithm 1", "algorithm1", steps) for steps in (1, 3)]
ROWS = {
    "spill": [
        OURS,
        Row("SBFM, diffusion prior", "sbfm-diffusion"),
        NO_MEMORY,
        *ALGORITHM1,
        *(Row("Algorithm 1, true pairs", "true-pairs", steps) for steps in (1, 3)),
        *(Row("Rectified flow", "flow", steps) for steps in (1, 2, 5, 20)),
        *(Row("DDIM diffusion", "diffusion", steps) for steps in (1, 2, 5, 20)),
        *(Row("Warm start", "flow", steps, warm_level=0.3) for steps in (1, 3)),
        Row("Asynchronous diffusion", "asynchronous"),
        Row("Consistency model", "consistency"),
        Row("MeanFlow", "meanflow"),
        Row("Autoregressive", "autoregressive"),
        Row("SBFM, future controls (not causal)", "future-controls"),
    ],
    "burgers": [
        OURS,
        *ALGORITHM1,
        *(Row("Rectified flow", "flow", steps) for steps in (1, 3, 10)),
        *(Row("Warm start", "flow", steps, warm_level=0.6) for steps in (1, 3)),
    ],
}
LEVELS = (0.1, 0.3, 0.6, 1.0)
SWEEP = {
    "SBFM": [{0.3: OURS, 1.0: NO_MEMORY}.get(it, Row("SBFM", "sbfm", trained_level=it)) for it in LEVELS],
    "Warm start": [Row("Warm start", "flow", 1, warm_level=level) for level in LEVELS],
}


@dataclass(frozen=True)
class Study:
    task: str
    work: Path
    options: argparse.Namespace

    def bundle(self, row: Row) -> Path:
        folder, options = self.work / row.bundle, self.options
        run = Run(self.task, 0, options.effort, self.work, folder, torch.device("cpu"))
        budget = Budget(run, options.seconds)
        baselines.claim(budget)
        if not (folder / "model.toml").exists():
            baselines.make(budget, row.objective, row.trained_level)
        return folder

    def scored(self, row: Row) -> Report:
        bundle = self.bundle(row)
        name = "".join([row.bundle, *row.settings]).replace("--set=", ",")
        played = self._log(bundle) if row.objective == "future-controls" else []
        return self.evaluate(name, f"--bundle={bundle}", f"--method={row.method}", *row.settings, *played)

    def evaluate(self, name: str, *arguments: object) -> Report:
        file = self.work / "scores" / f"{name},episodes={self.episodes},seed={self.options.seed}.json"
        if not file.exists():
            # The online correction would mend what the methods differ in.
            alone = ("--engine=tract", "--by-episode", "--set=adaptation.on=false")
            report = sbfm("eval", self.task, *alone, *self._extent(), *arguments)
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(report), encoding="utf-8")
        saved: Report = json.loads(file.read_text(encoding="utf-8"))
        return saved

    def time_us(self, row: Row) -> tuple[float, float]:
        """The median tick, and its part between observation and answer."""
        method = ["--set=method=warm-start"] if row.warm_level else []
        report = sbfm(
            *("check", self.bundle(row), "--engine=tract", "--back-to-back", *method, *row.settings),
            f"--period-us={AMPLE_PERIOD_US}",
            f"--duration-ms={self.options.timing_ms}",
            f"--particles={self.scored(row)['particles']}",
            may_fail=True,
        )
        return report["tick_us"]["p50"], report["react_us"]["p50"]

    @property
    def episodes(self) -> int:
        return self.options.episodes or EPISODES[self.task]

    def _extent(self) -> list[str]:
        return [f"--episodes={self.episodes}", f"--seed={self.options.seed}"]

    def _log(self, bundle: Path) -> list[str]:
        """The scored episodes, with their future controls."""
        observation = tomllib.loads((bundle / "model.toml").read_text(encoding="utf-8"))["observation"]
        log, lead_in = self.work / "future-controls.npz", observation["history"]
        ticks = f"--ticks={SPILL_TICKS + lead_in}"
        sbfm("simulate", self.task, *self._extent(), ticks, f"--out={log}", "--overwrite")
        write_log(log, observation, log)
        return [f"--play={log}", f"--warm-up={lead_in}"]


def gap(report: Report, ours: Report) -> tuple[float, float]:
    """The energy above ours, and the standard error of that over the episodes that both forecast."""
    pairs = zip(report["by_episode"], ours["by_episode"], strict=True)
    gaps = [theirs["energy"] - own["energy"] for theirs, own in pairs if "energy" in theirs.keys() & own]
    return report["scores"]["energy"] - ours["scores"]["energy"], statistics.stdev(gaps) / len(gaps) ** 0.5


def score_cells(report: Report, ours: Report, names: Sequence[str]) -> list[str]:
    scores = report["scores"]
    cells = [f"{scores[it]:.3f} ± {scores[f'{it}_stderr']:.3f}" if it in scores else "" for it in names]
    above = "" if report == ours else "{:+.4f} ± {:.4f}".format(*gap(report, ours))
    return [cells[0], above, *cells[1:], str(report["counters"].get("resets", 0))]


def score_heads(names: Sequence[str]) -> list[str]:
    return [f"`{names[0]}`", "Above SBFM", *(f"`{name}`" for name in names[1:]), "Resets"]


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(*(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows]), "", sep="\n")


def compare(study: Study, axes: Axes) -> None:
    rows = [row for row in ROWS[study.task] if row == OURS or study.options.only in row.label]
    reports, ours = {row: study.scored(row) for row in rows}, study.scored(OURS)
    names = SCORES[study.task]
    rounds = [{row: study.time_us(row) for row in rows} for _ in range(TIMING_ROUNDS)]
    times = {row: min(taken[row] for taken in rounds) for row in rows}
    lines = [
        [
            row.label,
            str(report["nfe"]),
            *score_cells(report, ours, names),
            *(f"{us:,.0f}" for us in times[row]),
        ]
        for row, report in reports.items()
    ]
    if study.task == "spill":
        exact = study.evaluate("exact", "--method=exact")
        lines.append(["Exact posterior", "", *score_cells(exact, ours, names), "", ""])
        axes.axhline(exact["scores"]["energy"], color="grey", linestyle=":", label="Exact posterior")
    print_table(["Method", "Calls", *score_heads(names), "Tick, µs", "React, µs"], lines)

    causal = [row for row in rows if row.objective != "future-controls"]
    for label, marker in zip(dict.fromkeys(row.label for row in causal), MARKERS, strict=False):
        own = [row for row in causal if row.label == label]
        energies = [reports[row]["scores"]["energy"] for row in own]
        errors = [gap(reports[row], ours)[1] for row in own]
        axes.errorbar([times[row][0] for row in own], energies, errors, marker=marker, label=label)
    axes.set(title=study.task.capitalize(), xscale="log", xlabel="tick, µs", ylabel="energy score")
    axes.xaxis.set_major_formatter(ScalarFormatter())


def sweep(study: Study, axes: Axes) -> None:
    ours, names, lines = study.scored(OURS), ("energy", "coverage_error", "jump"), []
    for label, rows in SWEEP.items():
        reports = [study.scored(row) for row in rows]
        lines += [
            [label, f"{r:g}", *score_cells(it, ours, names)] for r, it in zip(LEVELS, reports, strict=True)
        ]
        energies, errors = [it["scores"]["energy"] for it in reports], [gap(it, ours)[1] for it in reports]
        axes.errorbar(LEVELS, energies, errors, marker="o", label=label)
    print_table(["Method", "r", *score_heads(names)], lines)
    axes.set(title="Spill, one call", xlabel="re-noise level r", ylabel="energy score")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, parts = parser.add_argument, ("spill", "sweep", "burgers")
    add("--parts", nargs="+", choices=parts, default=parts)
    add("--work", type=Path, default=baselines.WORK)
    add("--plot", type=Path, help="default: WORK/baselines.svg")
    add("--seconds", type=float, default=DEFAULT_SECONDS, help="of CPU time for each model")
    add("--effort", type=float, default=1.0, help="multiplies the simulated training data")
    add("--episodes", type=int, help="default: 100 spills, and 1,000 of Burgers")
    add("--seed", type=int, default=1, help="of the scored episodes")
    add("--timing-ms", type=int, default=300, help="for each row, in each of three rounds")
    add("--only", default="", metavar="TEXT", help="only SBFM and the methods whose names hold this")
    options = parser.parse_args()
    if options.episodes is not None and options.episodes < 2:
        parser.error("a standard error needs at least 2 episodes")
    # Idle threads spin, which would count as training time.
    torch.set_num_threads(1)

    figure = Figure(figsize=(9, 4 * len(options.parts)), layout="constrained")
    for index, part in enumerate(options.parts, start=1):
        axes = figure.add_subplot(len(options.parts), 1, index)
        task, draw = ("spill", sweep) if part == "sweep" else (part, compare)
        draw(Study(task, options.work / task, options), axes)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(options.plot or options.work / "baselines.svg")


if __name__ == "__main__":
    main()
