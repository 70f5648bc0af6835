"""The code of docs/how-to/python.md runs, in a folder with only the tutorial's log."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.image
import numpy as np

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(
    r"^```python\n(.*?)^```", (ROOT / "docs/how-to/python.md").read_text(encoding="utf-8"), re.M | re.S
)


def test_the_example_beats_persistence_and_draws_its_fans_and_the_rest_of_the_page_runs(tmp_path):
    assert BLOCKS[0] == (ROOT / "examples/python/forecast_fan.py").read_text(encoding="utf-8")
    shutil.copy(ROOT / "examples/tutorial/ecg.csv", tmp_path)
    printed = subprocess.check_output(
        [sys.executable, "-c", "\n".join(BLOCKS)], cwd=tmp_path, text=True, timeout=900
    )
    model, persistence = (float(line.split()[-1]) for line in printed.splitlines()[:2])
    assert model < 0.8 * persistence
    red, _, blue, _ = np.moveaxis(matplotlib.image.imread(tmp_path / "fan.png"), -1, 0)
    assert (blue - red > 0.1).mean() > 0.01
