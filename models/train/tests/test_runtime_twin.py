"""The runtime computes what PyTorch does: the network, the sampler around it, and the context."""

import shutil
import tomllib
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import pytest
import tomli_w
import torch
from sbfm_train.runtime import sbfm
from sbfm_train.sampler import integrate, renoise
from sbfm_train.spill.episodes import Episodes, Moments
from sbfm_train.spill.flow_matching import field
from sbfm_train.spill.network import FamilyFlow
from sbfm_train.spill.recipe import RECIPE

STILL = """<ir_version: 8, opset_import: ["" : 18]>
still (float[N, 300, 1] x) => (float[N, 300, 1] velocity) { velocity = Sub(x, x) }"""


def particles(bundle, manifest, data, engine):
    """The first episode's, as [ticks, N, H] in the networks' units."""
    (bundle / "model.toml").write_text(tomli_w.dumps(manifest))
    out = bundle / "particles.npz"
    sbfm(
        "forecast",
        bundle,
        data,
        "--set=adaptation.on=false",
        "--particles=4",
        "--engine",
        engine,
        "--out",
        out,
    )
    channel = manifest["particle"]
    return (torch.from_numpy(np.load(out)["particles"][0, ..., 0]).log() - channel["mean"][0]) / channel[
        "scale"
    ][0]


@pytest.mark.parametrize("engine", ["tract", "ort-cpu"])
@pytest.mark.parametrize("steps", [1, 3])
def test_every_tick_matches_the_twin(trained, tmp_path, engine, steps):
    bundle, file = shutil.copytree(trained / "spill", tmp_path / "bundle"), tmp_path / "spill.npz"
    sbfm("simulate", "spill", "--episodes=1", "--ticks=780", "--out", file)
    manifest = tomllib.loads((bundle / "model.toml").read_text())
    manifest["update"]["steps"] = steps
    del manifest["observation"]["relative"]
    found = particles(bundle, manifest, file, engine)
    # With no velocity and no memory, the particles are the runtime's noise.
    onnx.save(onnx.parser.parse_model(STILL), bundle / "still.onnx")
    manifest["update"] = {"file": "still.onnx", "steps": 1, "renoise": 1.0}
    noise = particles(bundle, manifest, file, engine)

    update = FamilyFlow(RECIPE)
    saved = torch.load(trained / "energy.pt", map_location="cpu")["trained"]
    update.load_state_dict({key[2:]: value for key, value in saved.items() if key.startswith("0.")})
    norms = SimpleNamespace(mean=manifest["particle"]["mean"][0], scale=manifest["particle"]["scale"][0])
    values = torch.from_numpy(np.load(file)["observation"][..., 0])
    data = Episodes(values, RECIPE.history, RECIPE.horizon, like=norms)
    ticks = torch.arange(1, len(found))
    at = Moments(torch.zeros_like(ticks), ticks + 1)
    with torch.no_grad():
        source = renoise(found[:-1], noise[1:], RECIPE.renoise)
        expected = integrate(field(update, data, at), source, RECIPE.renoise, steps)
    # A network trained so briefly may diverge, and there are no particles while it is reset.
    carried = (found[:-1].isfinite() & found[1:].isfinite()).flatten(1).all(dim=1)
    assert carried.sum() > 400
    torch.testing.assert_close(found[1:][carried], expected[carried], atol=2e-4, rtol=0)
