"""`sbfm.read` and `sbfm.forecast`, on arrays and frames."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sbfm
from sbfm_train.runtime import sbfm as command

VALUES = np.random.default_rng(0).uniform(0.5, 1.5, (60, 2)).astype(np.float32)
NAMES = ["level", "flow"]
DATES = pd.date_range("2026-03-01", periods=len(VALUES), freq="250ms")


def frame(index=None):
    return pd.DataFrame(VALUES, index, NAMES)


TIMED = {
    "dates": frame(DATES),
    "dates in milliseconds": frame(DATES.as_unit("ms")),
    "dates in a zone": frame(DATES.tz_localize("Asia/Tokyo")),
    "periods": frame(DATES.to_period()),
    "durations": frame(DATES - DATES[0]),
    "an index of texts": frame(DATES.astype(str)),
    "an index of seconds": frame(np.arange(len(VALUES)) * 0.25),
    "a dict of Series": {"level": frame(DATES)["level"], "flow": frame(DATES)["flow"][::-1]},
    "a named index": frame(pd.Index(np.arange(len(VALUES)) * 250, name="time_ms")),
    "an index that is a column too": frame().assign(time=DATES).set_index("time", drop=False),
    "dates as texts": frame().assign(time=DATES.astype(str), note="fine"),
    "nullable numbers": frame(DATES).astype("Float64"),
    "objects": frame(DATES).astype(object),
    "a long table": frame(DATES).melt(ignore_index=False, var_name="name").astype({"name": "category"}),
    "a dict": {"time": DATES.to_numpy(), "level": VALUES[:, 0], "flow": VALUES[:, 1].tolist()},
    "records": frame(DATES.rename("time")).to_records(),
}


@pytest.mark.parametrize("form", TIMED)
def test_a_table_with_times_is_read_in_any_usual_form(form):
    logs = sbfm.read(TIMED[form])
    assert (logs.channels, logs.period_s) == (NAMES, pytest.approx(0.25))
    assert np.array_equal(logs.observation, VALUES)


@pytest.mark.parametrize(
    "data", [VALUES, VALUES.tolist(), list(VALUES), pd.DataFrame(VALUES), np.asfortranarray(VALUES)]
)
def test_columns_without_names_are_numbered(data):
    logs = sbfm.read(data, sample_period=timedelta(milliseconds=2))
    assert (logs.channels, logs.period_s) == (["x0", "x1"], 0.002)
    assert np.array_equal(logs.observation, VALUES)


def test_each_log_of_a_list_starts_an_episode():
    for data in ([VALUES[:20], VALUES[20:]], [frame()[:20], frame()[20:]]):
        assert list(map(len, sbfm.read(data).episodes)) == [20, 40]
    assert sbfm.read(VALUES.reshape(3, 20, 2)).episode_ends.tolist() == [20, 40, 60]


def test_what_is_absent_is_a_missing_sample():
    absent = np.zeros(VALUES.shape, bool)
    absent[7, 1] = True
    masked, nullable = np.ma.array(VALUES, mask=absent), frame().astype("Float64").mask(absent)
    for data in (masked, nullable, nullable.astype(object), {"level": masked[:, 0], "flow": masked[:, 1]}):
        assert np.array_equal(np.isnan(sbfm.read(data).observation), absent)


def test_a_frame_is_read_as_the_command_reads_its_file(tmp_path):
    gapped = frame(DATES.rename("time")).drop(DATES[10:14]).rename(columns={"level": "level (m)"})
    gapped.astype(float).to_csv(tmp_path / "log.csv")
    options = ["--channels=flow,level", "--also=flow@-1", "--resample=500ms", "--max-gap=1"]
    command("convert", tmp_path / "log.csv", *options, "--out", tmp_path / "log.npz")
    expected = np.load(tmp_path / "log.npz")
    for data in (gapped, tmp_path / "log.csv"):
        logs = sbfm.read(data, channels=["flow", "level"], also="flow@-1", resample="500ms", max_gap=1)
        assert logs.observation.tobytes() == expected["observation"].tobytes()
        assert logs.episode_ends.tolist() == expected["episode_ends"].tolist() == [5, 28]
        assert (logs.channels, logs.units) == (["flow", "level", "flow@-1"], ["", "m", ""])


@pytest.mark.parametrize("period", ["2.5ms", None])
def test_logs_and_their_frame_read_back_the_same(period):
    named = frame().rename(columns={"level": "level (m)"})
    logs = sbfm.read([named[:20], named[20:]], sample_period=period)
    assert logs.to_frame().loc[1]["flow"].tolist() == VALUES[20:, 1].tolist()
    for again in map(sbfm.read, (logs, logs.to_frame())):
        assert (again.channels, again.units, again.episode_ends.tolist()) == (NAMES, ["m", ""], [20, 60])
        assert again.period_s == pytest.approx(logs.period_s) and np.array_equal(again.observation, VALUES)


@pytest.mark.parametrize(
    ("data", "options", "kind", "phrase"),
    [
        (frame(), {"time_colum": "t"}, TypeError, "'time_colum'; did you mean 'time_column'"),
        (frame(), {"resample": 5}, sbfm.ConfigError, "its unit.*`resample=`"),
        (frame(), {"channels": "height"}, sbfm.DataError, "no `height`"),
        (frame(DATES), {"time_zone": "Mars/Olympus"}, sbfm.ConfigError, "IANA"),
        (frame()[:0], {}, sbfm.DataError, "no "),
        ({"a": [1, 2, 3], "b": [1, 2]}, {}, sbfm.DataError, "has 2 rows"),
        ({"a": VALUES}, {}, sbfm.DataError, r"shape \(60, 2\)"),
        ({"a": [1j, 2j]}, {}, sbfm.DataError, "complex"),
        ({"time": np.array(["1500", "1501"], "M8[s]")}, {}, sbfm.DataError, "outside the years"),
        ([frame(), frame()[["flow"]]], {}, sbfm.DataError, "in log 2 of the list"),
        ([[1, 2], [3]], {}, sbfm.DataError, "differ in length"),
        ([], {}, sbfm.DataError, "empty"),
        (None, {}, TypeError, "not NoneType"),
        ("absent.csv", {}, sbfm.DataError, "cannot read absent.csv"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, options, kind, phrase):
    with pytest.raises(kind, match=phrase):
        sbfm.read(data, **options)


def test_an_index_gives_days_and_episodes_and_is_never_lost():
    assert sbfm.read(frame(pd.date_range("2026-01-01", periods=60).date)).period_s == 86_400
    assert sbfm.read(pd.concat([frame()[:20], frame()[20:]], keys=[1, 2])).episode_ends.tolist() == [20, 60]
    both = frame(DATES).assign(time=np.arange(60.0))
    assert sbfm.read(both).report["ignored"] == ["index"]
    assert sbfm.read(both, time_column="index").period_s == 0.25


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    ("start", "step_s"), [("2026-10-25", 600), ("2026-03-29", 3600), ("2026-03-01", 86_400)]
)
def test_dates_in_a_zone_keep_their_step_when_clocks_change(form, start, step_s):
    step = "D" if step_s == 86_400 else f"{step_s}s"
    times = pd.date_range(start, periods=len(VALUES), freq=step, tz="Europe/Berlin")
    logs = sbfm.read(form(frame().assign(time=times)), time_zone="Europe/Berlin")
    assert logs.period_s == step_s and np.array_equal(logs.observation, VALUES)


def test_durations_keep_their_own_unit():
    assert sbfm.read(TIMED["durations"], time_unit="ms").period_s == 0.25


@pytest.mark.filterwarnings("ignore:.*are missing")
def test_an_option_takes_any_collection_and_keeps_its_items_whole():
    logs = sbfm.read({"a, b": [1, -1, -2, 3], "c": [1] * 4}, channels={"a, b": 0}.keys(), missing={-1, -2})
    assert np.array_equal(logs.observation.T, [[1, np.nan, np.nan, 3]], equal_nan=True)


def test_a_column_that_cannot_be_read_is_refused_only_if_it_is_wanted():
    mixed = frame().assign(spectrum=1j)
    with pytest.warns(sbfm.SbfmWarning, match="`spectrum` holds complex"):
        assert sbfm.read(mixed).channels == NAMES
        with pytest.raises(sbfm.DataError, match="complex"):
            sbfm.read(mixed, channels="spectrum")


def test_logs_are_not_put_through_the_rules_again():
    table = frame().assign(in_spill=np.arange(60) % 3, quality=np.arange(60) % 2, time=VALUES[:, 0])
    table.loc[5, "level"] = -999
    logs = sbfm.read(table, channels=table.columns, missing="none")
    again = sbfm.read(logs)
    assert again.channels == list(table) and np.array_equal(again.observation, table.astype(np.float32))


def test_a_warning_comes_on_the_thread_that_caused_it():
    marked = np.tile(VALUES, (4000, 1))
    marked[5] = -999
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as pool:
        warnings.simplefilter("error")
        other = pool.submit(sbfm.read, marked)
        while not other.done():
            sbfm.read(VALUES)
        assert isinstance(other.exception(), sbfm.SbfmWarning)


def test_the_readers_warnings_are_pythons():
    with pytest.warns(sbfm.SbfmWarning, match="`frequency` barely moves"):
        sbfm.read({"frequency": 1e7 + VALUES[:, 0].astype(float)})


def test_a_forecast_has_the_bits_and_the_report_of_the_command(tmp_path):
    file, out = tmp_path / "spills.npz", tmp_path / "out.npz"
    command("simulate", "spill", "--episodes=3", "--out", file)
    spills = np.load(file)["observation"]
    spills[1, 300:] = np.nan
    np.savez(file, observation=spills)
    options = {"every": 7, "seed": 3, "particles": 8, "warm_up": 20, "engine": "tract", "train": file}
    words = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    report = command("forecast", "spill", file, *words, "--out", out)
    logs = sbfm.read(file, channels="intensity")
    for data in (file, spills, logs, logs.to_frame()):
        forecast = sbfm.forecast("spill", data, **options)
        assert forecast.particles.tobytes() == np.load(out)["particles"].tobytes()
        assert forecast.report == report and forecast.episode_ticks == [430, 300, 430]


def test_a_forecasts_frame_has_a_row_for_each_kept_tick_and_lead():
    forecast = sbfm.forecast("spill", [VALUES[:21, :1], VALUES[21:, :1]], every=10)
    table, horizon = forecast.to_frame([0.025, 0.5]), forecast.particles.shape[3]
    assert list(table["intensity"]) == ["mean", "q2.5", "q50"] and len(table) == (3 + 4) * horizon
    particles = forecast.particles[1, 3, :, 4, 0]
    assert table.loc[(1, 30, 5)].tolist() == pytest.approx(
        [particles.mean(), *np.quantile(particles, [0.025, 0.5])]
    )


def test_a_forecast_is_held_to_what_the_bundle_was_trained_for():
    slow = pd.Series(VALUES[:, 0], DATES, name="intensity")
    with pytest.raises(sbfm.DataError, match=r"trained for.*`settings=`"):
        sbfm.forecast("spill", slow)
    assert sbfm.forecast("spill", slow, settings={"allow.other_period": True}).period_s == pytest.approx(0.25)
