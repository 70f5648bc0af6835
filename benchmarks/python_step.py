"""What a step costs from Python beyond the same step from Rust, in alternate episodes on one core."""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np
import sbfm
from numpy.typing import NDArray

ROOT = Path(__file__).parents[1]
BUDGET_US = 5.0
FORMS: dict[str, Callable[[NDArray[np.float32]], Any]] = {
    "float32 array": lambda row: row,
    "float64 array": lambda row: row.astype(np.float64),
    "list": lambda row: row.tolist(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["spill", "spill-regulate", "lorenz"])
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args()
    print("| Config | Sample | From Rust | From Python | More |\n|---|---|---|---|---|")
    worst_us = 0.0
    for config in options.configs:
        medians_us = measure(config, options.rounds)
        rust_us = medians_us.pop("Rust")
        for form, python_us in medians_us.items():
            more_us = float(np.median(python_us - rust_us))
            times = " | ".join(f"{us:.1f} µs" for us in (np.median(rust_us), np.median(python_us), more_us))
            print(f"| {config} | {form} | {times} |")
            worst_us = max(worst_us, more_us)
    print(f"The most is {worst_us:.1f} µs, {'within' if worst_us <= BUDGET_US else 'over'} {BUDGET_US:g} µs.")


def measure(config: str, rounds: int) -> dict[str, NDArray[np.float64]]:
    """Returns each round's median step, from Rust and for each form of sample."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "episode.npz")
        subprocess.check_output(["sbfm", "simulate", config, "--episodes=1", "--out", file])
        episode = np.load(file)["observation"][0]
    medians_ns: dict[str, list[float]] = {name: [] for name in ["Rust", *FORMS]}
    filter_, cores = sbfm.Filter(config, engine="tract"), os.sched_getaffinity(0)
    command = ["cargo", "run", "--quiet", "--release", "--locked", "--example=python_step", config]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as rust:
        assert rust.stdin and rust.stdout
        for _ in range(rounds):
            print(json.dumps(episode.tolist()), file=rust.stdin, flush=True)
            medians_ns["Rust"].append(np.median(json.loads(rust.stdout.readline())))
            # Not before the first answer, so that Cargo may build on all cores.
            for process in (0, rust.pid):
                os.sched_setaffinity(process, {max(cores)})
            for name, form in FORMS.items():
                medians_ns[name].append(np.median(step_times_ns(filter_, list(map(form, episode)))))
    os.sched_setaffinity(0, cores)
    return {name: np.array(medians) / 1e3 for name, medians in medians_ns.items()}


def step_times_ns(filter_: sbfm.Filter, samples: list[Any]) -> list[int]:
    times_ns = []
    filter_.begin()
    for sample in samples:
        filter_.prepare()
        start_ns = perf_counter_ns()
        filter_.step(sample)
        times_ns.append(perf_counter_ns() - start_ns)
    return times_ns


if __name__ == "__main__":
    main()
