"""Every architecture from both exporters, with either kind of batch; and each one fine-tuned."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sbfm_train.adapt import fine_tune
from sbfm_train.runtime import sbfm

sys.path.append(str(Path(__file__).parents[1] / "python"))
from test_users_networks import grid_of, make_bundle, matches_pytorch
from users_networks import CHANNELS, DiT, Gru, Lstm, Mlp, Transformer, UNet1d, UNet3d

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.parametrize("kind", [Mlp, Gru, Lstm, Transformer, DiT, UNet1d, UNet3d]),
]


@pytest.mark.parametrize("symbolic", [True, False], ids=["symbolic", "fixed"])
@pytest.mark.parametrize("dynamo", [True, False], ids=["default", "older"])
def test_an_export_matches_pytorch(tmp_path, kind, dynamo, symbolic):
    matches_pytorch(tmp_path, kind, dynamo, symbolic)


def test_fine_tuning_improves_the_forecast(tmp_path, kind):
    network = make_bundle(tmp_path, kind, dynamo=False, symbolic=False)
    series = 1 + 0.1 * torch.randn(9, 12, *grid_of(network), CHANNELS).numpy()
    episodes = [{"observation": episode} for episode in series[1:]]
    fine_tune(network, tmp_path, episodes, tmp_path / "tuned", steps=60, batch=4, learning_rate=0.01)
    np.save(tmp_path / "unseen.npy", series[:1])
    before, after = (sbfm("forecast", it, tmp_path / "unseen.npy") for it in (tmp_path, tmp_path / "tuned"))
    assert after["particles"] == 20 and after["scores"]["energy"] < before["scores"]["energy"] / 2
