"""Writes a policy as a bundle. Its encoder and decoder carry all that the runtime need not know of PushT."""

import math
from pathlib import Path

import torch
from torch import Tensor, nn

from ..bundle import BundleWriter, Case
from . import geometry
from .policy import Head, Policy, Trunk
from .recipe import HORIZON, Recipe
from .vision import SIDE, Vision

SCENE_VALUES = 6
OBSERVED_RANGE_PX = (-256.0, 768.0)
"""A sample outside this counts as missing."""
PLANNED_RANGE_PX = (-512.0, 1024.0)
"""A plan outside this has diverged."""
CHECK_TAUS = (1.0, 0.5, 0.05)
CHECK_PARTICLES = 3


class Encoder(nn.Module):
    """`context` [1, 2, O], and `pixels` [1, 2, 96, 96, 3] if it sees, to the trunk's code and the scene."""

    def __init__(self, trunk: Trunk, vision: Vision | None) -> None:
        super().__init__()
        self.trunk, self.vision = trunk, vision

    def forward(self, context: Tensor, pixels: Tensor | None = None) -> Tensor:
        if self.vision is None or pixels is None:
            scenes = geometry.scene_of(context)
        else:
            scenes = self.vision(pixels[0], context[0])[None]
        return torch.cat([self.trunk(scenes), scenes[:, 1]], dim=1)


class Flow(nn.Module):
    """A head in the bundle's shapes: x [N, H, 2], tau [1] and the encoder's code."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, x: Tensor, tau: Tensor, code: Tensor) -> tuple[Tensor, ...]:
        return tuple(output[0].mT for output in self.head(x.mT[None], tau, code[:, :-SCENE_VALUES]))


class Decoder(nn.Module):
    def forward(self, x: Tensor, code: Tensor) -> Tensor:
        return geometry.to_field(x, code[:, None, -SCENE_VALUES:])


def export_bundle(
    policy: Policy,
    vision: Vision | None,
    seen: list[Case],
    recipe: Recipe,
    folder: Path,
    carries: bool = True,
) -> None:
    """`seen` are inputs of the encoder, for the check pairs. Unless it `carries`, it has no update."""
    writer, encoder = BundleWriter(folder, half_weights=True), Encoder(policy.trunk, vision)
    random = torch.Generator().manual_seed(0)
    with torch.no_grad():
        codes = [encoder(*case.values()).cpu() for case in seen]
    plans = [torch.randn(CHECK_PARTICLES, HORIZON, 2, generator=random) for _ in seen]
    flows = [
        {"x": x, "tau": torch.tensor([tau]), "code": code}
        for x, tau, code in zip(plans, CHECK_TAUS, codes, strict=True)
    ]
    decoded = [{"x": case["x"], "code": case["code"]} for case in flows]
    seen = [{name: value.cpu() for name, value in case.items()} for case in seen]
    outputs = ["velocity"] if policy.update else ["velocity", "log_variance"]
    steps = recipe.prior_steps if policy.update else recipe.posterior_steps
    tables: dict[str, object] = {
        "observation": _observation(sees=vision is not None),
        "particle": {
            **_lengths(["target_x", "target_y"], PLANNED_RANGE_PX),
            "actions": ["target_x", "target_y"],
            "horizon": HORIZON,
        },
        "encoder": writer.network("encoder", encoder, seen, ["code"]),
        "decoder": writer.network("decoder", Decoder(), decoded, ["decoded"]),
        "prior": {**writer.network("prior", Flow(policy.prior), flows, outputs), "steps": steps},
    }
    if policy.update is None:
        tables["posterior"] = {"lambda0": recipe.lambda0}
    elif carries:
        files = writer.network("update", Flow(policy.update), flows, outputs)
        tables["update"] = {**files, "steps": 1, "renoise": recipe.renoise}
    writer.manifest(tables)


def _lengths(names: list[str], limits: tuple[float, float]) -> dict[str, list[object]]:
    keys = ("units", "mean", "scale", "min", "max")
    values = ("px", geometry.MIDDLE_PX, geometry.UNIT_PX, *limits)
    return {
        "channels": [*names],
        **{key: [value] * len(names) for key, value in zip(keys, values, strict=True)},
    }


def _observation(sees: bool) -> dict[str, object]:
    window = {"history": 2, "padding": "repeat"}
    if sees:
        images = [{"name": "pixels", "shape": [SIDE, SIDE, 3]}]
        return {**_lengths(["pusher_x", "pusher_y"], OBSERVED_RANGE_PX), **window, "images": images}
    table = _lengths(["pusher_x", "pusher_y", "block_x", "block_y"], OBSERVED_RANGE_PX)
    # Whichever turn the bench counts its angles in.
    angle = ("block_angle", "rad", 0.0, 1.0, -round(100 * math.pi), round(100 * math.pi))
    return {
        **{key: [*values, last] for (key, values), last in zip(table.items(), angle, strict=True)},
        **window,
    }
