"""Networks as users export them match PyTorch on every CPU engine, tick after tick."""

import tomllib

import numpy as np
import pytest
import tomli_w
import torch
from sbfm_train.runtime import sbfm
from users_networks import (
    ARRANGE,
    CHANNELS,
    GRID,
    HISTORY,
    HORIZON,
    DiT,
    Gru,
    Lstm,
    Mlp,
    Transformer,
    UNet1d,
    UNet3d,
)

PARTICLES, TICKS = 5, 6


def export(network, example, file, dynamo, symbolic):
    """With the exporter's own names, opset and side file."""
    batch = [network.axes[0].split().index("batch"), 0, network.axes[1].split().index("batch")]
    options = {}
    if symbolic and dynamo:
        options = {"dynamic_shapes": [{axis: "batch"} for axis in batch]}
    elif symbolic:
        axes = {name: {axis: "batch"} for name, axis in zip("abc", batch, strict=True)}
        options = {"input_names": list(axes), "dynamic_axes": axes}
    torch.onnx.export(network, example, file, dynamo=dynamo, verbose=False, **options)


def matches_pytorch(folder, kind, dynamo, symbolic):
    torch.manual_seed(0)
    network, grid = kind().eval(), [GRID, GRID] if kind is UNet3d else []
    samples, (as_x, as_context) = torch.randn(TICKS, *grid, CHANNELS), map(ARRANGE.get, kind.axes)

    def arguments(x, tick):
        context = torch.cat([torch.zeros_like(samples[:HISTORY]), samples[: tick + 1]])[-HISTORY:]
        contexts = context.expand(PARTICLES, *context.shape)
        return as_x(x).contiguous(), torch.full([PARTICLES], 7.5), as_context(contexts).contiguous()

    export(
        network,
        arguments(torch.randn(PARTICLES, HORIZON, *grid, CHANNELS), 0),
        folder / "net.onnx",
        dynamo,
        symbolic,
    )
    inspected = sbfm("inspect", folder / "net.onnx")
    draft = tomllib.loads(inspected["draft"])
    names, channels = draft["tensors"], {"channels": ["a", "b"], "shape": grid}
    manifest = {
        "format": 1,
        "observation": {**channels, "history": HISTORY},
        "particle": {**channels, "horizon": HORIZON},
        "prior": {"file": "net.onnx", "steps": 1},
        "update": {"file": "net.onnx", "steps": 1, "renoise": 0.0, "start": 0.25},
        "flow": {"time": {"noise": 0, "data": 10}},
        "tensors": names,
        "axes": dict(zip([names["x"], names["context"]], kind.axes, strict=True)),
    }
    assert draft["axes"] == {
        name: axes for name, axes in manifest["axes"].items() if axes != "batch time channel"
    }
    (folder / "model.toml").write_text(tomli_w.dumps(manifest))
    np.save(folder / "data.npy", samples.flatten(1).numpy())

    for engine in ("tract", "ort-cpu"):
        out = folder / f"{engine}.npz"
        sbfm(
            "forecast",
            folder,
            folder / "data.npy",
            "--engine",
            engine,
            "--particles",
            PARTICLES,
            "--out",
            out,
        )
        particles = torch.from_numpy(np.load(out)["particles"][0]).reshape(
            TICKS, PARTICLES, HORIZON, *grid, CHANNELS
        )
        for tick in range(1, TICKS):
            x = particles[tick - 1][:, [*range(1, HORIZON), -1]]
            with torch.no_grad():
                expected = as_x(x) + 0.25 * network(*arguments(x, tick))
            torch.testing.assert_close(as_x(particles[tick]), expected, atol=2e-5, rtol=1e-5)
    check = sbfm(
        "check", folder, "--period-us", 10**7, "--back-to-back", "--duration-ms", 20, "--engine", "tract"
    )
    assert check["allocations"] == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("symbolic", [True, False], ids=["symbolic", "fixed"])
@pytest.mark.parametrize("dynamo", [True, False], ids=["default", "older"])
@pytest.mark.parametrize("kind", [Mlp, Gru, Lstm, Transformer, DiT, UNet1d, UNet3d])
def test_an_export_as_it_comes_matches_pytorch_and_does_not_allocate(tmp_path, kind, dynamo, symbolic):
    matches_pytorch(tmp_path, kind, dynamo, symbolic)
