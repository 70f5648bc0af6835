"""From logs to a running loop, as docs/how-to/logs.md has it."""

import json
import tomllib

import h5py
import numpy as np
import pandas as pd
import pytest
import sbfm_train
import torch
from sbfm import Filter, forecast
from sbfm_bench import Bench, Runtime
from sbfm_train.fitting.logs import Logs
from sbfm_train.fitting.norms import Norms
from sbfm_train.fitting.scores import choose_level
from sbfm_train.fitting.sizing import choose_width
from sbfm_train.fitting.summary import summary
from sbfm_train.runtime import TrainingError, sbfm

LOCKSTEP = "--set=pacing=lockstep"


@pytest.fixture
def fit(tmp_path, monkeypatch, run_here):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda words: run_here("fit", *words.split())


def write_tank_log(file, ticks):
    """A tank whose level follows the square of a scheduled inflow, as a German spreadsheet saves it."""
    random = np.random.default_rng(1)
    inflow, level = np.repeat(random.uniform(-1, 1, ticks // 4), 4), np.zeros(ticks)
    for tick in range(1, ticks):
        level[tick] = 0.7 * level[tick - 1] + inflow[tick] ** 2 + 0.02 * random.normal()
    rows = [f"{2 * tick};{level[tick]:.4f};ok;{inflow[tick]:.4f}".replace(".", ",") for tick in range(ticks)]
    rows[100] = "200;;ok;0"
    del rows[200:203]
    lines = ["Tank 7", "", "Time (ms);Level (m);note;Inflow", *rows]
    file.write_text("\r\n".join(lines), encoding="utf-8-sig")


def test_a_spreadsheet_becomes_a_loop_that_beats_the_linear_predictor(fit, tmp_path):
    write_tank_log(tmp_path / "tank.csv", 6000)
    status, out, errors = fit("tank.csv --known inflow --horizon 4 --history 8 --effort 0.5 --json")
    assert status == 0, errors
    report = json.loads(out)
    assert report["observed"] == ["Level", "inflow", "inflow@+4"]
    assert (report["period_us"], report["gaps"]["ticks"], report["warnings"]) == (2000, 3, [])
    energy = {method: scores["energy"] for method, scores in report["channels"]["Level"].items()}
    assert energy["model"] < 0.7 * energy["linear"] < 0.7 * energy["persistence"]
    assert report["channels"]["Level"]["model"]["coverage_error"] < 0.1
    manifest = tomllib.loads((tmp_path / "fitted/bundle/model.toml").read_text())
    # A schedule may stand still, and the level's noise is 0.02 beside what a linear model misses.
    assert manifest["observation"]["max_unchanged_ticks"] == {"Level": 32} and "trained for" not in errors
    assert (
        manifest["trained"]["period_s"] == pytest.approx(0.002)
        and 0.02 < manifest["trained"]["spread"]["Level"] < 0.4
    )
    assert (manifest["update"]["renoise"], manifest["particle"]["units"]) == (report["renoise"], ["m"])

    advised = next(line for line in summary(report).splitlines() if line.startswith("score again"))
    again = sbfm(*advised.split()[3:])
    assert again["scores"] == report["channels"]["Level"]["model"]
    played = sbfm("demo", "fitted/config.toml", "--play", "tank.csv", LOCKSTEP)
    assert (played["ticks"], played["invalid_answers"]) == (6000, 0)


def test_a_random_walk_gets_a_plain_warning(fit, tmp_path):
    np.save(tmp_path / "walk.npy", np.random.default_rng(2).normal(size=(40, 200, 1)).cumsum(axis=1))
    status, out, errors = fit("walk.npy --period-us 10000 --horizon 4 --effort 0.1 --width 16")
    assert status == 0, errors
    assert "warning: the model does not beat the linear predictor on `x0`" in errors
    assert "5600 training, 1200 validation, 1200 test" in out
    assert all(word in out for word in ("persistence", "linear", "energy", "rmse"))


@pytest.mark.filterwarnings("ignore:the model does not beat")
def test_a_frame_and_an_hdf5_file_give_the_bundle_that_their_table_does(fit, tmp_path, capfd):
    time, noise = np.arange(1500) * 10, np.random.default_rng(6).normal(size=1500)
    frame = pd.DataFrame({"time_ms": time, "level": np.round(np.sin(time / 70) + 0.1 * noise, 3)})
    frame.to_csv("log.csv", index=False)
    with h5py.File("log.h5", "w") as file:
        file.update(frame)
    for name in ("csv", "h5"):
        status, _, errors = fit(
            f"log.{name} --horizon 4 --width 16 --effort 0.05 --resample 20ms --out {name}"
        )
        assert status == 0, errors
    random_state = torch.get_rng_state()
    fitted = sbfm_train.fit(frame, horizon=4, width=16, effort=0.05, resample="20ms")
    assert capfd.readouterr() == ("", "") and torch.equal(random_state, torch.get_rng_state())
    for file in fitted.bundle.glob("*.onnx"):
        assert (
            len({(tmp_path / name / "bundle" / file.name).read_bytes() for name in ("csv", "h5", "fitted")})
            == 1
        )

    settings = {name: fitted.report[name] for name in ("warm_up", "particles", "seed")}
    assert (
        forecast(fitted.bundle, fitted.test, **settings).scores == fitted.report["channels"]["level"]["model"]
    )
    assert Filter(fitted.config).period_s == 0.02 and "test scores" in str(fitted)


@pytest.mark.parametrize(
    ("options", "kind", "phrase"),
    [
        ({"horizons": 4}, TypeError, "'horizons'"),
        ({"horizon": 0}, TrainingError, "from 1 to 4096"),
        ({"effort": -1}, TrainingError, "above 0"),
        ({"channels": ["height"]}, TrainingError, "height"),
        ({"resample": "often"}, TrainingError, "its unit"),
        ({"horizon": 2}, TrainingError, "`period_us=`"),
    ],
)
def test_the_function_refuses_bad_input(tmp_path, options, kind, phrase):
    with pytest.raises(kind, match=phrase):
        sbfm_train.fit({"level": np.random.default_rng(7).normal(size=700)}, tmp_path / "out", **options)


def test_a_recording_is_fitted_and_played(fit):
    sbfm("eval", "spill-regulate", "--episodes", 20, "--record", "run.mcap")
    status, out, errors = fit(
        "run.mcap --channels intensity --log --horizon 2 --width 16 --effort 0.1 --json"
    )
    assert status == 0, errors
    report = json.loads(out)
    scores = report["channels"]["intensity"]
    assert report["period_us"] == 100 and scores["model"]["energy"] < scores["persistence"]["energy"]
    assert sbfm("demo", "fitted/config.toml", "--play", "run.mcap", LOCKSTEP)["ticks"] == 20 * 430


def close_loop(control, ticks, seed):
    """Rows of a level that runs away unless it is held, and of the valve that answered it."""
    random, level, valve, rows = np.random.default_rng(seed), 0.0, 0.0, []
    for _ in range(ticks):
        valve = control(level, valve)
        rows.append((level, valve))
        level = 1.05 * level + valve + 0.3 * random.normal()
    return np.array(rows)


def test_a_logged_controller_is_imitated_in_a_closed_loop(fit, tmp_path):
    logged = close_loop(lambda level, _: -np.tanh(2 * level) / 2, 4000, seed=3)
    np.savez(tmp_path / "rig.npz", level=logged[:, 0], valve=logged[:, 1])
    status, _, errors = fit("rig.npz --actions valve --safe 0 --horizon 2 --period-us 10000 --effort 0.5")
    assert status == 0, errors
    limits = tomllib.loads((tmp_path / "fitted/config.toml").read_text())["actions"]
    assert -0.5 <= limits["min"][0] < limits["safe"][0] < limits["max"][0] <= 0.5

    observed, actions = {"level": "", "valve@-1": ""}, {"valve": ""}
    with Runtime("fitted/config.toml") as runtime, Bench(runtime.link, 10_000, observed, actions) as bench:
        bench.begin()
        level, valve = close_loop(lambda *sample: bench.step(np.array(sample)).action[0], 500, seed=4).T
    assert np.abs(valve + np.tanh(2 * level) / 2).mean() < 0.02
    assert level.std() < 0.4


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--channels height", "height"),
        ("--horizon 100", "too few"),
        ("--horizon 0", "from 1 to 4096"),
        ("--history 4000", "past the limit"),
        ("--actions inflow", "--safe"),
        ("--known inflow --history 4", "--history must be above"),
        ("--log", "above 0"),
        ("--channels level --known LEVEL", "asked for twice"),
        ("--out tank.csv", "is a file"),
        ("--time-column none", "--period-us"),
        ("--out old", "--overwrite"),
        ("old/test.npz --out old --overwrite", "also an input"),
    ],
)
def test_bad_input_is_refused_before_any_training(fit, tmp_path, options, phrase):
    write_tank_log(tmp_path / "tank.csv", 700)
    (tmp_path / "old").mkdir()
    (tmp_path / "old/test.npz").write_text("precious")
    status, _, errors = fit(f"tank.csv {options}")
    assert status == 2 and phrase in errors, errors
    assert (tmp_path / "old/test.npz").read_text() == "precious"
    assert not (tmp_path / "fitted").exists()


