"""Writes trained networks as a bundle: ONNX files, check pairs and the manifest."""

import copy
import hashlib
from pathlib import Path

import numpy as np
import onnx
import tomli_w
import torch
from torch import Tensor, nn

from .episodes import Episodes, Moments
from .network import PathFlow
from .recipe import Recipe

OPSET = 18
INPUTS = ("x", "tau", "context", "tick")
CLIP = 5.0
"""Deviations. The networks have seen next to nothing beyond this, so samples are held within it."""
CHECK_PARTICLES = 3
CHECK_TAUS = (1.0, 0.4, 0.05)


class Deployed(nn.Module):
    """A network in the bundle's shapes: x [N, H, 1], tau [1], context [1, C, 1], tick [1]."""

    def __init__(self, network: PathFlow) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).cpu()

    def forward(self, x: Tensor, tau: Tensor, context: Tensor, tick: Tensor) -> Tensor:
        velocity: Tensor = self.network(x.squeeze(2).unsqueeze(0), tau, context.squeeze(2), tick)
        return velocity.squeeze(0).unsqueeze(2)


def export_bundle(prior: PathFlow, update: PathFlow, data: Episodes, recipe: Recipe, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    cases = _check_inputs(data, recipe)
    prior_files = _export_network(prior, cases, folder, "prior")
    update_files = _export_network(update, cases, folder, "update")
    channel = {
        "channels": [recipe.channel],
        "units": [recipe.unit],
        "transform": "log",
        "mean": [data.mean],
        "scale": [data.scale],
    }
    manifest = {
        "format": 1,
        "observation": {**channel, **_range(recipe.observed_range), "clip": CLIP, "history": recipe.history},
        "particle": {
            **channel,
            **_range(recipe.forecast_range),
            "min_spread": recipe.min_spread,
            "horizon": recipe.horizon,
        },
        "prior": {**prior_files, "steps": recipe.prior_steps, "before_episode": True},
        "update": {**update_files, "steps": 1, "renoise": recipe.renoise},
        "sha256": {
            name: hashlib.sha256((folder / name).read_bytes()).hexdigest()
            for name in [*prior_files.values(), *update_files.values()]
        },
    }
    (folder / "model.toml").write_text(tomli_w.dumps(manifest), encoding="utf-8")


def _range(limits: tuple[float, float]) -> dict[str, list[float]]:
    return {"min": [limits[0]], "max": [limits[1]]}


def _check_inputs(data: Episodes, recipe: Recipe) -> list[tuple[Tensor, ...]]:
    """Inputs from an empty context to a full one, and from noise to nearly data."""
    generator = torch.Generator().manual_seed(0)
    cases: list[tuple[Tensor, ...]] = []
    for episode, tau in enumerate(CHECK_TAUS):
        tick = torch.tensor([episode * data.last_tick // len(CHECK_TAUS)])
        at = Moments(torch.tensor([episode]), tick)
        noise = torch.randn(CHECK_PARTICLES, recipe.horizon, generator=generator)
        x = (1 - tau) * data.future(at)[0].cpu() + tau * noise
        cases.append((x.unsqueeze(2), torch.tensor([tau]), data.context(at).cpu().unsqueeze(2), tick.float()))
    return cases


def _export_network(
    network: PathFlow, cases: list[tuple[Tensor, ...]], folder: Path, name: str
) -> dict[str, str]:
    deployed = Deployed(network).eval()
    files = {"file": f"{name}.onnx", "checks": f"{name}-checks.npz"}
    program = torch.onnx.export(
        deployed,
        cases[0],
        input_names=INPUTS,
        output_names=["velocity"],
        dynamic_shapes=({0: "N"}, None, None, None),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    # The exporter's notes hold stack traces, and with them the paths of whoever trained the model.
    graph = model.graph
    for noted in [graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]:
        noted.ClearField("metadata_props")
    onnx.save(model, folder / files["file"])

    with torch.no_grad():
        pairs = [(*case, deployed(*case)) for case in cases]
    columns = [torch.stack(column).numpy() for column in zip(*pairs, strict=True)]
    np.savez(
        folder / files["checks"], allow_pickle=False, **dict(zip((*INPUTS, "velocity"), columns, strict=True))
    )
    return files
