"""From logs to a running loop, as docs/how-to/logs.md has it."""

import json
import tomllib
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import sbfm_train
import torch
from sbfm import Filter, forecast
from sbfm_bench import Bench, Runtime
from sbfm_train.fitting.belief import Belief
from sbfm_train.fitting.earlier import Earlier
from sbfm_train.fitting.glitches import without_glitches
from sbfm_train.fitting.logs import Logs
from sbfm_train.fitting.norms import Norms
from sbfm_train.fitting.scores import choose_level
from sbfm_train.fitting.summary import summary
from sbfm_train.runtime import TrainingError, sbfm

LOCKSTEP = "--set=pacing=lockstep"
RELEASED_FIT = Path(__file__).parents[3] / "tests/released/0.1.0/fitted/bundle"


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
    status, out, errors = fit("tank.csv --known inflow --horizon 4 --history 8 --effort 0.1 --json")
    assert status == 0, errors
    report = json.loads(out)
    assert report["observed"] == ["Level", "inflow", "inflow@+4"]
    assert (report["period_us"], report["gaps"]["ticks"], report["warnings"]) == (2000, 3, [])
    energy = {method: scores["energy"] for method, scores in report["channels"]["Level"].items()}
    assert energy["model"] < 0.7 * energy["linear"] < 0.7 * energy["persistence"]
    assert report["channels"]["Level"]["model"]["coverage_error"] < 0.1
    # The square of the inflow depends on its level.
    assert not report["ignores_level"] and report["linear_channels"] == []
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
    assert all(word in out for word in ("persistence", "linear", "energy", "rmse", "coverage_90"))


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


def noisy_wave(ticks, seed):
    """A wave on a wandering level, whose noise has heavy tails: Student's t with three degrees."""
    random = np.random.default_rng(seed)
    level, noise = 0.01 * random.normal(size=ticks).cumsum(), 0.05 * random.standard_t(3, ticks)
    return np.sin(np.arange(ticks) / 3) + level + noise


def coverage(particles, truths):
    low, high = np.quantile(particles, [0.05, 0.95], axis=1)
    return np.mean((low <= truths) & (truths <= high))


def uncorrected(bundle, values, particles=200):
    """The particles of the next tick [ticks, N], and their truths, from tick 100 on."""
    found = forecast(bundle, {"wave": values}, particles=particles, settings={"adaptation.on": False})
    return found.particles[0, 100:-1, :, 0, 0], values[101:]


@pytest.fixture(scope="module")
def wave(tmp_path_factory):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the model does not beat")
        logs, out = {"wave": noisy_wave(8000, seed=8)}, tmp_path_factory.mktemp("wave")
        return sbfm_train.fit(logs, out, horizon=4, period_us=100, effort=0.1)


def test_the_band_and_the_tails_hold_their_shares_with_no_online_correction(wave):
    particles, truths = uncorrected(wave.bundle, noisy_wave(6000, seed=9), particles=1000)
    assert 0.87 < coverage(particles, truths) < 0.93
    assert np.mean((truths < particles.min(axis=1)) | (truths > particles.max(axis=1))) < 0.006


def test_a_level_far_outside_the_training_range_only_moves_the_forecast(wave):
    manifest = tomllib.loads((wave.bundle / "model.toml").read_text())
    trained = noisy_wave(8000, seed=8)[:5600]
    assert manifest["trained"]["range"] == {"wave": pytest.approx([trained.min(), trained.max()])}
    assert not {"min", "max"} & {*manifest["observation"], *manifest["particle"]}
    values = noisy_wave(2000, seed=10)
    plain, truths = uncorrected(wave.bundle, values)
    moved, _ = uncorrected(wave.bundle, values + 200 * (np.arange(2000) >= 500))
    assert wave.report["ignores_level"] and 0.86 < coverage(moved[600:] - 200, truths[600:]) < 0.94
    assert np.abs(np.median(moved[600:] - 200, axis=1) - np.median(plain[600:], axis=1)).mean() < 0.005


def test_carried_particles_stay_calibrated_at_every_level(wave):
    energies = [level["energy"] for level in wave.report["levels"]]
    assert max(energies) < 1.1 * min(energies)


def test_the_latency_leaves_half_of_the_horizon(wave):
    config = tomllib.loads(wave.config.read_text())
    assert (config["latency_ticks"], config["answers"]["leads"]) == (2, [2, 4])
    assert any("only 200 µs" in warning for warning in wave.report["warnings"])


