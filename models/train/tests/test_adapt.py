"""Fine-tuning a model that knows nothing of sbfm."""

import copy
import math
import shutil
import tomllib

import numpy as np
import pytest
import torch
from sbfm_bench import Bench, Runtime
from sbfm_train.adapt import fine_tune
from sbfm_train.adapt.episodes import Episodes
from sbfm_train.adapt.network import Network
from sbfm_train.adapt.solver import Solver
from sbfm_train.runtime import TrainingError, sbfm
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")

HISTORY, HORIZON, TICKS = 4, 6, 40
FORECAST = f"""format = 1
observation = {{ channels = ["level"], history = {HISTORY}, mean = [10], scale = [2] }}
particle = {{ channels = ["level"], horizon = {HORIZON}, mean = [10], scale = [2] }}
prior = {{ file = "net.onnx", steps = 10 }}
flow = {{ time = {{ noise = 0, data = 1 }} }}
tensors = {{ x = "future", tau = "t", context = "past", output = "out" }}
axes = {{ future = "batch time", past = "batch time" }}
"""
POLICY = """format = 1
particle = { channels = ["push", "b"], actions = ["push"], horizon = 6, first_step = 1 }
prior = { file = "net.onnx", steps = 4 }
update = { file = "net.onnx", steps = 2, renoise = 0.0, start = 0.5 }
flow = { predicts = "noise", clip_sample = 1.5 }
diffusion = { schedule = "cosine", timesteps = 20 }
tensors = { x = "plan", tau = "t", output = "out", observed = { state = ["b", "a"] } }
axes = { plan = "batch channel time", state = "batch (channel time)", camera = "batch (time channel) grid" }
[observation]
channels = ["a", "b"]
mean = [1, 0]
scale = [2, 1]
history = 2
padding = "repeat"
images = [{ name = "camera", shape = [4, 5, 3] }]
image_mean = [100, 110, 120]
image_scale = [64]
"""
LOOP = """format = 1
bundle = "policy"
period_us = 1000
particles = 3
actions = { min = [-9], max = [9], max_step = [18], safe = [0] }
"""


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        inputs = HORIZON + 1 + HISTORY
        self.layers = nn.Sequential(
            nn.Linear(inputs, 64), nn.SiLU(), nn.Dropout(0.05), nn.Linear(64, HORIZON)
        )

    def forward(self, future, t, past):
        return self.layers(torch.cat([future, t[:, None], past], dim=1))


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.vision, self.mix = nn.Conv2d(6, 2, (4, 5)), nn.Linear(12 + 1 + 4 + 2, 12)

    def forward(self, plan, t, state, camera):
        parts = [plan.flatten(1), t[:, None] / 20, state, self.vision(camera).flatten(1)]
        return self.mix(torch.cat(parts, dim=1)).tanh().reshape(plan.shape)


def bundle_of(folder, module, manifest, **example):
    folder.mkdir()
    axes = {name: {0: "batch"} for name in example}
    names = {"input_names": list(example), "output_names": ["out"], "dynamic_axes": axes}
    torch.onnx.export(module, tuple(example.values()), folder / "net.onnx", dynamo=False, **names)
    (folder / "model.toml").write_text(manifest)
    return folder


def waves(episodes, seed):
    """[episodes, ticks], in physical units."""
    random = np.random.default_rng(seed)
    phases = random.uniform(0, 2 * np.pi, (episodes, 1)) + 0.5 * np.arange(TICKS)
    return 10 + 2 * (np.sin(phases) + random.normal(0, 0.2, phases.shape))