@pytest.mark.parametrize(("ends", "cuts"), [([1000], [700, 850]), ([690, 870, 1000], [690, 870])])
def test_the_parts_follow_each_other_and_the_norms_know_only_the_first(ends, cuts):
    ramp = np.arange(1000, dtype=np.float32)[:, None]
    parts = Logs(ramp, np.array(ends), ["ramp"], [""]).split()
    assert [part.values.tolist() for part in parts] == [part.tolist() for part in np.split(ramp, cuts)]
    assert [part.ends.tolist() for part in parts] == [[len(part)] for part in parts]
    assert Norms.of(parts[0], log=False).mean == (cuts[0] - 1) / 2


def test_a_log_that_is_given_twice_is_found_in_the_test_part():
    noise = np.random.default_rng(5).normal(size=(1000, 1)).astype(np.float32)
    resting = np.where(np.arange(1000)[:, None] % 100 < 50, np.float32(0), noise)
    for values, is_repeated in [(noise, False), (resting, False), (np.tile(noise[:500], (2, 1)), True)]:
        *earlier, test = Logs(values, np.array([500, 1000]), ["level"], [""]).split()
        assert test.repeats(*earlier) == is_repeated


def test_the_width_is_the_largest_that_the_period_and_the_data_allow():
    assert [choose_width(10**6, period_us, float) for period_us in (1000, 130, 20)] == [128, 64, 16]
    assert choose_width(1000, 1000, float) == 32
    with pytest.raises(TrainingError, match="takes 16 µs"):
        choose_width(10**6, 10, float)


def test_the_level_is_the_steadiest_of_those_that_score_best():
    tried = {0.2: (1.1, 1.0), 0.6: (1.002, 2.0), 1.0: (1.0, 3.0)}
    assert choose_level({level: {"energy": it[0], "jump": it[1]} for level, it in tried.items()}) == 0.6
