"""Chooses the design and the training time by validation. Counts of steps decide, and never the clock."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch

from ..optimise import Schedule
from .design import Design
from .earlier import Earlier
from .norms import Norms
from .options import Options
from .series import Series
from .sizing import PERIOD_SHARE, first_width, reckon_tick_us
from .task import Task
from .trial import Trial

TRIAL = Schedule(steps=500, batch=256, learning_rate=1e-2)
LONGER = (replace(TRIAL, steps=1500), Schedule(steps=4500, batch=256, learning_rate=6e-3))
GENTLE = replace(TRIAL, learning_rate=TRIAL.learning_rate / 5)
"""For the first run from an earlier fit, which should keep what that has learnt."""
DITHERED = replace(TRIAL, steps=1000)
DITHER = 0.4
VALIDATION_ROWS = 4096
LEAST_VALIDATION_CASES = 1024
USUAL_WIDTH = 128
MOST_COST = 1.25
"""No tick may cost more than so many of a network of that width, with the usual history."""
NEAR_TIE = 0.03
"""Using the level must gain this share, since validation seldom holds a shift. So must a wider network."""
WORTHWHILE = 0.01
"""Any other change must gain this share."""


class Search:
    def __init__(self, task: Task, norms: Norms, options: Options, device: torch.device) -> None:
        self._task, self._options = task, options
        self._parts = {
            history: [
                Series(it, norms, task.with_history(history), device) for it in (task.train, task.validation)
            ]
            for history in (task.history, *task.other_histories)
        }
        # All designs are judged on the same moments.
        cases = max(VALIDATION_ROWS // len(task.forecast), LEAST_VALIDATION_CASES)
        self._held_at = self._parts[max(self._parts)][1].settled(cases)
        self.tried: list[dict[str, object]] = []

    def from_scratch(self) -> Trial:
        task, options = self._task, self._options
        width = options.width or first_width(task, options.particles)
        # A policy that imitates better need not control better, so validation does not choose what it sees.
        best = self._train(self._new(Design(task.history, width, ignores_level=not task.actions)), TRIAL)
        if 1 < len(task.forecast) == len(task.train.names) and not task.actions:
            best = self._first_better(best, [replace(best.design, shares_weights=True)], WORTHWHILE)
        if not task.actions:
            best = self._first_better(best, [replace(best.design, ignores_level=False)], NEAR_TIE)
        longer = [replace(best.design, history=it) for it in task.other_histories if it > task.history]
        best = self._first_better(best, longer, WORTHWHILE)
        if not options.width:
            best = self._first_better(best, [replace(best.design, width=2 * width)], NEAR_TIE)
        if self._lengthen(best):
            return best
        # More training only learns these logs by heart, so now try noisy inputs, and with them other sizes.
        best = self._first_better(best, [best.design], 0.0, DITHER)
        histories = [
            replace(best.design, history=it) for it in task.other_histories if it != best.design.history
        ]
        best = self._first_better(best, histories, 0.0, DITHER)
        narrower = [] if options.width else [replace(best.design, width=best.design.width // 2)]
        return self._first_better(best, narrower, 0.0, DITHER)

    def from_earlier(self, earlier: Earlier) -> Trial:
        trial = self._new(earlier.design, earlier.has_fallback)
        earlier.load_encoder(trial.encoder)
        # The earlier linear model is fixed, and a plant may have changed by more than the network can mend.
        best = self._first_better(self._train(trial, GENTLE), [earlier.design], NEAR_TIE)
        self._lengthen(best)
        return best

    def _first_better(
        self, best: Trial, designs: Iterable[Design], margin: float, dither: float = 0.0
    ) -> Trial:
        for design in designs:
            if self._affords(design):
                trial = self._new(design)
                trial.encoder.dither = dither
                if self._train(trial, DITHERED if dither else TRIAL).crps < (1 - margin) * best.crps:
                    return trial
        return best

    def _affords(self, design: Design) -> bool:
        """A width that is given may be for a faster board, so the period then sets no limit."""
        task, options = self._task, self._options
        usual = Design(task.history, max(options.width or 0, USUAL_WIDTH))
        tick_us, usual_us = (reckon_tick_us(it, task, options.particles) for it in (design, usual))
        return tick_us <= min(
            MOST_COST * usual_us, math.inf if options.width else PERIOD_SHARE * task.period_us
        )

    def _lengthen(self, trial: Trial) -> bool:
        """Trains on in ever longer runs while they help. Returns whether the first did."""
        for schedule in LONGER:
            before = trial.crps
            if self._train(trial, schedule).crps > (1 - WORTHWHILE) * before:
                return schedule is not LONGER[0]
        return True

    def _new(self, design: Design, has_fallback: bool | None = None) -> Trial:
        # Each has the same seed, so that no trial depends on which came before it.
        torch.manual_seed(self._options.seed)
        data, held = self._parts[design.history]
        return Trial(design, data, held, self._held_at, has_fallback)

    def _train(self, trial: Trial, schedule: Schedule) -> Trial:
        trial.train(schedule.scaled(self._options.effort))
        self.tried.append(trial.described())
        return trial
