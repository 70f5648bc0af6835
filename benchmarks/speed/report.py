"""Markdown on standard output and JSON in a file, both kept up as the results come."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from .goals import Goal
from .race import Result

ERROR_CHARACTERS = 200


class Report:
    def __init__(
        self, setup: dict[str, object], contestants: list[str], goals: list[Goal], out: Path
    ) -> None:
        self.setup, self.contestants, self.goals, self.out = setup, contestants, goals, out
        self.results: list[Result] = []
        self.skipped: dict[str, list[str]] = {}
        print("; ".join(f"{key}: {value}" for key, value in setup.items()), end="\n\n")
        print("Medians in µs, of the tick and, in brackets, from observation to answer.\n")
        names = [f"`{name}`" for name in contestants]
        _heading(["Workload", "Particles", "Steps", "Arithmetic", *names, *(it.heading for it in goals)])

    def skip(self, what: str, why: str) -> None:
        self.skipped.setdefault(why, []).append(what)

    def add(self, result: Result) -> None:
        self.results.append(result)
        timings = (result.timings.get(name) for name in self.contestants)
        times = [f"{_us(it.tick_us)} ({_us(it.react_us)})" if it else "failed" for it in timings]
        ratios = [f"{ratio:.2f}" if (ratio := goal.ratio(result)) else "" for goal in self.goals]
        _row([result.workload, result.particles, result.steps, _us(result.arithmetic_us), *times, *ratios])
        self._save()

    def finish(self) -> None:
        print()
        _heading(["Ratio", "Of", "Median", "Worst", "Must", "Target"])
        for goal in self.goals:
            ratios = {str(result): ratio for result in self.results if (ratio := goal.ratio(result))}
            if ratios:
                worst = (max if goal.is_ceiling else min)(ratios, key=ratios.__getitem__)
                middle, bounds = statistics.median(ratios.values()), (goal.must, goal.target)
                met = [_met(goal, bound, list(ratios.values())) if bound else "" for bound in bounds]
                _row([goal.heading, goal.meaning, f"{middle:.2f}", f"{ratios[worst]:.2f} ({worst})", *met])
        print()
        failures: dict[str, list[str]] = {}
        for result in self.results:
            for name, error in result.errors.items():
                brief = " ".join(error.split())[:ERROR_CHARACTERS]
                failures.setdefault(f"`{name}` failed ({brief})", []).append(str(result))
        for why, cases in (failures | {f"Skipped ({why})": it for why, it in self.skipped.items()}).items():
            print(f"- {why}: {', '.join(cases)}")
        self._save()

    def _save(self) -> None:
        results = [
            asdict(result) | {"ratios": {goal.heading: goal.ratio(result) for goal in self.goals}}
            for result in self.results
        ]
        text = json.dumps({"setup": self.setup, "results": results, "skipped": self.skipped}, indent=1)
        self.out.write_text(text, encoding="utf-8")


def _met(goal: Goal, bound: float, ratios: list[float]) -> str:
    return f"{bound}×: {sum(goal.is_within(ratio, bound) for ratio in ratios)} of {len(ratios)}"


def _us(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def _heading(cells: list[str]) -> None:
    _row(cells)
    print("|---" * len(cells) + "|", flush=True)
