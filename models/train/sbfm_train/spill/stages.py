"""From simulated spills, through the three training stages, to a scored bundle."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ..optimise import optimise
from ..run import Run
from ..runtime import sbfm
from .energy import SpillPool
from .episodes import Episodes
from .export import Deployed, carried, channel_tables, check_inputs, export_bundle
from .flow_matching import algorithm1_loss, prior_loss
from .machines import family, level_errors, log_intensities
from .network import FamilyFlow
from .recipe import RECIPE, Recipe

SCORED_EPISODES = 100


def make(run: Run) -> None:
    recipe = RECIPE.scaled(run.effort)
    run.claim(recipe)
    machines = family(run, recipe.machines)
    logs = log_intensities(run, machines, recipe.episodes // recipe.machines, recipe.episode_ticks).flatten(
        0, 1
    )
    run.seed_torch()
    data = Episodes((logs + level_errors(logs[:, :1])).exp().to(run.device), recipe.history, recipe.horizon)
    prior, update = train(data, recipe, run.seed, run.work)
    tables = channel_tables(data, recipe) | carried(Deployed(prior), Deployed(update), recipe)
    tables["particle"]["min_spread"] = recipe.min_spread
    tables["observation"]["relative"] = [recipe.channel]
    export_bundle(tables, check_inputs(data, recipe), run.out)

    print(f"wrote {run.out}; energy score on {SCORED_EPISODES} unseen episodes:")
    for method in ("sbfm", "exact"):
        arguments = ("--bundle", run.out, "--method", method, "--episodes", SCORED_EPISODES)
        print(f"  {method:6} {sbfm('eval', recipe.plant, *arguments)['scores']['energy']:.4f}")


def simulated(run: Run, recipe: Recipe, array: str) -> Tensor:
    """The training episodes' `observation` or `action`, as [episodes, ticks]."""
    size = ("--episodes", recipe.episodes, "--ticks", recipe.episode_ticks)
    with np.load(run.simulate("episodes", recipe.plant, *size)) as arrays:
        return torch.from_numpy(arrays[array]).squeeze(2).to(run.device)


def train(data: Episodes, recipe: Recipe, seed: int, work: Path) -> tuple[FamilyFlow, FamilyFlow]:
    """Returns the prior and the update network. Checkpoints in `work` are picked up."""
    torch.manual_seed(seed)
    prior = FamilyFlow(recipe).to(data.device)
    optimise(prior, partial(prior_loss, prior, data, recipe.prior.batch), recipe.prior, work / "prior.pt")

    update = copy.deepcopy(prior)
    loss = partial(algorithm1_loss, update, prior, data, recipe)
    optimise(update, loss, recipe.algorithm1, work / "algorithm1.pt")

    pool = SpillPool(data, recipe)
    loss = partial(pool.loss, update, prior)
    optimise(nn.ModuleList([update, pool]), loss, recipe.energy, work / "energy.pt")
    return prior, update