@pytest.mark.filterwarnings("ignore::sbfm.SbfmWarning")
def test_a_fit_goes_on_from_an_earlier_one(wave, tmp_path):
    forecast(wave.bundle, wave.test, save_bundle=tmp_path / "saved")
    earlier, logs = Earlier.read(tmp_path / "saved"), {"wave": noisy_wave(1500, seed=11) + 5}
    again = sbfm_train.fit(logs, tmp_path, start_from=tmp_path / "saved", period_us=100, effort=0.001)
    later = Earlier.read(again.bundle)
    assert later.design == earlier.design and again.report["horizon"] == 4
    for name in ("encoder.forecast.weight", "encoder.blocks.1.gate.weight", "shaper.bend.weight"):
        assert torch.allclose(later.weights[name], earlier.weights[name], atol=0.02), name
    assert again.report["trials"][0]["crps"] == pytest.approx(wave.report["trials"][-1]["crps"], rel=0.2)
    (low, high), (new_low, new_high) = (it.manifest["trained"]["range"]["wave"] for it in (earlier, later))
    assert new_low == low and new_high > high + 3


@pytest.mark.parametrize(
    ("name", "options", "phrase"),
    [
        ("height", {}, "observes wave and forecasts wave, but this fit would observe height"),
        ("wave", {"horizon": 8}, "with --horizon 4"),
        ("wave", {"period_us": 300}, "rows 0.0001 s apart, and these are 0.0003 s"),
        ("wave", {"log": True}, "without --log"),
        ("wave", {"start_from": RELEASED_FIT}, "not made by this release's `fit`"),
        ("wave", {"start_from": RELEASED_FIT.parents[1] / "arm"}, "not made by this release's `fit`"),
        ("wave", {"start_from": RELEASED_FIT.parent}, "has no model.toml.*`start_from=`"),
    ],
)
def test_an_earlier_fit_that_does_not_suit_is_refused(wave, tmp_path, name, options, phrase):
    with pytest.raises(TrainingError, match=phrase):
        logs = {name: noisy_wave(1500, seed=12)}
        sbfm_train.fit(logs, tmp_path, **{"period_us": 100, "start_from": wave.bundle, **options})


@pytest.mark.filterwarnings("ignore::sbfm.SbfmWarning")
def test_particles_keep_within_physical_limits(tmp_path):
    flow = np.clip(noisy_wave(3000, seed=13), 0, None)
    flow[500] = -0.5
    limits = {"min": {"Flow": 0}, "max": {"flow": 3}}
    fitted = sbfm_train.fit(
        {"flow": flow}, tmp_path, horizon=4, period_us=1000, width=16, effort=0.05, **limits
    )
    manifest = tomllib.loads((fitted.bundle / "model.toml").read_text())
    assert (manifest["observation"]["min"], manifest["particle"]["max"]) == ([0], [3])
    assert manifest["trained"]["range"]["flow"][0] == 0
    assert "of 3000 samples of `flow` are outside its limits" in fitted.report["warnings"][0]
    found = forecast(fitted.bundle, fitted.test, particles=200, settings={"adaptation.on": False})
    assert found.report["counters"]["resets"] == 0 and found.particles.min() > -1e-5
    assert np.mean(found.particles < 1e-5) > 0.1
    assert found.particles.max() == pytest.approx(3)


@pytest.mark.filterwarnings("ignore::sbfm.SbfmWarning")
def test_a_step_in_a_clean_signal_hands_over_to_the_blunt_model(tmp_path):
    ticks, noise = np.arange(5000), 1e-4 * np.random.default_rng(14).normal(size=5000)
    values = np.sin(ticks / 5) + np.sin(ticks / 7) + np.sin(ticks / 11) + noise
    fitted = sbfm_train.fit({"wave": values}, tmp_path, history=64, width=16, period_us=1000, effort=0.02)
    assert Earlier.read(fitted.bundle).has_fallback
    stepped = values[:700] + 0.05 * (ticks[:700] >= 500)
    particles, truths = uncorrected(fitted.bundle, stepped)
    errors = np.abs(np.median(particles, axis=1) - truths)
    # The step has then left the blunt model's 17 ticks, and is still within the linear model's 64.
    assert errors[:390].max() < 1e-3 and errors[430:460].mean() < 2e-3
    assert coverage(particles[430:460], truths[430:460]) > 0.9


