"""Writes trained networks as a bundle."""

from pathlib import Path

import torch
from torch import Tensor, nn

from ..bundle import BundleWriter, Case
from ..unchanged import unchanged_limits
from .episodes import Episodes, Moments
from .network import PathFlow
from .recipe import PERIOD_S, Recipe

INPUTS = ("x", "tau", "context", "tick")
CLIP = 5.0
"""Deviations. The networks have seen next to nothing beyond this, so samples are held within it."""
CHECK_PARTICLES = 3
CHECK_TAUS = (1.0, 0.4, 0.05)


class Deployed(nn.Module):
    """A network in the bundle's shapes: x [N, H, 1], tau [1], context [1, C, 1], tick [1]."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        velocity: Tensor = self.network(x.squeeze(2).unsqueeze(0), tau, context.squeeze(2), tick)
        return velocity.squeeze(0).unsqueeze(2)


def export_bundle(prior: PathFlow, update: PathFlow, data: Episodes, recipe: Recipe, folder: Path) -> None:
    writer, cases = BundleWriter(folder), check_inputs(data, recipe)
    prior_files = writer.network("prior", Deployed(prior), cases, ["velocity"])
    update_files = writer.network("update", Deployed(update), cases, ["velocity"])
    manifest = channel_tables(data, recipe)
    manifest["particle"]["min_spread"] = recipe.min_spread
    manifest["prior"] = {**prior_files, "steps": recipe.prior_steps, "before_episode": True}
    manifest["update"] = {**update_files, "steps": 1, "renoise": recipe.renoise}
    writer.manifest(manifest)


def channel_tables(data: Episodes, recipe: Recipe) -> dict[str, dict[str, object]]:
    channel = {
        "channels": [recipe.channel],
        "units": [recipe.unit],
        "transform": "log",
        "mean": [data.mean],
        "scale": [data.scale],
    }
    observed = {**channel, **_range(recipe.observed_range), "clip": CLIP, "history": recipe.history}
    return {
        "trained": {"period_s": PERIOD_S},
        "observation": observed | unchanged_limits({recipe.channel: data.values.cpu().numpy()}),
        "particle": {**channel, **_range(recipe.forecast_range), "horizon": recipe.horizon},
    }


def _range(limits: tuple[float, float]) -> dict[str, list[float]]:
    return {"min": [limits[0]], "max": [limits[1]]}


def check_inputs(data: Episodes, recipe: Recipe) -> list[Case]:
    """Inputs from an empty context to a full one, and from noise to nearly data."""
    generator = torch.Generator().manual_seed(0)
    cases: list[Case] = []
    for episode, tau in enumerate(CHECK_TAUS):
        tick = torch.tensor([episode * data.last_tick // len(CHECK_TAUS)])
        at = Moments(torch.tensor([episode]), tick)
        noise = torch.randn(CHECK_PARTICLES, recipe.horizon, generator=generator)
        x = (1 - tau) * data.future(at)[0].cpu() + tau * noise
        inputs = (x.unsqueeze(2), torch.tensor([tau]), data.context(at).cpu().unsqueeze(2), tick.float())
        cases.append(dict(zip(INPUTS, inputs, strict=True)))
    return cases
