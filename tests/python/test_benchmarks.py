"""The benchmarks run, and their peer does the work that it is timed for."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sbfm_bench import Bench, Runtime
from sbfm_bench.gym import PERIOD_US, STATE, TARGET

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def test_the_peer_forecasts_and_takes_the_same_quantiles():
    tick = runpy.run_path(BENCHMARKS / "tick.py")
    loop = tick["NumpyLoop"](tick["SPILL"], 20)
    for _ in range(300):
        loop.run_ahead()
        mean, quantiles = loop.react(2.0)
    assert mean[0, 0] == pytest.approx(2.0, abs=0.3)
    assert quantiles[2, -1, 0] > 3 * quantiles[0, -1, 0]
    expected = np.quantile(loop.physical, [0.05, 0.5, 0.95], axis=0, method="weibull")
    np.testing.assert_allclose(quantiles, expected, rtol=1e-5)


def test_the_planning_peer_plans_what_sbfm_does():
    plan, scene = runpy.run_path(BENCHMARKS / "plan.py"), np.float32([100, 120, 300, 300, 1])
    planner = plan["NumpyPlanner"](plan["MODELS"] / "pusht", 1000)
    theirs = [planner.plan(scene, None).mean(axis=0) for _ in range(5)][-1]
    options = ("--particles=1000", "--set=answers.statistics=['mean']")
    with Runtime("pusht", *options) as runtime, Bench(runtime.link, PERIOD_US, STATE, TARGET) as bench:
        bench.begin()
        ours = [bench.step(scene).forecast[0, :, 0] for _ in range(17)][-1]
    np.testing.assert_allclose(theirs[0], ours, atol=3)


@pytest.mark.parametrize(
    ("script", "arguments", "rows"),
    [
        ("tick.py", "--rounds 1 --particles 20 --seconds 0.05", 3),
        ("misses.py", "--rounds 1 -- --episodes 2", 2),
        ("plan.py", "--rounds 1 --particles 1 --seconds 0.05", 2),
        ("control.py", "smoke --episodes 2", 12),
        ("control.py", "regulation --episodes 2", 8),
        ("pusht.py", "--episodes 2 --only SDE,", 4),
    ],
)
def test_a_benchmark_prints_a_row_for_each_loop(script, arguments, rows):
    table = subprocess.check_output([sys.executable, BENCHMARKS / script, *arguments.split()])
    assert len(table.splitlines()) == 2 + rows