def test_the_closed_forms_agree_with_samples():
    belief = Belief(torch.zeros(1), *map(torch.tensor, (0.3, 2.0, 0.7, 0.5)))
    scores = torch.randn(400_000, generator=torch.Generator().manual_seed(0))
    values, truth = belief.values(scores), torch.tensor(-1.0)
    assert torch.allclose(belief.scores(values), scores, atol=1e-4)
    sampled = (values - truth).abs().mean() - (values - values.roll(1)).abs().mean() / 2
    assert belief.crps(truth, belief.scores(truth)).item() == pytest.approx(sampled.item(), rel=0.01)
    density = (-belief.surprisal(truth, belief.scores(truth))).exp().item() / np.sqrt(2 * np.pi)
    assert ((values - truth).abs() < 0.05).float().mean().item() == pytest.approx(0.1 * density, rel=0.05)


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
    status, _, errors = fit("rig.npz --actions valve --safe 0 --horizon 2 --period-us 10000 --effort 0.2")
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
        ("--min height=0", "--min names `height`"),
        ("--min level", "NAME=VALUE"),
        ("--min level=2 --max level=1", "--min must be below --max"),
        ("--min level=100", "most samples of `Level`"),
        ("--period-us 2", "the narrowest network"),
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


def test_the_level_is_the_steadiest_of_those_that_are_calibrated_and_score_best():
    tried = {0.2: (1.1, 1.0, 0.9), 0.4: (0.99, 1.5, 0.85), 0.6: (1.002, 2.0, 0.898), 1.0: (1.0, 3.0, 0.9)}
    names = ("energy", "jump", "coverage_90")
    assert choose_level({level: dict(zip(names, it, strict=True)) for level, it in tried.items()}) == 0.6


def wandering(ticks, kept, size, seed):
    steps, values = size * np.random.default_rng(seed).normal(size=ticks), np.zeros(ticks)
    for tick in range(1, ticks):
        values[tick] = kept * values[tick - 1] + steps[tick]
    return values


SMALL = {"period_us": 10_000, "horizon": 8, "history": 16, "width": 16, "effort": 0.15}
COARSE = {
    "a coarse sensor": lambda: np.round(2 * wandering(8000, 0.999, 0.03, 1)) / 2,
    "rare counts": lambda: np.random.default_rng(2).poisson(np.exp(wandering(8000, 0.97, 0.3, 3) - 2.5)),
}


@pytest.mark.filterwarnings("ignore:the model does not beat")
@pytest.mark.parametrize("signal", COARSE)
def test_a_signal_that_mostly_repeats_itself_gets_a_sound_mean_and_band(signal, tmp_path):
    report = sbfm_train.fit(COARSE[signal]().astype(float), tmp_path, **SMALL).report
    model, linear = (report["channels"]["x0"][it] for it in ("model", "linear"))
    assert model["energy"] < linear["energy"] and model["rmse"] < 1.2 * linear["rmse"], report["channels"]
    assert model["coverage_90"] > 0.87 and model["particle_rmse"] < 2 * linear["particle_rmse"]


@pytest.mark.filterwarnings("ignore::sbfm.SbfmWarning")
def test_an_error_code_in_the_training_part_is_reported_and_costs_nothing(tmp_path):
    clean = np.sin(np.arange(5000) / 5) + wandering(5000, 0.8, 0.05, 4)
    spoilt = np.where(np.arange(5000) == 2000, 6553.5, clean)
    before, after = (sbfm_train.fit(it, tmp_path, overwrite=True, **SMALL) for it in (clean, spoilt))
    energies = [it.report["channels"]["x0"]["model"]["energy"] for it in (before, after)]
    assert energies[1] < 1.05 * energies[0]
    assert "1 training sample(s) of `x0`, such as 6553.5" in after.report["warnings"][0]
    assert tomllib.loads((after.bundle / "model.toml").read_text())["trained"]["range"]["x0"][1] < 2


def test_frequent_spikes_and_lasting_levels_are_no_glitches():
    noise, ticks = wandering(10_000, 0, 1, 5), np.arange(10_000)
    columns = {
        "spikes": noise + 150 * (ticks % 200 == 0),
        "codes": noise + 65535 * (ticks % 200 == 0),
        "step": noise + 150 * (ticks > 9000),
        "pulse": 1.0 * (ticks == 77),
    }
    logs = Logs(np.column_stack([*columns.values()]).astype("f"), np.array([10_000]), [*columns], [""] * 4)
    kept, found = without_glitches(logs, np.ones(4, dtype=bool), log=False)
    assert np.isnan(kept.values).sum(axis=0).tolist() == [0, 50, 0, 0] and len(found) == 1
