"""Networks as users export them match PyTorch on every CPU engine, tick after tick."""

import os
import tomllib

import numpy as np
import pytest
import tomli_w
import torch
from sbfm_train.runtime import TrainingError, sbfm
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

BATCH, PARTICLES, TICKS = 5, 10, 6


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


def grid_of(network):
    return [GRID, GRID] if isinstance(network, UNet3d) else []


def arguments(network, x, context):
    """From the runtime's tensors, at τ = 0.25 of a time that runs from 0 at noise to 10 at data."""
    as_x, as_context = map(ARRANGE.get, network.axes)
    contexts = context.expand(len(x), *context.shape)
    return as_x(x).contiguous(), torch.full([len(x)], 7.5), as_context(contexts).contiguous()


def make_bundle(folder, kind, dynamo, symbolic):
    """Exports a new network, and completes the manifest that `sbfm inspect` drafts for it."""
    torch.manual_seed(0)
    network = kind().eval()
    step = [*grid_of(network), CHANNELS]
    example = arguments(network, torch.randn(BATCH, HORIZON, *step), torch.randn(HISTORY, *step))
    export(network, example, folder / "net.onnx", dynamo, symbolic)
    inspected = sbfm("inspect", folder / "net.onnx")
    draft = tomllib.loads(inspected["draft"])
    names, channels = draft["tensors"], {"channels": ["a", "b"], "shape": grid_of(network)}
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
    return network


def matches_pytorch(folder, kind, dynamo, symbolic):
    network, as_x = make_bundle(folder, kind, dynamo, symbolic), ARRANGE[kind.axes[0]]
    grid = grid_of(network)
    samples = torch.randn(TICKS, *grid, CHANNELS)
    padded = torch.cat([torch.zeros_like(samples[: HISTORY - 1]), samples])
    np.save(folder / "data.npy", samples.flatten(1).numpy())

    for engine in os.environ.get("SBFM_TEST_ENGINE", "tract ort-cpu").split():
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
                expected = as_x(x) + 0.25 * network(*arguments(network, x, padded[tick : tick + HISTORY]))
            torch.testing.assert_close(as_x(particles[tick]), expected, atol=2e-5, rtol=1e-5)
    check = sbfm(
        "check", folder, "--period-us", 10**7, "--back-to-back", "--duration-ms", 20, "--engine", "tract"
    )
    assert check["allocations"] == 0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "dynamo", "symbolic"),
    [
        (Mlp, False, True),
        (Gru, True, False),
        (Lstm, False, True),
        (Transformer, False, False),
        (DiT, True, True),
        (UNet1d, True, False),
        (UNet3d, True, True),
    ],
)
def test_an_export_as_it_comes_matches_pytorch_and_does_not_allocate(tmp_path, kind, dynamo, symbolic):
    """`tests/slow/test_architectures.py` has every combination."""
    matches_pytorch(tmp_path, kind, dynamo, symbolic)


@pytest.mark.filterwarnings("ignore")
def test_check_pairs_that_nothing_could_fail_are_refused(tmp_path, capfd):
    make_bundle(tmp_path, Mlp, dynamo=False, symbolic=True)
    manifest = tomllib.loads((tmp_path / "model.toml").read_text())
    manifest["prior"]["checks"] = "checks.npz"
    (tmp_path / "model.toml").write_text(tomli_w.dumps(manifest))
    sizes = {"x": HORIZON * CHANNELS, "tau": 1, "context": HISTORY * CHANNELS, "output": HORIZON * CHANNELS}
    pairs = {manifest["tensors"][role]: np.full((1, 1, size), np.nan) for role, size in sizes.items()}
    np.savez(tmp_path / "checks.npz", **pairs)
    with pytest.raises(TrainingError):
        sbfm("inspect", tmp_path)
    assert "holds a value that is not finite" in capfd.readouterr().err
