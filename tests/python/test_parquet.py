"""Parquet files, as pandas and Arrow write them, read as the tables that they hold."""

import datetime
import decimal
import json
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

LEVELS = [1.5, None, -2.25, 4.0]


def convert(path, *options):
    out = path.with_suffix(".npz")
    command = ["sbfm", "convert", path, "--json", "--out", out, "--overwrite", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def read(path):
    ended = convert(path)
    assert ended.returncode == 0, ended.stderr
    with np.load(path.with_suffix(".npz")) as arrays:
        return json.loads(ended.stdout), arrays["observation"]


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_every_compression_and_type_of_number(tmp_path, compression):
    decimals = [None if level is None else decimal.Decimal(level) for level in LEVELS]
    columns = {
        "time": [0.0, 0.5, 1.0, 1.5],
        **{str(kind): pa.array(LEVELS, kind) for kind in (pa.float16(), pa.float32(), pa.float64())},
        "decimal": pa.array(decimals, pa.decimal128(20, 2)),
        "text": ["1,5", "I/O Timeout", "-2,25", "4"],
        "unsigned": pa.array([2**63, 7, 2**31, 0], pa.uint64()),
        "small": pa.array([-3, 7, None, 0], pa.int8()),
        "truth": [True, False, None, True],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", compression=compression, row_group_size=3)
    report, samples = read(tmp_path / "a.parquet")
    others = [[2**63, 7, 2**31, 0], [-3, 7, None, 0], [1, 0, None, 1]]
    np.testing.assert_array_equal(samples.T, np.array([LEVELS] * 5 + others, dtype=np.float32))
    assert report["period_s"] == 0.5


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2026-03-29 00:30", periods=4, freq="h", tz="Europe/Berlin"),
        pd.date_range("2026-02-03", periods=4, freq="h", unit="s", name="when"),
        pd.timedelta_range(0, periods=4, freq="h"),
        pd.Index([datetime.time(hour) for hour in range(4)], name="clock"),
        pd.Index([f"03.02.2026 0{hour}:00" for hour in range(4)], name="stamp"),
    ],
)
def test_a_frames_index_is_its_time(tmp_path, index):
    pd.DataFrame({"level": LEVELS, "flow": [3, 1, 2, 1]}, index).to_parquet(tmp_path / "a.parquet")
    report, samples = read(tmp_path / "a.parquet")
    assert ([channel["name"] for channel in report["channels"]], report["period_s"]) == (
        ["level", "flow"],
        3600,
    )
    np.testing.assert_array_equal(samples[:, 0], np.array(LEVELS, dtype=np.float32))


@pytest.mark.parametrize(("unit", "period_s"), [("s", 20), ("ms", 0.02), ("us", 2e-5), ("ns", 2e-8)])
def test_arrows_durations_keep_their_unit(tmp_path, unit, period_s):
    columns = {"level": LEVELS, "time": pa.array([0, 20, 40, 60], pa.duration(unit))}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0]["period_s"] == period_s


@pytest.mark.parametrize(
    "index", [pd.date_range("2026-02-03", periods=9, freq="s"), pd.Index(np.arange(9) + 0.5)]
)
def test_an_index_with_no_name_that_rises_by_one_is_still_the_time(tmp_path, index):
    pd.DataFrame({"level": [3, 1, 2] * 3}, index).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")[0]["period_s"] == 1


def test_a_robots_episodes_with_lists_and_images(tmp_path):
    rows = np.arange(24)
    states = np.random.default_rng(0).normal(size=(24, 2)).astype(np.float32)
    columns = {
        "observation.image": [{"bytes": b"\xff", "path": None}] * 24,
        "observation.state": [None if row == 5 else states[row] for row in rows],
        "contacts": [[1.0] * (row % 3) for row in rows],
        "timestamp": (rows % 12 / 30).astype(np.float32),
        "frame_index": rows % 12,
        "episode_index": rows // 12,
        "index": rows,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    report, samples = read(tmp_path / "a.parquet")
    states[5] = np.nan
    np.testing.assert_array_equal(samples, states)
    assert [channel["name"] for channel in report["channels"]] == [
        f"observation.state({at})" for at in (0, 1)
    ]
    assert (report["episodes"], report["period_s"]) == (2, pytest.approx(1 / 30, rel=1e-5))


def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path):
    columns = {"time": np.arange(40.0), "name": ["a", "b"] * 20, "state": [[1.0, None]] * 40}
    pq.write_table(pa.table(columns), tmp_path / "whole.parquet", compression="none", store_schema=False)
    whole, random = (tmp_path / "whole.parquet").read_bytes(), np.random.default_rng(0)
    (tmp_path / "a.parquet").write_bytes(whole[:-9])
    assert "not a whole Parquet file" in convert(tmp_path / "a.parquet").stderr
    for place in range(0, len(whole), 3):
        (tmp_path / "a.parquet").write_bytes(whole[:place] + random.bytes(1) + whole[place + 1 :])
        ended = convert(tmp_path / "a.parquet")
        assert ended.returncode in (0, 2), (place, ended.stderr)
