"""The shipped models in the real gym-pusht, and our simulator beside it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from sbfm_bench import Bench, Runtime
from sbfm_bench.bridge import rollout
from sbfm_bench.gym import PERIOD_US, STATE, TARGET, make_environment


def run(*arguments, **options):
    command = [sys.executable, "-m", "sbfm_bench.gym", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize(("config", "nfe"), [("pusht", 1), ("pusht-image", 1), ("pusht-pfm", 21)])
def test_each_model_solves_the_task_in_gym_pusht(config, nfe):
    report = json.loads(run(config, "--episodes", 50, "--seed", 7000, "--json").stdout)
    assert report["nfe"] == nfe and report["scores"]["score"] >= 0.95 and report["scores"]["success"] >= 0.9
    assert report["scores"]["steps_stderr"] > 0 and report["scores"]["invalid_answers"] == 0


def test_a_run_repeats_records_and_replays(tmp_path):
    arguments = ("pusht", "--episodes", 2, "--method", "prior", "--steps", 3, "--set", "latency_ticks=2")
    first, second = run(*arguments), run(*arguments, "--record", tmp_path / "run.mcap")
    assert first.stdout == second.stdout and "nfe              3" in first.stdout
    assert subprocess.run(["sbfm", "replay", tmp_path / "run.mcap"], check=False).returncode == 0


def test_a_rollout_holds_each_observation_beside_the_action_that_answered_it():
    environment = make_environment(sees=False)
    with Runtime("pusht") as runtime, Bench(runtime.link, PERIOD_US, STATE, TARGET) as bench:
        outcome, data = rollout(environment, bench, seed=3)
    assert list(data) == ["observation", "action"] and len(data["action"]) == outcome.steps
    again = [environment.reset(seed=3)[0], *(environment.step(action)[0] for action in data["action"][:-1])]
    np.testing.assert_allclose(data["observation"], again)


def test_mistakes_end_with_status_two_and_one_line(tmp_path):
    for done, phrase in [
        (run("spill"), "the periods differ"),
        (run("pusht", "--observe", "image"), "the observed channels differ"),
        (run("pusht", "--method", "pfm-sde"), "needs a bundle with a [posterior]"),
        (run("pusht", env={"PATH": str(tmp_path)}), "`sbfm` is not on PATH"),
    ]:
        assert done.returncode == 2 and phrase in done.stderr and "Traceback" not in done.stderr, done.stderr


def test_our_pictures_are_nearly_gym_pushts(tmp_path):
    for config in ("pusht", "pusht-image"):
        command = [
            "sbfm",
            "simulate",
            config,
            "--episodes=20",
            "--ticks=20",
            "--out",
            tmp_path / f"{config}.npz",
        ]
        subprocess.run(command, check=True)
    states, ours = (
        np.load(tmp_path / "pusht.npz")["observation"],
        np.load(tmp_path / "pusht-image.npz")["pixels"],
    )
    environment = make_environment(sees=True).unwrapped
    for (x, y, block_x, block_y, angle), picture in zip(states[:, 15].tolist(), ours[:, 15], strict=True):
        # A reset turns the block about its centre of gravity.
        request = [x, y, block_x - 45 * np.sin(angle), block_y - 45 + 45 * np.cos(angle), angle]
        theirs = environment.reset(options={"reset_to_state": request})[0]["pixels"]
        assert (np.abs(theirs.astype(int) - picture).max(axis=2) > 20).sum() < 92
