"""Each baseline's loss and sampler, on cases whose answer is known."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from sbfm_train.baselines import asynchronous, autoregressive, diffusion, future_controls
from sbfm_train.baselines.budget import Budget, size, sized_like
from sbfm_train.baselines.one_step import consistency_loss, meanflow_loss
from sbfm_train.run import Run
from sbfm_train.runtime import sbfm
from sbfm_train.sampler import integrate, renoise
from sbfm_train.spill.episodes import Moments
from sbfm_train.spill.export import channel_tables
from sbfm_train.spill.network import PathFlow
from sbfm_train.spill.recipe import ONE_MACHINE

QUICK = ("--effort", 0.01, "--seconds", 0.5)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pointing_at(data):
    return lambda x, tau, *_: (x - data) / tau[:, None, None]


def deviation(tau):
    """Of the path to data of unit variance, whose flow scales x by the ratio of two such deviations."""
    return ((1 - tau) ** 2 + tau**2).sqrt()


def test_the_denoiser_turns_a_true_flow_into_the_true_v():
    data, noise, timestep = torch.randn(4, 1, 9), torch.randn(4, 1, 9), torch.tensor([20.0, 300, 700, 999])
    alpha, sigma = diffusion.mix(timestep[:, None, None])
    v = diffusion.Denoiser(pointing_at(data))(alpha * data + sigma * noise, timestep, None, None)
    torch.testing.assert_close(v, alpha * noise - sigma * data, atol=1e-4, rtol=0)


def test_the_consistency_loss_is_zero_only_for_the_teachers_flow_map():
    def teacher(x, tau):
        return x

    def student(shrink):
        return lambda x, tau: x * ((1 - shrink ** (20 * tau)) / tau.clamp(min=1e-6))[:, None, None]

    future = torch.randn(256, 1, 9)
    assert consistency_loss(student(0.95), teacher, future, steps=20) < 0.0011
    assert consistency_loss(student(0.9), teacher, future, steps=20) > 0.02


def test_the_true_mean_velocity_is_where_meanflow_comes_to_rest():
    class Scaled:
        def __init__(self, gain):
            self.gain = torch.tensor(gain, dtype=torch.float64, requires_grad=True)

        def over(self, x, tau, span, *_):
            span = span + 1e-5
            return self.gain * x * ((1 - deviation(tau - span) / deviation(tau)) / span)[:, None, None]

    def slope(gain):
        network, future = Scaled(gain), torch.randn(4000, 1, 300, dtype=torch.float64)
        meanflow_loss(network, future, None, None).backward()
        return network.gain.grad

    assert slope(0.9) < -0.02 and abs(slope(1.0)) < 0.005 and slope(1.1) > 0.02


def test_asynchronous_diffusion_keeps_its_rising_noise_and_forecasts_the_data():
    horizon, data = 20, 2.0

    def exact(x, levels, *_):
        return (x - data) / levels

    context = torch.zeros(1, 1, 1)
    prior, update = asynchronous.Prior(exact), asynchronous.Update(exact)
    x = integrate(lambda x, tau: prior(x, tau[:1], context, None), torch.randn(4000, horizon, 2), 1.0, 5)
    levels = torch.arange(horizon) / horizon
    for tick in range(2 * horizon):
        torch.testing.assert_close(x[..., 1], torch.full_like(x[..., 1], data), atol=1e-3, rtol=0)
        torch.testing.assert_close(x[..., 0].mean(dim=0), (1 - levels) * data, atol=0.06, rtol=0)
        torch.testing.assert_close(x[..., 0].std(dim=0), levels, atol=0.05, rtol=0)
        assert torch.corrcoef(x[:, -2:, 0].T)[0, 1].abs() < 0.06, tick
        x = renoise(x.mT, torch.randn_like(x.mT), asynchronous.RENOISE).mT
        x = x - update(x, None, context, None)


def test_the_autoregressive_bundle_feeds_the_predictor_its_own_output():
    recipe = replace(ONE_MACHINE, history=8, horizon=12)
    network = autoregressive.Predictor(recipe, width=8).requires_grad_(False)
    for weight in network.parameters():
        weight.normal_(std=0.2)
    context, tick, deployed = torch.randn(1, 8), torch.tensor([5.0]), autoregressive.Deployed(network)
    found = integrate(lambda x, tau: deployed(x, tau, context[..., None], tick), torch.randn(1, 12, 1), 1, 12)
    for step in range(12):
        context = torch.cat([context, network(context[:, -8:], tick + step)], dim=1)
    torch.testing.assert_close(found[..., 0], context[:, 8:], atol=1e-3, rtol=1e-3)


def test_the_log_of_future_controls_shows_the_network_what_training_did(tmp_path):
    recipe = replace(ONE_MACHINE, history=4, horizon=6)
    values, controls = torch.randn(1, 20).exp(), torch.randn(1, 20)
    data = future_controls.ControlledEpisodes(values, controls, 4, 6)
    table = future_controls.observation_table(channel_tables(data, recipe)["observation"], 6)
    file = tmp_path / "log.npz"
    np.savez(file, observation=values[..., None], action=controls[..., None])
    future_controls.write_log(file, table, file)
    log = torch.from_numpy(np.load(file)["observation"]).log()
    log = (log - torch.tensor(table["mean"])) / torch.tensor(table["scale"])

    class Shown:
        history = 4

        def __call__(self, x, tau, context, tick):
            self.seen = context, tick
            return x

    shown = Shown()
    for tick in (0, 1, 9):
        rows = log[:, tick : tick + 6]
        future_controls.Deployed(shown)(torch.zeros(1, 6, 1), None, rows, torch.tensor([tick + 6.0]))
        torch.testing.assert_close(shown.seen[0], data.context(Moments(*torch.tensor([[0], [tick]]))))
        assert shown.seen[1] == tick


@pytest.mark.parametrize("build", [autoregressive.Predictor, future_controls.ControlledFlow])
def test_networks_of_another_shape_have_our_size(build):
    ours = PathFlow(ONE_MACHINE)
    assert size(sized_like(ours, lambda width: build(ONE_MACHINE, width))) == pytest.approx(
        size(ours), rel=0.04
    )


def test_a_stage_is_trained_once(tmp_path):
    budget = Budget(Run("spill", 0, 1.0, tmp_path, tmp_path, torch.device("cpu")), seconds=0.05)
    first, second = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
    budget.train("stage", first, lambda: first.weight.square().sum(), 0.1)
    budget.train("stage", second, lambda: pytest.fail("trained again"), 0.1)
    assert torch.equal(first.weight, second.weight)


@pytest.fixture(scope="module")
def folder(train, tmp_path_factory):
    """Where `sbfm eval` finds a briefly trained diffusion."""
    folder = tmp_path_factory.mktemp("baselines")
    result = train("spill", "--objective", "diffusion", "--work", folder / "runs/baselines/spill", *QUICK)
    assert result.returncode == 0, result.stderr
    return folder


def evaluate(folder, *arguments):
    command = ["sbfm", "eval", "spill", "--episodes=3", "--json", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_eval_finds_a_baseline_by_its_method_and_runs_it_at_any_steps(folder):
    report = json.loads(evaluate(folder, "--method=diffusion", "--steps=3", "--by-episode").stdout)
    assert (report["method"], report["nfe"]) == ("diffusion", 3)
    energies = [scores["energy"] for scores in report["by_episode"]]
    assert len(set(energies)) == 3 and np.mean(energies) == pytest.approx(report["scores"]["energy"])
    persistence = json.loads(evaluate(folder, "--method=persistence").stdout)
    assert report["scores"]["energy"] < persistence["scores"]["energy"]


def test_training_and_the_runtime_have_the_same_diffusion_schedule(folder):
    last = sbfm("inspect", folder / "runs/baselines/spill/diffusion")["solver"]["prior"]["steps"][-1]
    alpha, sigma = diffusion.mix(torch.tensor(last["time"]))
    assert last["weights"][:2] == pytest.approx([alpha.item(), -sigma.item()], abs=1e-5)


def test_a_bundle_with_only_a_prior_can_be_warm_started_at_any_level(folder):
    warm = ("--method=warm-start", "--bundle=runs/baselines/spill/diffusion")
    low, high = (json.loads(evaluate(folder, *warm, f"--set=renoise={it}").stdout) for it in (0.3, 1))
    afresh = json.loads(evaluate(folder, "--method=diffusion", "--steps=1").stdout)
    assert low["nfe"] == 1 and low["scores"]["energy"] != high["scores"]["energy"]
    assert high["scores"]["energy"] == pytest.approx(afresh["scores"]["energy"], rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method=meanflow", "sbfm-train spill --objective meanflow"),
        ("--method=meanflow --bundle=runs/baselines/spill/diffusion", "its `objective` is diffusion"),
        ("--method=meanflow --steps=2", "its own number of steps"),
        ("--method=diffusion --set=renoise=0.5", "only for the methods that carry particles"),
        ("--set=renoise=1.5", "must be from 0 to 1"),
    ],
)
def test_eval_refuses_what_would_mislabel_a_score(folder, arguments, cause):
    result = evaluate(folder, *arguments.split())
    assert result.returncode == 2 and cause in result.stderr + result.stdout


def test_another_budget_is_not_mixed_with_the_first(train, folder):
    result = train("spill", "--objective", "flow", "--work", folder / "runs/baselines/spill", *QUICK[:2])
    assert result.returncode == 2 and "other settings" in result.stderr
