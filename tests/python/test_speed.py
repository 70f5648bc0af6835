"""The speed benchmark's peers compute what sbfm does, and its figures and failures are reported."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
import tomli_w
import torch
from sbfm_train.runtime import sbfm

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.speed.arithmetic import Demand
from benchmarks.speed.fused_peers import OrtFused
from benchmarks.speed.generate import export, write_bundle
from benchmarks.speed.networks import Transformer
from benchmarks.speed.numpy_peer import OrtNumPy
from benchmarks.speed.peer import Trial, host_zeros
from benchmarks.speed.race import disagreements
from benchmarks.speed.timing import ContestantError
from benchmarks.speed.torch_peers import TorchEager
from benchmarks.speed.tract_peer import PlainTract
from benchmarks.speed.window import Window
from benchmarks.speed.worker import Worker
from benchmarks.speed.workload import ROOT, Case, Machine, Workload, discover

SHIPPED = {name: workload for name, workload in discover(Path()).items() if workload.config}
# `forecast` takes no images.
CARRYING = [
    name for name, it in SHIPPED.items() if it.flow == "update" and "images" not in it.manifest["observation"]
]
PEERS = (OrtNumPy, OrtFused, TorchEager, PlainTract)
TICKS = 3


@pytest.fixture(autouse=True)
def _keep_pytorchs_settings():
    threads = torch.get_num_threads()
    with torch.enable_grad():
        yield
    torch.set_num_threads(threads)
    torch.backends.mha.set_fastpath_enabled(True)


def write_manifest(folder, manifest):
    (folder / "model.toml").write_text(tomli_w.dumps(manifest))
    # With a config the peers take its networks for shipped ones. This one plans on every tick.
    (folder / "config.toml").touch()
    return Workload(folder.name, folder, folder / "config.toml")


def toy(folder, values, body="velocity = Sub(x, x) log_variance = Sub(x, x)", **tables):
    """With its default body, the particles are sbfm's own noise."""
    folder.mkdir()
    shape = f"float[N, {values}, 1]"
    outputs = f"{shape} velocity" + (f", {shape} log_variance" if "posterior" in tables else "")
    text = f'<ir_version: 10, opset_import: ["": 18]> toy ({shape} x) => ({outputs}) {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), folder / "toy.onnx")
    observation, particle = {"channels": ["in"], "history": 1}, {"channels": ["out"], "horizon": values}
    prior = {"file": "toy.onnx", "steps": 1}
    np.save(folder / "data.npy", np.zeros((TICKS, 1), np.float32))
    manifest = {"format": 1, "observation": observation, "particle": particle, "prior": prior}
    return write_manifest(folder, manifest | tables)


def forecast(workload, particles, data="data.npy"):
    """[ticks, N, H·D]"""
    out = workload.folder / "out.npz"
    sbfm("forecast", workload.folder, workload.folder / data, f"--particles={particles}", f"--out={out}")
    return np.load(out)["particles"][0].reshape(TICKS, particles, -1)


def answer(peer, case, trial):
    return peer(case, trial).answer() if peer is PlainTract else peer(case).answer(trial)


