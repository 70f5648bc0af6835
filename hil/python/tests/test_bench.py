import os
import re
import socket
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from sbfm_bench import Bench, BenchError, Runtime, Status
from sbfm_bench.gym import IMAGES, PERIOD_US, PUSHER, STATE, TARGET

SCENE = [100.0, 120.0, 300.0, 300.0, 1.0]
SPILL = (100, {"intensity": "nominal"})


def free_udp():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"udp://127.0.0.1:{probe.getsockname()[1]}"


def answers(config, *options, ticks=6):
    with Runtime(config, *options) as runtime, Bench(runtime.link, PERIOD_US, STATE, TARGET) as bench:
        bench.begin()
        return [bench.step(SCENE) for _ in range(ticks)]


def test_the_manuals_example_runs(tmp_path):
    page = (Path(__file__).parents[3] / "docs/how-to/python-bench.md").read_text(encoding="utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.S):
        done = subprocess.run([sys.executable, "-c", example], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "True" in done.stdout or "'success': 1.0" in done.stdout


def test_a_forecast_comes_with_its_layout_and_a_missing_sample_is_flagged():
    with Runtime("spill-921600") as runtime, Bench(runtime.link, *SPILL) as bench:
        for _ in range(2):
            bench.begin()
            found = [bench.step([value]) for value in (1.0, np.nan)]
    assert [answer.status for answer in found] == [Status.VALID, Status.IMPUTED]
    assert found[0].forecast.shape == (1, 1, 4) and (np.diff(found[0].forecast[0, 0, 1:]) > 0).all()
    assert runtime.report["ticks"] == 4


def test_further_statistics_and_the_alarm_arrive():
    settings = [
        "answers.quantiles=[0.25]",
        "answers.above.intensity=0.0",
        "adaptation.on=false",
        "link.baud=",
    ]
    with (
        Runtime("spill", *(f"--set={it}" for it in settings)) as runtime,
        Bench(runtime.link, *SPILL) as bench,
    ):
        bench.begin()
        found = dict(zip(bench.terms.statistics, bench.step([1.0]).forecast[0, 0], strict=True))
        assert found["q05"] < found["q25"] < found["q50"] and found["above"] == 1 and bench.alarms == ()
        # A beam that hardly moves is forecast better by its last sample.
        for tick in range(9000):
            bench.step([1 + 1e-3 * np.sin(tick)])
        assert bench.alarms == ("intensity",)


def test_an_action_is_held_back_until_the_tick_that_it_is_for():
    now, delayed = (answers("pusht", f"--set=latency_ticks={ticks}") for ticks in (1, 3))
    assert delayed[0].action is None and delayed[1].action is None
    # The pusher rests until then, so it starts at the plan's first step all the same.
    assert [list(answer.action) for answer in delayed[2:4]] == [list(answer.action) for answer in now[:2]]


def test_there_is_no_action_while_the_position_is_unknown():
    with Runtime("pusht") as runtime, Bench(runtime.link, PERIOD_US, STATE, TARGET) as bench:
        for _ in range(2):
            bench.begin()
            unknown, known = bench.step([np.nan, *SCENE[1:]]), bench.step(SCENE)
            assert (unknown.status, unknown.action) == (Status.SAFE, None)
            assert known.action == pytest.approx(SCENE[:2])


def test_the_endpoint_readouts_arrive():
    answer = answers("pusht-pfm")[0]
    mean, variance = answer.forecast[0].T
    assert (variance > 0).all() and (np.abs(answer.action - mean) < 6 * np.sqrt(variance)).all()


def test_a_failed_engine_gives_the_safe_action_in_place_of_an_answer():
    answer = answers("pusht", "--fault=engine-error=1", ticks=1)[0]
    assert (answer.status, list(answer.action)) == (Status.SAFE, SCENE[:2])


def test_an_image_spans_datagrams_and_gives_what_it_does_over_a_terminal():
    picture, address, found = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8), free_udp(), []
    for link in (None, address):
        with Runtime("pusht-image", link=link) as runtime:
            bench = Bench(runtime.link, PERIOD_US, PUSHER, TARGET, images=IMAGES)
            bench.begin()
            found.append(list(bench.step(SCENE[:2], picture).action))
            with pytest.raises(ValueError, match="must be uint8"):
                bench.step(SCENE[:2], picture / 255)
            bench.close()
    assert found[0] == found[1]


def test_channels_on_a_grid_have_a_value_at_each_point():
    speed, frame = "cells/step", np.zeros((64, 64, 6))
    units = {
        "density": "1",
        "u": speed,
        "v": speed,
        "target_fraction": "1",
        "action_u": speed,
        "action_v": speed,
    }
    observed, ring = (
        {f"{name}[64,64]": unit for name, unit in units.items()},
        {"ring_u[1792]": speed, "ring_v[1792]": speed},
    )
    frame[11:15, 20:24, 0] = 1
    with Runtime("smoke") as runtime, Bench(runtime.link, 50_000, observed, ring) as bench:
        bench.begin()
        answer = bench.step(frame)
    assert answer.status == Status.VALID and answer.action.shape == (3584,) and answer.action.any()


def test_a_runtime_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor() as pool:
        runtime = pool.submit(Runtime, "spill").result()
    with runtime, Bench(runtime.link, *SPILL) as bench:
        bench.begin()
        assert all(bench.step([1.0 + tick % 2 / 10]).status == Status.VALID for tick in range(2000))


def test_each_mistake_is_named():
    with pytest.raises(BenchError, match="did not start: the config nothing is neither"):
        Runtime("nothing")
    with pytest.raises(BenchError, match="no runtime answered"):
        Bench(free_udp(), *SPILL, timeout_s=0.2)
    with pytest.raises(BenchError, match="cannot open udp://nowhere: write it as"):
        Bench("udp://nowhere", *SPILL)
    with Runtime("spill") as runtime:
        with pytest.raises(BenchError, match="the periods differ"):
            Bench(runtime.link, 200, SPILL[1])
        bench = Bench(runtime.link, *SPILL)
        with pytest.raises(BenchError, match="call `begin`"):
            bench.step([1.0])
        bench.begin()
        with pytest.raises(ValueError, match="has 2 values"):
            bench.step([1.0, 2.0])
    with pytest.raises(BenchError, match=r"has gone|stopped"):
        bench.step([1.0])
    bench.close()


def test_a_serial_port_gets_its_stop_bits():
    far_end, port = os.openpty()
    with pytest.raises(BenchError):
        Bench(os.ttyname(port), *SPILL, stop_bits=2, timeout_s=0.1)
    assert termios.tcgetattr(port)[2] & termios.CSTOPB
    os.close(port)
    os.close(far_end)
