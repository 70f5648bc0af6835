"""Spill regulation: the corrector's next ten settings, from the intensity and the corrections so far.

No one controller is best on all machines, so there is no expert to imitate. The network's first guess is
trained on the duty factor itself, through the closed loop, and the flow then learns to land on that guess.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbone import Backbone, Design, Ends, Ticks, export_bundle
from ..backbone.objectives import BackbonePool, prior_loss
from ..bundle import channels
from ..optimise import Schedule, optimise, scaled_episodes
from ..run import Run
from ..unchanged import unchanged_limits
from .closed_loop import DELAY_TICKS, ClosedLoop, Spills
from .machines import family, log_intensities
from .network import AGE_SCALES_TICKS
from .recipe import PERIOD_S

HISTORY = 256
SPILL_TICKS = 430
LIMIT = 0.6
LEAST_INTENSITY = 1e-3
MEAN, SCALE = (1.0, 0.0), (1.0, LIMIT)
"""Of the intensity over its level, and of the correction. Zeros then read as a usual, uncorrected beam."""
MEAN_CORRECTION = -0.072
"""With this the default plant delivers its nominal rate, as the PID that it is compared with does."""
MEAN_CORRECTION_PRICE = 3.0
OVERSHOOT_PRICE = 0.002
"""A setting far past the limit has no gradient, so it is drawn back."""

DESIGN = Design(
    history=HISTORY,
    pads_by_repeating=False,
    features=2 * HISTORY + len(AGE_SCALES_TICKS),
    horizon=DELAY_TICKS,
    channels=1,
    first_played=DELAY_TICKS - 1,
    fading_steps=1.5,
    code_width=48,
    code_blocks=2,
    head_width=32,
)
MACHINES, EPISODES, SHOWN_EPISODES = 400, 40_000, 1000
DUTY = Schedule(steps=5000, batch=32, learning_rate=3e-3)
PRIOR = Schedule(steps=1500, batch=256, learning_rate=2e-3)
UPDATE = Schedule(steps=2500, batch=256, learning_rate=1.5e-3)


def features_of_logs(logs: Tensor, corrections: Tensor, tick: Tensor) -> Tensor:
    # Neighbouring samples are nearly equal, and their differences are far easier to learn from.
    steps = [torch.cat([2 * values.diff(dim=1), values[:, -1:]], dim=1) for values in (logs, corrections)]
    return torch.cat([*steps, torch.exp(-tick[:, None] / tick.new_tensor(AGE_SCALES_TICKS))], dim=1)


def features(context: Tensor, tick: Tensor) -> Tensor:
    return features_of_logs(
        (context[..., 0] + MEAN[0]).clamp(min=LEAST_INTENSITY).log(), context[..., 1], tick
    )


def guess(policy: Backbone, logs: Tensor, corrections: Tensor, tick: Tensor) -> Tensor:
    """The prior's guess of the setting that is played."""
    code = policy.trunk.blocks(policy.trunk.read(features_of_logs(logs, corrections / LIMIT, tick)))
    setting: Tensor = LIMIT * policy.prior.guess(code)[:, -1]
    return setting


def duty_loss(spills: Spills) -> Tensor:
    drift, overshoot = spills.corrections.mean() - MEAN_CORRECTION, F.relu(spills.settings.abs() - LIMIT)
    prices = MEAN_CORRECTION_PRICE * drift.square() + OVERSHOOT_PRICE * overshoot.square().mean()
    return prices - spills.duty_factors().mean()


def as_ticks(spills: Spills) -> Ticks:
    """A tick's plan is the settings of the last delay, which are all still on their way."""
    frames = torch.stack([spills.log_intensities.exp() - MEAN[0], spills.corrections / LIMIT], dim=2)
    plans = F.pad(spills.settings / LIMIT, (DELAY_TICKS - 1, 0)).unfold(1, DELAY_TICKS, 1)
    age = torch.arange(frames.shape[1], device=frames.device).repeat(len(frames))
    return Ticks(frames.flatten(0, 1), plans.flatten(0, 1).unsqueeze(1), age)


def ends(policy: Backbone, ticks: Ticks) -> Ends:
    observed = [
        ("intensity", "nominal", MEAN[0], SCALE[0], 0.0, 1e3),
        ("correction", "ln", MEAN[1], SCALE[1], -20.0, 20.0),
    ]
    # The correction is a command, and rightly stands still at its limit.
    frozen = unchanged_limits({"intensity": [ticks.frames[:, 0].cpu()]})
    ranges = [[it.item() for it in ticks.frames[:, 0].aminmax()], [-1.0, 1.0]]
    usual = {
        row[0]: [float(f"{it * row[3] + row[2]:.3g}") for it in pair]
        for row, pair in zip(observed, ranges, strict=True)
    }
    return Ends(
        period_s=PERIOD_S,
        observation=channels(*observed) | frozen | {"relative": ["intensity"]},
        particle=channels(("corrector", "ln", 0.0, LIMIT, -30.0, 30.0)),
        encoder=policy.trunk,
        seen=ticks.cases(DESIGN, rows=(0, 40, 400)),
        overrides={"trained": {"range": usual}},
    )


def make(run: Run) -> None:
    duty, prior, update = (schedule.scaled(run.effort) for schedule in (DUTY, PRIOR, UPDATE))
    run.claim((DESIGN, duty, prior, update))
    machines = family(run, min(MACHINES, scaled_episodes(MACHINES, run.effort)))
    free = log_intensities(run, machines, EPISODES // MACHINES, SPILL_TICKS, "--set=plant.correction_limit=0")
    loop = ClosedLoop(machines, free.to(run.device) - MEAN_CORRECTION, HISTORY, LIMIT)
    policy = run.seeded(lambda: Backbone(DESIGN, features))
    drive = partial(loop.run, partial(guess, policy))
    optimise(policy, lambda: duty_loss(drive(duty.batch)), duty, run.work / "duty.pt")

    with torch.no_grad():
        shown = scaled_episodes(SHOWN_EPISODES, run.effort)
        ticks = Ticks(*run.cached("ticks.pt", lambda: list(as_ticks(drive(shown)))))
    policy.trunk.requires_grad_(False)
    run.seed_torch()
    optimise(policy, partial(prior_loss, policy, ticks, prior.batch), prior, run.work / "prior.pt")
    policy.start_update()
    pool = BackbonePool(ticks, DESIGN)
    optimise(
        nn.ModuleList([policy, pool]),
        partial(pool.loss, policy, update.batch),
        update,
        run.work / "update.pt",
    )
    export_bundle(policy, ends(policy, ticks), run.out)
    run.print_scores()
