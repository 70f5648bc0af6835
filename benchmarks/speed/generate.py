"""Exports the networks as bundles: `python -m benchmarks.speed.generate FOLDER [NAME…]`."""

import json
import logging
import sys
from pathlib import Path

import torch

from .networks import NETWORKS, Network, seeded


def write_bundle(name: str, folder: Path) -> None:
    export(seeded(name), folder)


def export(network: Network, folder: Path) -> None:
    # It warns of every torchvision operator that it cannot offer.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    folder.mkdir(parents=True, exist_ok=True)
    x = torch.randn(3, network.horizon, *network.grid, network.channels)
    context = torch.randn(3, network.history, *network.grid, network.observed)
    torch.onnx.export(
        network,
        (x, torch.rand(3), context),
        folder / "network.onnx",
        input_names=["x", "tau", "context"],
        output_names=["velocity"],
        dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * 3,
        opset_version=18,
        external_data=False,
        verbose=False,
    )
    # Last, so that a folder with a manifest is whole.
    (folder / "model.toml").write_text(_manifest(network), encoding="utf-8")


def _manifest(network: Network) -> str:
    def channels(prefix: str, count: int) -> str:
        names = json.dumps([f"{prefix}{index}" for index in range(count)])
        return f"channels = {names}" + (f"\nshape = {list(network.grid)}" if network.grid else "")

    return f"""format = 1

[trained]   # random weights are as good at any number of steps
update_steps = [3, 20]

[observation]
{channels("state", network.observed)}
history = {network.history}

[particle]
{channels("state" if network.channels == network.observed else "plan", network.channels)}
horizon = {network.horizon}

[prior]
file = "network.onnx"
steps = 1

[update]
file = "network.onnx"
steps = 1
renoise = 0.4
"""


if __name__ == "__main__":
    for name in sys.argv[2:] or NETWORKS:
        write_bundle(name, Path(sys.argv[1]) / name)