@pytest.fixture(scope="module")
def forecaster(tmp_path_factory):
    """Trained by plain flow matching, with the data at time 1."""
    torch.manual_seed(0)
    module = Forecaster()
    windows = torch.tensor((waves(50, seed=0) - 10) / 2).float().unfold(1, HISTORY + HORIZON, 1).flatten(0, 1)
    optimiser = torch.optim.Adam(module.parameters(), 1e-2)
    for _ in range(400):
        past, future = windows[torch.randint(len(windows), (128,))].split([HISTORY, HORIZON], dim=1)
        noise, t = torch.randn_like(future), torch.rand(128)
        optimiser.zero_grad()
        (module(noise.lerp(future, t[:, None]), t, past) - (future - noise)).square().mean().backward()
        optimiser.step()
    folder = tmp_path_factory.mktemp("forecaster") / "original"
    return module, bundle_of(folder, module, FORECAST, future=future, t=t, past=past)


def test_one_tuned_call_forecasts_as_well_as_the_priors_ten_and_better_than_one_untuned(forecaster, tmp_path):
    (module, original), tuned = forecaster, tmp_path / "tuned"
    before = copy.deepcopy(module.state_dict())
    fine_tune(module, original, ({"observation": it} for it in waves(50, seed=1)), tuned, steps=400)
    assert module.training and all(torch.equal(before[key], it) for key, it in module.state_dict().items())

    np.save(tmp_path / "unseen.npy", waves(30, seed=2)[..., None])
    new, old = (sbfm("forecast", bundle, tmp_path / "unseen.npy") for bundle in (tuned, original))
    manifest = tuned / "model.toml"
    manifest.write_text(manifest.read_text().replace(' = "update', ' = "prior'))
    untuned = sbfm("forecast", tuned, tmp_path / "unseen.npy")
    assert (new["nfe"], old["nfe"]) == (1, 10)
    assert new["scores"]["energy"] < min(old["scores"]["energy"], untuned["scores"]["energy"])
    assert new["scores"]["coverage_error"] < untuned["scores"]["coverage_error"] / 2


def test_training_feeds_and_solves_as_the_runtime_does(tmp_path):
    torch.manual_seed(0)
    module, ticks = Policy().eval(), 5
    example = {
        "plan": torch.zeros(3, 2, 6),
        "t": torch.zeros(3, dtype=torch.long),
        "state": torch.zeros(3, 4),
    }
    bundle = bundle_of(tmp_path / "policy", module, POLICY, **example, camera=torch.zeros(3, 6, 4, 5))
    episode = {
        "observation": torch.randn(ticks, 2).numpy(),
        "action": torch.randn(ticks, 1).numpy(),
        "camera": torch.randint(256, (ticks, 4, 5, 3), dtype=torch.uint8).numpy(),
    }
    (tmp_path / "loop.toml").write_text(LOOP)
    with (
        Runtime(tmp_path / "loop.toml", "--record", str(tmp_path / "run.mcap")) as runtime,
        Bench(runtime.link, 1000, {"a": "", "b": ""}, {"push": ""}, images={"camera": (4, 5, 3)}) as bench,
    ):
        bench.begin()
        for observation, picture in zip(episode["observation"], episode["camera"], strict=True):
            bench.step(observation, picture)
    sbfm("replay", tmp_path / "run.mcap", "--out", tmp_path / "run.npz")
    particles = torch.from_numpy(np.load(tmp_path / "run.npz")["particles"][0])

    found, data = sbfm("inspect", bundle), Episodes([episode], tomllib.loads(POLICY), torch.device("cpu"))
    network = Network(module, found["networks"]["prior"]["feeds"], data.image_names)
    solver = Solver(network, found["solver"]["update"], clip_sample=1.5)
    # The runtime does not give out step 0, which the shift drops in any case.
    last = torch.cat([torch.zeros_like(particles[:-1, :, :1]), particles[:-1]], dim=2)
    twin = solver.solve(solver.renoise(last, torch.randn_like(last), 1), data.seen(torch.arange(1, ticks)))
    torch.testing.assert_close(twin[:, :, 1:], particles[1:], atol=1e-4, rtol=1e-4)


