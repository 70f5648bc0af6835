"""Deadlines that the demo misses, beside a loop that computes next to nothing, in alternate runs."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx.parser

NETWORK = """
<ir_version: 8, opset_import: ["" : 18]>
empty (float[N, 10, 1] x) => (float[N, 10, 1] velocity) { velocity = Identity(x) }
"""
MANIFEST = """format = 1
observation = { channels = ["intensity"], history = 1 }
particle = { channels = ["intensity"], horizon = 10 }
prior = { file = "empty.onnx", steps = 1 }
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", nargs="*", help="more arguments for `sbfm demo`, after --")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.parser.parse_model(NETWORK), Path(folder, "empty.onnx"))
        Path(folder, "model.toml").write_text(MANIFEST, encoding="utf-8")
        loops = {"demo": [], "empty loop": ["--bundle", folder, "--particles", "1", "--engine", "tract"]}
        reports: dict[str, list[dict[str, Any]]] = {name: [] for name in loops}
        for _ in range(options.rounds):
            for name, arguments in loops.items():
                output = subprocess.check_output(["sbfm", "demo", "--json", *options.demo, *arguments])
                reports[name].append(json.loads(output))

    print("| Loop | Missed | Median run | Worst run | Latency p50 | p99 |\n|---|---|---|---|---|---|")
    for name, runs in reports.items():
        percent = [100 * run["missed"] / run["ticks"] for run in runs]
        shares = [
            f"{share:.3f} %"
            for share in (statistics.fmean(percent), statistics.median(percent), max(percent))
        ]
        times = [
            f"{statistics.median(run['latency_us'][key] for run in runs):.0f} µs" for key in ("p50", "p99")
        ]
        print(f"| {' | '.join([name, *shares, *times])} |")


if __name__ == "__main__":
    main()
