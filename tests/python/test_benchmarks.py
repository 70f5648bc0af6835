"""The benchmarks run. The speed benchmark has tests of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize(
    ("script", "arguments", "rows"),
    [
        ("adaptation.py", "--episodes 2 --only Mains", 3),
        ("misses.py", "--rounds 1 -- --episodes 2", 2),
        ("control.py", "smoke --episodes 2", 12),
        ("control.py", "regulation --episodes 2", 9),
        ("tasks.py", "lorenz --episodes 2", 6),
        ("tasks.py", "walk --episodes 2", 7),
        ("python_step.py", "spill --rounds 2", 4),
        ("reading.py", "--rows 800", 4),
        ("pusht.py", "--episodes 2 --only SDE,", 4),
    ],
)
def test_a_benchmark_prints_a_row_for_each_loop(script, arguments, rows):
    table = subprocess.check_output([sys.executable, BENCHMARKS / script, *arguments.split()])
    assert len(table.splitlines()) == 2 + rows


def test_the_commands_are_measured_at_two_sizes(tmp_path):
    options = ["--only", "simulate spill", "convert", "--seconds", "0", "--out", tmp_path / "out.json"]
    table = subprocess.check_output([sys.executable, BENCHMARKS / "commands.py", *options], text=True)
    assert len(table.splitlines()) == 4 and "| simulate spill | 100 → 1,000 spills |" in table
    convert = json.loads((tmp_path / "out.json").read_text())[0]
    assert 1 < convert["usual"]["peak_mb"] < convert["large"]["peak_mb"]
