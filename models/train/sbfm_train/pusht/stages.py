"""From demonstrations, through the expert and the model's own rollouts, to a scored bundle."""

import hashlib
import json
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..bundle import Case
from ..calibration import Residuals, diagnose
from ..optimise import optimise
from ..run import Run
from ..runtime import sbfm
from . import data, geometry
from .data import Ticks
from .export import export_bundle
from .objectives import Pool, prior_loss, velocity_error
from .policy import Policy
from .recipe import RECIPE, Recipe
from .vision import Vision, pose_loss

EXPERT_DISTURBANCE = ("--set=plant.jitter_px=16", "--set=plant.stumble_chance=0.015")
"""An undisturbed expert would never show how to recover."""
ROLLOUT_DISTURBANCE = ("--set=plant.jitter_px=4", "--set=plant.stumble_chance=0.003")
ROLLOUT_PRIOR_STEPS = 5
FILMED_EPISODES, FILMED_TICKS = 160, 50
"""As many pictures as one call of `sbfm simulate` holds."""
ROLLOUT_STREAMS, HELD_OUT_STREAMS, FILM_STREAMS = 1, 100, 200
HELD_OUT_EPISODES = 200
SCORED_EPISODES = 200


def make(run: Run) -> None:
    """The three models can share a work folder, and `pusht-image` then reuses the policy of `pusht`."""
    recipe = RECIPE.scaled(run.effort)
    demos = data.demonstrated(run.demos, run.device) if run.demos else None
    run.claim(f"{recipe}\ndemos {run.demos and hashlib.sha256(run.demos.read_bytes()).hexdigest()}")
    policy = train_policy(run, recipe, demos)
    if run.model == "pusht-image":
        vision, seen = train_vision(run, recipe)
        export_bundle(policy, vision, seen, recipe, run.out)
    else:
        export_bundle(policy, None, _check_states(run), recipe, run.out)
    if policy.update is None:
        _report_calibration(run, recipe, policy)
    scores = sbfm("eval", run.model, "--bundle", run.out, "--episodes", SCORED_EPISODES)["scores"]
    print(f"wrote {run.out}; on {SCORED_EPISODES} unseen episodes:")
    for name in ("score", "success"):
        print(f"  {name:8} {scores[name]:.3f} ± {scores[f'{name}_stderr']:.3f}")


def train_policy(run: Run, recipe: Recipe, demos: Ticks | None) -> Policy:
    is_posterior = run.model == "pusht-pfm"
    name, config = ("pfm", "pusht-pfm") if is_posterior else ("sbfm", "pusht")
    torch.manual_seed(run.seed)
    policy = Policy(recipe, is_posterior).to(run.device)
    if demos:
        loss = partial(prior_loss, policy, demos.with_mirror_image(), recipe.demonstrations.batch)
        optimise(policy, loss, recipe.demonstrations, run.work / f"{name}-demonstrations.pt")
        folder = run.work / f"{name}-demonstrations"
        export_bundle(policy, None, _check_states(run), recipe, folder, carries=False)

    episodes = ("--episodes", recipe.expert_episodes)
    ticks = _simulate(run, recipe, "expert", "pusht", *episodes, *EXPERT_DISTURBANCE).with_mirror_image()
    loss = partial(prior_loss, policy, ticks, recipe.expert.batch)
    optimise(policy, loss, recipe.expert, run.work / f"{name}-expert.pt")
    if policy.update is not None:
        policy.update.load_state_dict(policy.prior.state_dict())

    for index, schedule in enumerate(recipe.rounds):
        stage = f"{name}-round-{index + 1}"
        # The first rollouts are the prior's own, since the update has learnt nothing yet.
        export_bundle(policy, None, _check_states(run), recipe, run.work / stage, carries=index > 0)
        steps = ROLLOUT_PRIOR_STEPS if index == 0 or is_posterior else 1
        driver = ("--closed-loop", "--bundle", run.work / stage, f"--set=steps={steps}")
        arguments = ("--episodes", recipe.round_episodes, *driver, *ROLLOUT_DISTURBANCE)
        own = _simulate(run, recipe, stage, config, *arguments, stream=ROLLOUT_STREAMS + index)
        ticks = data.joined([ticks, own.with_mirror_image()])
        trained = nn.ModuleList([policy])
        if policy.update is None:
            loss = partial(prior_loss, policy, ticks, schedule.batch)
        else:
            trained.append(pool := Pool(ticks, recipe))
            loss = partial(pool.loss, policy, policy.update, schedule.batch)
        optimise(trained, loss, schedule, run.work / f"{stage}.pt")
    return policy


