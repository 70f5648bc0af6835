"""One design's encoder, and its training."""

import math
from dataclasses import asdict

from torch import Tensor

from ..muon import Muon
from ..optimise import Schedule
from .belief import Belief
from .descent import optimise_best
from .design import Design, Framing
from .encoder import Encoder
from .linear import LEAST_ERROR, fit_linear
from .series import Moments, Series
from .steps import add_steps

LEAST_BATCH = 32
SURPRISAL_WEIGHT = 0.3
"""The CRPS hardly sees the tails, or the ticks that are easy to forecast. The likelihood does."""
STEPPED_SHARE = 1 / 16


class Trial:
    def __init__(
        self, design: Design, data: Series, held: Series, held_at: Moments, has_fallback: bool | None
    ) -> None:
        self.design, self.data, self.held, self.held_at = design, data, held, held_at
        linear = fit_linear(Framing(design, data), data, held)
        self.encoder, self.covariance = Encoder(linear, data, has_fallback), linear.covariance
        self.crps = math.inf
        """In validation: the geometric mean over the channels, in their deviations."""
        self.steps = 0
        """Those that led to the weights that it has."""

    def train(self, schedule: Schedule) -> None:
        batch = max(schedule.batch // self.encoder.framing.rows, LEAST_BATCH)
        title = f"history {self.design.history}, width {self.design.width}"
        least, steps = optimise_best(
            self.encoder,
            lambda: self._loss(batch),
            lambda: self.held_log_crps().mean(),
            schedule,
            Muon,
            title,
        )
        self.crps, self.steps = math.exp(least), self.steps + steps

    def described(self) -> dict[str, object]:
        return asdict(self.design) | {"dither": self.encoder.dither, "steps": self.steps, "crps": self.crps}

    def held_belief(self) -> tuple[Belief, Tensor, Tensor]:
        """With the truths, and 1 where they are known."""
        belief = self.encoder(self.held.context(self.held_at)[:, 1:], self.held_at.tick)
        return belief, *self.held.future(self.held_at)

    def held_log_crps(self) -> Tensor:
        """For each channel."""
        belief, truth, known = self.held_belief()
        return self._log_by_channel(belief.crps(truth, belief.scores(truth)) * known)

    def _loss(self, batch: int) -> Tensor:
        at = self.data.draw(batch)
        window, (truth, known) = self.data.context(at)[:, 1:], self.data.future(at)
        stepped = round(STEPPED_SHARE * batch) if self.design.ignores_level else 0
        if stepped:
            add_steps(window[:stepped], truth[:stepped], self.encoder.usual_spread[: self.data.channels])
        belief: Belief = self.encoder(window, at.tick)
        scores = belief.scores(truth)
        # Errors after a step or in a warm-up may be a thousand times the usual, and all that the CRPS saw.
        is_settled = (at.tick > self.data.warm_up).unsqueeze(1)
        log_crps = self._log_by_channel((belief.crps(truth, scores) * known * is_settled)[stepped:])
        return log_crps.mean() + SURPRISAL_WEIGHT * (belief.surprisal(truth, scores) * known).mean()

    def _log_by_channel(self, values: Tensor) -> Tensor:
        return (values.reshape(-1, self.data.channels).mean(dim=0).clamp(min=0) + LEAST_ERROR).log()
