"""`sbfm.Filter`, held to what the command computes."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sbfm
from sbfm_bench import Bench, Runtime
from sbfm_train.runtime import sbfm as command

ROOT = Path(__file__).parents[3]
PATIENCE_S = 300


@pytest.fixture(scope="module")
def spills_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("spills") / "spills.npz"
    command("simulate", "spill", "--episodes=2", "--out", file)
    return file


@pytest.fixture(scope="module")
def spills(spills_file):
    return np.load(spills_file)["observation"]


def particles_of(filter_, episodes, prepares=False):
    found = []
    for episode in episodes:
        filter_.begin()
        for sample in episode:
            if prepares:
                filter_.prepare()
            filter_.step(sample)
            found.append(filter_.particles)
    return np.array(found)


@pytest.mark.parametrize(("config", "prepares"), [("spill", False), (ROOT / "models/spill", True)])
def test_its_particles_have_the_bits_of_the_command(spills_file, spills, tmp_path, config, prepares):
    options = ["--seed=7", "--particles=12", "--engine=tract"]
    command("forecast", "spill", spills_file, *options, "--out", tmp_path / "out.npz")
    expected = np.load(tmp_path / "out.npz")["particles"]
    found = particles_of(sbfm.Filter(config, seed=7, particles=12, engine="tract"), spills, prepares)
    assert np.isfinite(expected).all() and found.shape[1:] == expected.shape[2:]
    assert found.tobytes() == expected.tobytes()


def test_its_guarded_answers_are_those_that_a_bench_gets():
    samples = np.random.default_rng(0).uniform(0.5, 1.5, (40, 2)).astype(np.float32)
    samples[20, 0] = np.nan
    filter_ = sbfm.Filter("spill-regulate", engine="tract", settings={"observations.encoding": "f32"})
    observed, actions = {"intensity": "nominal", "correction": "ln"}, {"corrector": "ln"}
    assert (filter_.observed, filter_.actions) == (list(observed), list(actions))
    runtime = Runtime("spill-regulate", "--engine=tract", "--set=observations.encoding=f32")
    with runtime, Bench(runtime.link, 100, observed, actions) as bench:
        bench.begin()
        sent = [bench.step(sample) for sample in samples]
    filter_.begin()
    answers = [filter_.step(sample) for sample in samples]
    assert [it.status for it in answers] == [it.status.name.lower() for it in sent]
    assert answers[20].status == "imputed" and answers[20].trusted
    # The bench holds each action back until it is due.
    due = [it.action for it in sent if it.action is not None]
    assert len(due) > 20 and np.array_equal([it.actions for it in answers[: len(due)]], due)


def test_an_answer_is_laid_out_as_the_filter_says():
    answers = {"leads": np.array([1, 10]), "statistics": ["mean", "q05", "q95"], "encoding": "f32"}
    filter_ = sbfm.Filter("spill", settings={"answers": answers, "link.baud": None})
    assert (filter_.leads, filter_.channels, filter_.period_s) == ([1, 10], ["intensity"], 1e-4)
    assert filter_.statistics == answers["statistics"] and filter_.particles is None
    filter_.begin()
    answer = filter_.step(1.0)
    assert answer.forecast.shape == (2, 1, 3) and answer.actions.shape == (0,) and "valid" in repr(answer)
    assert answer.forecast[..., 0] == pytest.approx(filter_.particles[:, [0, 9]].mean(axis=0), rel=1e-5)


def test_a_sample_may_have_any_usual_form():
    names = sbfm.Filter("lorenz").observed
    values = np.arange(1.0, len(names) + 1)
    row = pd.Series({"time": 9.0, **{name: it for name, it in zip(names[::-1], values[::-1], strict=True)}})
    forms = [values.astype(np.float32), values.tolist(), values.astype(int), values.repeat(2)[::2], row]
    forms += [dict(zip(names, values, strict=True)), pd.Series(values)]
    backwards = pd.DataFrame([values[::-1]], columns=[name.upper() for name in names[::-1]])
    packed = np.zeros(len(values), [("id", "u2"), ("value", "f4")])
    packed["value"] = values
    forms += [packed["value"], next(backwards.itertuples()), backwards.to_records()[0], backwards]
    forms += [pl.from_pandas(backwards)[0]]
    expected = particles_of(sbfm.Filter("lorenz"), [[values]])
    for form in forms:
        assert np.array_equal(particles_of(sbfm.Filter("lorenz"), [[form]]), expected)


@pytest.mark.parametrize("absent", [np.ma.masked, np.ma.array([7.0], mask=True), [np.ma.masked], pd.NA])
def test_a_masked_sample_is_missing(absent):
    found, expected = (particles_of(sbfm.Filter("spill"), [[1.0, it]]) for it in (absent, np.nan))
    assert np.array_equal(found, expected)


def test_a_sample_in_another_unit_gets_a_warning():
    filter_ = sbfm.Filter("weather")
    filter_.begin()
    with pytest.warns(sbfm.SbfmWarning, match="is in furlong"), suppress(sbfm.DataError):
        filter_.step({f"{name} (furlong)": 1.0 for name in filter_.observed})


def test_the_particles_can_be_made_fewer():
    filter_ = sbfm.Filter("spill", settings={"fewer_particles": [5]})
    filter_.set_particles(5)
    assert particles_of(filter_, [[1.0, 1.1]]).shape[:2] == (2, 5)


def test_a_recording_replays_and_reads_back(spills, tmp_path):
    file = tmp_path / "run.mcap"
    with sbfm.Filter("spill", engine="tract", record=file) as filter_:
        recorded = particles_of(filter_, spills)
    assert np.array_equal(recorded, particles_of(sbfm.Filter("spill", engine="tract"), spills))
    replayed = command("replay", file)
    assert (replayed["ticks"], replayed["first_difference"]) == (len(recorded), None)
    assert np.array_equal(sbfm.read(file).episodes, spills)
    with pytest.raises(sbfm.RecordingError, match=r"exists.*`overwrite=`"):
        sbfm.Filter("spill", record=file)


def test_a_long_recording_starts_new_files_though_it_is_never_prepared(tmp_path):
    samples = np.random.default_rng(1).uniform(0.5, 1.5, 60_000).astype(np.float32)
    with sbfm.Filter("spill", record=tmp_path / "run.mcap", settings={"recording.file_mb": 1}) as filter_:
        filter_.begin()
        for sample in samples:
            filter_.step(sample)
    files = list(tmp_path.iterdir())
    assert len(files) > 1 and np.array_equal(sbfm.read(files).observation[:, 0], samples)


def test_a_filter_that_is_never_closed_still_ends_its_recording(tmp_path):
    script = "import sbfm; f = sbfm.Filter('spill', record='run.mcap'); f.begin(); f.step(1); f.step(1.1)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=PATIENCE_S)
    assert sbfm.read(tmp_path / "run.mcap").observation.ravel() == pytest.approx([1, 1.1])


@pytest.mark.parametrize(
    ("config", "keywords", "phrase"),
    [
        ("nothing", {}, "neither a file nor one of the shipped configs"),
        ("spill", {"particles": 0}, "0 particles"),
        ("spill", {"engine": "abacus"}, "abacus"),
        ("spill", {"settings": {"answers.lead": [1]}}, "lead"),
        ("spill", {"settings": {"steps": 7}}, "trained for"),
        (ROOT / "models/spill-regulate", {}, r"\[actions\]"),
        (ROOT / "docs", {}, "model.toml"),
    ],
)
def test_a_bad_config_is_refused_with_its_cause(config, keywords, phrase):
    with pytest.raises(sbfm.ConfigError, match=phrase):
        sbfm.Filter(config, **keywords)


def test_a_wrong_call_is_refused_and_changes_nothing():
    filter_ = sbfm.Filter("spill")
    with pytest.raises(sbfm.UsageError, match="call `begin` first"):
        filter_.step(1.0)
    filter_.begin()
    for sample, phrase in [
        ([1, 2], "has 2 values"),
        ("high", "must be numbers"),
        ({"x": 1}, "no `intensity`"),
    ]:
        with pytest.raises(sbfm.DataError, match=phrase):
            filter_.step(sample)
    with pytest.raises(sbfm.UsageError, match="fewer_particles"):
        filter_.set_particles(3)
    filter_.step(1.0)
    assert np.array_equal([filter_.particles], particles_of(sbfm.Filter("spill"), [[1.0]]))
    filter_.close()
    filter_.close()
    with pytest.raises(sbfm.UsageError, match="closed"):
        filter_.step(1.0)


def test_a_doubtful_config_warns_at_the_callers_line():
    with pytest.warns(sbfm.SbfmWarning, match="was trained for") as caught:
        sbfm.Filter("spill", settings={"period_us": 1000})
    assert caught[0].filename == __file__


def test_a_forked_process_warns_too():
    script = """if True:
        import os, sbfm
        sbfm.Filter("spill", settings={"period_us": 1000})
        if os.fork() == 0:
            sbfm.Filter("spill", settings={"period_us": 2000})
        else:
            os.wait()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE_S)
    assert "period is 0.001 s" in done.stderr and "period is 0.002 s" in done.stderr