def train_vision(run: Run, recipe: Recipe) -> tuple[Vision, list[Case]]:
    """Learns the true pose, which the deployed model never sees. Also gives inputs for the check pairs."""
    films = [
        _film(run, index, min(FILMED_EPISODES, recipe.vision_episodes - done))
        for index, done in enumerate(range(0, recipe.vision_episodes, FILMED_EPISODES))
    ]
    pixels, scenes = (torch.cat(parts).to(run.device) for parts in zip(*films, strict=True))
    torch.manual_seed(run.seed)
    vision = Vision().to(run.device)

    def loss() -> Tensor:
        rows = torch.randint(len(scenes), (recipe.vision.batch,), device=run.device)
        return pose_loss(vision(pixels[rows], scenes[rows, :2]), scenes[rows])

    optimise(vision, loss, recipe.vision, run.work / "vision.pt")
    rows = [slice(first, first + 2) for first in (0, 10, 20)]
    return vision, [{"context": scenes[None, at, :2], "pixels": pixels[None, at].float()} for at in rows]


def _film(run: Run, index: int, episodes: int) -> tuple[Tensor, Tensor]:
    """The same episodes twice: as pictures, and as the true scenes."""
    arguments = ("--episodes", episodes, "--ticks", FILMED_TICKS, *EXPERT_DISTURBANCE)
    pictures, states = (
        run.simulate(f"film-{index}-{config}", config, *arguments, stream=FILM_STREAMS + index)
        for config in ("pusht-image", "pusht")
    )
    with np.load(pictures) as filmed, np.load(states) as true:
        pixels, state = torch.from_numpy(filmed["pixels"]), torch.from_numpy(true["observation"])
    played = state[..., 0].isfinite()
    return pixels[played], data.scene_from_pixels(state[played])


def _simulate(run: Run, recipe: Recipe, name: str, *arguments: object, stream: int = 0) -> Ticks:
    config, *rest = arguments
    file = run.simulate(name, str(config), "--ticks", recipe.episode_ticks, *rest, stream=stream)
    return data.simulated(file, run.device)


def _check_states(run: Run) -> list[Case]:
    """Three pairs of ticks, as the runtime normalises them."""
    with np.load(run.simulate("checks", "pusht", "--episodes", 3, "--ticks", 6)) as arrays:
        state = torch.from_numpy(arrays["observation"][:, None, -2:]).to(run.device)
    return [
        {"context": pair}
        for pair in torch.cat([geometry.from_pixels(state[..., :4]), state[..., 4:]], dim=-1)
    ]


@torch.no_grad()
def _report_calibration(run: Run, recipe: Recipe, policy: Policy) -> None:
    def residuals(half: int, tau: float) -> Residuals:
        arguments = ("pusht", "--episodes", HELD_OUT_EPISODES, *EXPERT_DISTURBANCE)
        ticks = _simulate(run, recipe, f"held-out-{half}", *arguments, stream=HELD_OUT_STREAMS + half)
        code = policy.trunk(ticks.window(torch.arange(len(ticks), device=run.device)))
        residual, log_variance = velocity_error(
            policy.prior, code, ticks.plan, code.new_full((len(code),), tau)
        )
        return Residuals(residual.flatten(1), log_variance.flatten(1), ticks.episode())

    rows = diagnose(partial(residuals, 0), partial(residuals, 1), recipe.log_variance_bounds)
    file = run.work / "calibration.json"
    file.write_text(json.dumps(rows, indent=2), encoding="utf-8")
    print(f"calibration on held-out episodes; {file} has the bins")
    columns = ("tau", "mean_variance", "mean_squared_residual", "nll", "time_only_nll", "saturated_share")
    print("  " + "  ".join(columns))
    for row in rows:
        print("  " + "  ".join(f"{row[name]:<{len(name)}.3g}" for name in columns))
