"""The benchmarks run. The speed benchmark has tests of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize(
    ("script", "arguments", "rows"),
    [
        ("misses.py", "--rounds 1 -- --episodes 2", 2),
        ("control.py", "smoke --episodes 2", 12),
        ("control.py", "regulation --episodes 2", 8),
        ("pusht.py", "--episodes 2 --only SDE,", 4),
    ],
)
def test_a_benchmark_prints_a_row_for_each_loop(script, arguments, rows):
    table = subprocess.check_output([sys.executable, BENCHMARKS / script, *arguments.split()])
    assert len(table.splitlines()) == 2 + rows
