"""One case: its contestants are made ready, checked against each other, and timed in turns."""

import statistics
import time
from collections.abc import Iterable
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field

import numpy as np

from .contestants import Contestant, enter
from .tick import Floats
from .timing import ContestantError, Timing
from .workload import Case

# Of the largest value. TF32 keeps ten bits of each factor.
TOLERANCE, TF32_TOLERANCE = 2e-3, 5e-2


@dataclass(frozen=True)
class Rules:
    contestants: list[str]
    rounds: int
    turn_s: float
    patience_s: float
    """For any one preparation or turn."""
    deadline_s: float
    """On the monotonic clock, for the whole run."""

    def limit_s(self) -> float:
        left_s = self.deadline_s - time.monotonic()
        if left_s <= 0:
            raise ContestantError("the run was out of time")
        return min(self.patience_s, left_s)


@dataclass
class Result:
    workload: str
    particles: int
    steps: int
    is_large: bool
    flops: float
    arithmetic_us: float
    timings: dict[str, Timing] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.workload} {self.particles}×{self.steps}"


class Race:
    def __init__(self, case: Case, result: Result, rules: Rules) -> None:
        self.case, self.result, self.rules = case, result, rules
        self.entries: dict[str, Future[Contestant]] = {}

    def prepare(self, names: Iterable[str], pool: Executor, rules: Rules) -> list[Future[Contestant]]:
        for name in names:
            if name not in self.entries:
                self.entries[name] = pool.submit(lambda it: enter(it, self.case, rules.limit_s()), name)
        return list(self.entries.values())

    def run(self) -> Result:
        running, errors = {}, self.result.errors
        for name in self.rules.contestants:
            try:
                running[name] = self.entries[name].result()
            except ContestantError as error:
                errors[name] = str(error)
        answers = {name: it.answer for name, it in running.items() if it.answer is not None}
        errors |= disagreements(answers, TF32_TOLERANCE if self.case.machine.tf32 else TOLERANCE)

        turns: dict[str, list[Timing]] = {name: [] for name in running}
        for _ in range(self.rules.rounds):
            for name in (name for name in running if name not in errors):
                try:
                    turns[name].append(running[name].turn(self.rules.turn_s, self.rules.limit_s()))
                except ContestantError as error:
                    errors[name] = str(error)
        self.result.timings = {name: _median(turns[name]) for name in turns if name not in errors}
        return self.result

    def close(self) -> None:
        for entry in self.entries.values():
            if not entry.cancel() and not entry.exception():
                entry.result().close()


def disagreements(answers: dict[str, Floats], tolerance: float) -> dict[str, str]:
    """Those that differ from the answer which most share."""

    def error(found: Floats, expected: Floats) -> float:
        return float(np.abs(found.ravel() - expected.ravel()).max() / max(1, np.abs(expected).max()))

    def support(name: str) -> int:
        return sum(error(answer, answers[name]) <= tolerance for answer in answers.values())

    usual = max(answers, key=support, default="")
    errors = {name: error(answer, answers[usual]) for name, answer in answers.items()}
    return {
        name: f"its answer differs from {usual}'s by {share:.2g} of the largest value"
        for name, share in errors.items()
        if not share <= tolerance
    }


def _median(turns: list[Timing]) -> Timing:
    tick_us = statistics.median(turn.tick_us for turn in turns)
    return Timing(
        tick_us, statistics.median(turn.react_us for turn in turns), sum(turn.ticks for turn in turns)
    )
