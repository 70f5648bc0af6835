"""Every baseline trains, loads and is scored, and a second run of the comparison changes no score."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
QUICK = ("--seconds=4", "--effort=0.02", "--episodes=4")


def rows(script, work, *options):
    command = [sys.executable, BENCHMARKS / script, f"--work={work}", *QUICK, *options]
    lines = subprocess.check_output(command, text=True).splitlines()
    return [line.split("|")[1:-1] for line in lines if "±" in line]


def test_one_command_makes_the_tables_and_the_plot(tmp_path):
    first, second = (rows("baselines.py", tmp_path, "--timing-ms=20") for _ in range(2))
    assert len(first) == 23 + 8 + 8
    assert [row[:-2] for row in first] == [row[:-2] for row in second]
    assert "MeanFlow" in (tmp_path / "baselines.svg").read_text()
    assert len(rows("baselines_renoise.py", tmp_path)) == 9