def test_each_step_of_a_particle_is_scored_against_its_own_tick():
    episode = {
        "observation": [[0, 10], [0, 11], [0, 12]],
        "action": [20, 21, 22],
        "camera": np.zeros((3, 4, 5, 3), np.uint8),
    }
    data = Episodes([episode, episode], tomllib.loads(POLICY), torch.device("cpu"))
    # The plan's step 1 answers the newest observation, and forecasts the one after it.
    expected = [[20, 11], [21, 12], [22, math.nan]] + [[math.nan] * 2] * 3
    np.testing.assert_array_equal(data.truth(torch.tensor([1]))[0], expected)
    np.testing.assert_array_equal(data.truth(torch.tensor([3]))[0, :2], [[math.nan] * 2, [20, 11]])
    np.testing.assert_array_equal(data.seen(torch.tensor([3]))[0], [[[-0.5, 10], [-0.5, 10]]])


def test_actions_are_in_the_benchs_order_even_when_named_as_observations():
    manifest = {
        "observation": {"channels": ["x"], "history": 1, "max": [5]},
        "particle": {"channels": ["extra", "x", "y"], "actions": ["y", "x"], "horizon": 1},
    }
    episode = {"observation": [1, 2], "action": [[10, 20, 30], [11, 21, 31]]}
    data = Episodes([episode], manifest, torch.device("cpu"))
    assert data.truth(torch.tensor([0])).tolist() == [[[30, 20, 10]]]
    with pytest.raises(TrainingError, match=r"tick 1 is missing.*`max`"):
        Episodes([episode | {"observation": [1, 6]}], manifest, torch.device("cpu"))


def test_a_manifest_that_the_runtime_reads_can_be_tuned(forecaster, tmp_path):
    """Python's own reader knows neither UTF-16 nor an inline table of several lines."""
    original = shutil.copytree(forecaster[1], tmp_path / "original")
    text = FORECAST.replace("history", "max = [inf],\r\n  history")
    text = text.replace("steps = 10", "steps = 2").replace("flow = {", 'flow = { predicts = "sample",')
    text += 'diffusion = { schedule = "cosine", timesteps = 9, prior_timesteps = [8, 3] }'
    (original / "model.toml").write_text(text, encoding="utf-16")
    fine_tune(forecaster[0], original, [{"observation": waves(1, seed=0)[0]}], tmp_path / "tuned", steps=1)
    observation = tomllib.loads((tmp_path / "tuned/model.toml").read_text())["observation"]
    assert observation == tomllib.loads(FORECAST)["observation"] | {"max": [math.inf]}


class FirstRowOnly(Forecaster):
    def forward(self, future, t, past):
        return super().forward(future, t, past[:1].expand(len(future), -1))


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"episodes": []}, "there are no episodes"),
        ({"episodes": np.ones((2, 9))}, "must be a dict"),
        ({"episodes": [{"obs": [1, 2]}]}, "episode 0: it has no `observation`"),
        ({"episodes": [{"observation": np.ones((9, 3))}]}, "shape [9, 3], but the manifest makes it [9, 1]"),
        ({"episodes": [{"observation": [1, 2, math.nan]}]}, "tick 2 is missing"),
        ({"every": TICKS}, "no episode is longer"),
        ({"renoise": 2}, "`renoise` is 2"),
        ({"steps": 0}, "at least 1"),
        ({"module": nn.Linear(6, 6)}, "must take the ONNX file's inputs in their order"),
        ({"module": FirstRowOnly()}, "depends on the others"),
        ({"module": Forecaster()}, "does not give the answers of"),
        ({"bundle": "absent"}, "neither a folder"),
        ({"out": "."}, "exists"),
    ],
)
def test_a_mistake_is_named_before_training_and_leaves_nothing(forecaster, tmp_path, capfd, change, phrase):
    episodes = [{"observation": wave} for wave in waves(3, seed=0)]
    good = {"module": forecaster[0], "bundle": forecaster[1], "episodes": episodes, "out": tmp_path / "out"}
    with pytest.raises(TrainingError) as raised:
        fine_tune(**good | change)
    assert phrase in str(raised.value) + capfd.readouterr().err
    assert not list(tmp_path.iterdir())
