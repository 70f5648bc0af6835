"""Networks as users export them match PyTorch on every engine, tick after tick."""

import numpy as np
import pytest
import torch
from sbfm_train.runtime import sbfm
from torch import nn

HISTORY, HORIZON, CHANNELS, PARTICLES = 6, 5, 2, 4
MANIFEST = f"""format = 1
observation = {{ channels = ["a", "b"], history = {HISTORY} }}
particle = {{ channels = ["a", "b"], horizon = {HORIZON} }}
prior = {{ file = "net.onnx", steps = 1 }}
update = {{ file = "net.onnx", steps = 1, renoise = 0.0, start = 0.5 }}
"""


class Network(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.encoder = {"gru": nn.GRU, "lstm": nn.LSTM}.get(kind, nn.RNN)(CHANNELS, 16, batch_first=True)
        self.flat = nn.Linear(HISTORY * CHANNELS, 16)
        self.embed = nn.Linear(CHANNELS + 16, 16)
        self.attend = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)
        self.out = nn.Conv1d(16, CHANNELS, 3, padding=1)
        self.kind = kind

    def forward(self, x, tau, context):
        code = (
            self.flat(context.flatten(1)) if self.kind == "transformer" else self.encoder(context)[0][:, -1]
        )
        hidden = self.embed(torch.cat([x, code[:, None].expand(x.shape[0], HORIZON, -1)], dim=-1))
        hidden = hidden + torch.sin(3 * tau)
        return self.out(
            (self.attend(hidden) if self.kind == "transformer" else hidden).transpose(1, 2)
        ).transpose(1, 2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("kind", "dynamo", "tau_shape"),
    [("transformer", True, ()), ("gru", False, (1,)), ("lstm", False, (1, 1, 1)), ("rnn", False, ())],
)
def test_an_export_with_default_options_matches_pytorch_and_does_not_allocate(
    tmp_path, kind, dynamo, tau_shape
):
    torch.manual_seed(0)
    network, samples, tau = Network(kind).eval(), torch.randn(12, CHANNELS), torch.full(tau_shape, 0.5)
    contexts = nn.functional.pad(samples, (0, 0, HISTORY - 1, 0)).unfold(0, HISTORY, 1).mT
    example = (torch.randn(PARTICLES, HORIZON, CHANNELS), tau, contexts[:1].contiguous())
    names = {"input_names": ["x", "tau", "context"], "output_names": ["velocity"]}
    torch.onnx.export(network, example, tmp_path / "net.onnx", dynamo=dynamo, **names)
    (tmp_path / "model.toml").write_text(MANIFEST)
    np.save(tmp_path / "data.npy", samples.numpy())

    for engine in ("tract", "ort-cpu"):
        sbfm("forecast", tmp_path, tmp_path / "data.npy", "--engine", engine, "--out", tmp_path / "out.npz")
        particles = torch.from_numpy(np.load(tmp_path / "out.npz")["particles"][0])
        for tick in range(1, len(samples)):
            x = particles[tick - 1][:, [*range(1, HORIZON), -1]]
            with torch.no_grad():
                expected = x - 0.5 * network(x, tau, contexts[tick : tick + 1])
            torch.testing.assert_close(particles[tick], expected, atol=2e-5, rtol=1e-5)
    check = sbfm(
        "check", tmp_path, "--period-us", 10**6, "--back-to-back", "--duration-ms", 20, "--engine", "tract"
    )
    assert check["allocations"] == 0