def test_a_step_lets_other_threads_run():
    filter_, go, ran = sbfm.Filter("spill"), threading.Event(), []
    filter_.begin()
    thread = threading.Thread(target=lambda: ran.append(go.wait(PATIENCE_S)))
    thread.start()
    interval_s = sys.getswitchinterval()
    # Python then never takes the GIL from this thread, so the other runs only if a step gives it up.
    sys.setswitchinterval(10 * PATIENCE_S)
    try:
        go.set()
        assert any(filter_.step(1.0) and ran for _ in range(1_000_000))
    finally:
        sys.setswitchinterval(interval_s)
        thread.join(PATIENCE_S)


def test_threads_that_share_a_filter_take_turns(tmp_path):
    with sbfm.Filter("spill", record=tmp_path / "run.mcap") as filter_, ThreadPoolExecutor(4) as pool:
        filter_.begin()
        list(pool.map(filter_.step, np.linspace(0.5, 1.5, 400), timeout=PATIENCE_S))
    replayed = command("replay", tmp_path / "run.mcap")
    assert (replayed["ticks"], replayed["first_difference"]) == (400, None)


def test_ctrl_c_stops_a_long_forecast():
    script = """if True:
        import os, signal, threading, numpy, sbfm
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        samples = numpy.random.default_rng(0).uniform(0.5, 1.5, 2_000_000)
        sbfm.forecast("spill", samples, particles=2000, every=10**6)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")


def test_the_module_needs_only_numpy():
    script = """if True:
        import sys, sbfm
        sbfm.forecast("spill", sbfm.read({"intensity": [1.0, 1.2, 0.9]}))
        assert not {"pandas", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=PATIENCE_S)


def test_the_stubs_match_the_native_module():
    check = [sys.executable, "-m", "mypy.stubtest", "sbfm._native"]
    subprocess.run(check, cwd=ROOT / "runtime/python", check=True, timeout=PATIENCE_S)


def test_a_filter_tells_its_standing_and_saves_what_it_has_learnt(tmp_path):
    samples = np.exp(0.1 * np.random.default_rng(0).normal(size=6000))

    def last_band(beam, samples):
        beam.begin()
        return [np.ptp(beam.step(sample).forecast[0, 0, 1:]) for sample in samples][-1]

    with sbfm.Filter("spill") as beam:
        assert beam.standings["intensity"].coverage is None
        fresh, _ = last_band(beam, samples[:50]), last_band(beam, samples)
        assert beam.standings["intensity"].skill_over_persistence > 0
        beam.save_bundle(tmp_path / "learnt")
        beam.save_bundle(tmp_path / "learnt")
        with pytest.raises(sbfm.ConfigError, match="holds other files"):
            beam.save_bundle(tmp_path)
    restarted = sbfm.Filter("spill", settings={"bundle": tmp_path / "learnt"})
    assert last_band(restarted, samples[:50]) < 0.7 * fresh