def assert_close(found, expected):
    np.testing.assert_allclose(found.ravel(), expected.ravel(), atol=3e-4 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize(("name", "particles"), [*((name, 20) for name in CARRYING), ("spill", 100)])
def test_given_its_noise_every_peer_answers_as_sbfm_does(tmp_path, name, particles):
    shipped = SHIPPED[name]
    manifest = tomllib.loads((shipped.folder / "model.toml").read_text())
    manifest["prior"]["before_episode"], manifest["update"]["steps"] = False, 2
    # The peers are spared the running level.
    manifest["observation"].pop("relative", None)
    whole = write_manifest(shutil.copytree(shipped.folder, tmp_path / "whole"), manifest)
    without_update = {key: table for key, table in manifest.items() if key != "update"}
    prior = write_manifest(shutil.copytree(shipped.folder, tmp_path / "prior"), without_update)

    window = Window(whole, host_zeros)
    typical, grid = window.sample[0], manifest["observation"].get("shape", ())
    observations = typical + np.random.default_rng(0).uniform(0, 0.2, (TICKS, len(typical)))
    observations = observations.astype(np.float32).reshape(1, TICKS, *grid, -1)
    np.savez(whole.folder / "data.npz", observation=observations)
    ours = forecast(whole, particles, "data.npz")
    update = {"file": "toy.onnx", "steps": 1, "renoise": 1.0}
    noise = forecast(toy(tmp_path / "noise", whole.latent_values, update=update), particles)

    x = noise[0]
    for tick in range(TICKS):
        trial = Trial(x, {"source": noise[tick]}, window.memory.copy(), [observations[0, tick].ravel()])
        is_padded = tick == 0 and manifest["observation"].get("padding") == "repeat"
        for _ in range(manifest["observation"]["history"] if is_padded else 1):
            trial.window = window.memory.copy()
            trial.window[window.places["tick"]] = tick
            trial.arrive_in(window)
            window.observe()
        workload, steps = (whole, 2) if tick else (prior, manifest["prior"]["steps"])
        case = Case(workload, particles, steps, Machine())
        quantiles = np.quantile(ours[tick], [0.05, 0.5, 0.95], axis=0, method="weibull")
        expected = ours[tick, 0] if whole.is_policy else np.vstack([ours[tick].mean(axis=0), quantiles])
        leader = OrtNumPy(case)
        assert_close(leader.answer(trial), expected)
        x = leader.particles
    for peer in PEERS[1:]:
        assert_close(answer(peer, case, trial), expected)


def test_the_peers_sde_is_sbfms(tmp_path):
    """Each variance depends on its own coordinate alone, so that all probes give the same slope."""
    values, posterior = 12, {"lambda0": 1.0}
    source = forecast(toy(tmp_path / "source", values), 1)[0]
    shaken = forecast(toy(tmp_path / "shaken", values, posterior=posterior), 1)[0]
    brownian = (shaken - source * (1 - 0.99 / 2)) / np.sqrt(0.99, dtype=np.float32)
    curved = toy(tmp_path / "curved", values, "velocity = Tanh(x) log_variance = Sin(x)", posterior=posterior)
    case = Case(curved, 1, 1, Machine())
    trial = Trial.invent(case)
    trial.draws |= {"source": source, "brownian": brownian}
    for peer in PEERS:
        assert_close(answer(peer, case, trial).ravel()[:values], forecast(curved, 1)[0])


@pytest.mark.parametrize("name", [name for name in SHIPPED if name not in CARRYING])
def test_the_peers_agree_on_the_other_bundles(name):
    case = Case(SHIPPED[name], 3, 2, Machine())
    first, *others = (answer(peer, case, Trial.invent(case)) for peer in PEERS)
    for other in others:
        assert_close(other, first)


def test_a_plan_is_shifted_by_the_ticks_between_two():
    shifted = OrtNumPy(Case(SHIPPED["pusht"], 1, 1, Machine())).tick.shift(np.arange(32)[None])
    assert shifted[0].tolist() == [*range(8, 32), *[30, 31] * 4]


def test_shared_arithmetic_counts_once(tmp_path):
    write_bundle("mlp", tmp_path / "mlp")
    each = 300 * 256 + 256 * 256 + 256 * 300
    flops = Demand.of(Workload("mlp", tmp_path / "mlp")).flops(particles=20, steps=3)
    assert flops == pytest.approx(2 * (20 * 3 * each + 130 * 256))

    export(Transformer(width=8, layers=1).eval(), tmp_path / "causal")
    flow = Demand.of(Workload("causal", tmp_path / "causal")).flow
    token, attended = 8 + 12 * 8 * 8, 2 * 8
    assert flow.for_each_row == pytest.approx(
        2 * (300 * (token + 8) + attended * sum(range(131, 431))), rel=0.01
    )
    assert flow.for_each_tick == pytest.approx(2 * (130 * token + attended * sum(range(131))), rel=0.01)


def test_the_odd_one_out_is_named():
    answers = {"stale": np.float32([1, 0]), "a": np.float32([1, 2]), "b": np.float32([1, 2.001])}
    assert list(disagreements(answers | {"nan": np.float32([1, np.nan])}, 2e-3)) == ["stale", "nan"]


@pytest.mark.parametrize(
    ("maker", "arguments", "message"),
    [
        ("peer:time.sleep", [60], "no reply in"),
        ("worker:os.abort", [], "ended with status -6"),
        ("peer:host_zeros", [-1], r"peer.py:\d+: ValueError"),
    ],
)
def test_a_contestant_that_fails_is_an_error_and_no_more(maker, arguments, message):
    with pytest.raises(ContestantError, match=message):
        Worker(maker, *arguments, limit_s=1 if "sleep" in maker else 60)


def test_a_run_prints_and_writes_every_contestant(tmp_path):
    options = "--workloads mlp pusht-pfm --particles 3 16384 --steps 20 --rounds 1"
    options += " --seconds 0.02 --most-seconds 0.1"
    command = [sys.executable, "-m", "benchmarks.speed", *options.split(), "--cache", tmp_path]
    table = subprocess.check_output([*command, "--out", tmp_path / "out.json"], cwd=ROOT, text=True)
    report = json.loads((tmp_path / "out.json").read_text())
    assert [(it["workload"], len(it["timings"])) for it in report["results"]] == [
        ("mlp", 6),
        ("pusht-pfm", 6),
    ]
    for result in report["results"]:
        ours, theirs = (result["timings"][name] for name in ("tract", "ort-numpy"))
        assert 0 < theirs["react_us"] < theirs["tick_us"]
        assert result["ratios"]["× NumPy"] == theirs["tick_us"] / ours["tick_us"]
        assert f"| {result['workload']} | 3 | 20 |" in table
    assert "of arithmetic a tick): mlp 16384×20, pusht-pfm 16384×20" in table
