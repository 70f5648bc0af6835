"""The three training stages, in order."""

import copy
from pathlib import Path

import torch
from torch import nn

from .energy import Pool
from .episodes import Episodes
from .flow_matching import algorithm1_loss, prior_loss
from .network import PathFlow
from .optimise import optimise
from .recipe import Recipe


def train(data: Episodes, recipe: Recipe, seed: int, work: Path) -> tuple[PathFlow, PathFlow]:
    """Returns the prior and the update network. Checkpoints in `work` are picked up."""
    torch.manual_seed(seed)
    prior = PathFlow(recipe).to(data.device)
    optimise(prior, lambda: prior_loss(prior, data, recipe), recipe.prior, work / "prior.pt")

    update = copy.deepcopy(prior)
    optimise(
        update,
        lambda: algorithm1_loss(update, prior, data, recipe),
        recipe.algorithm1,
        work / "algorithm1.pt",
    )

    pool = Pool(data, recipe)
    optimise(
        nn.ModuleList([update, pool]), lambda: pool.loss(update, prior), recipe.energy, work / "energy.pt"
    )
    return prior, update
