"""The time and peak memory of each command, at its usual size and at ten times that.

Cost is linear if no growth is much above 10. This file imports nothing large, since a child's peak memory
starts at its parent's.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GROWTH = 10
LARGE_NETWORKS = {"transformer": 1, "unet1d": 20}
"""With the channels that each observes."""


@dataclass
class Job:
    """In its commands, `{n}` is the size."""

    name: str
    unit: str
    size: int
    command: str
    before: str | Callable[[int], None] | None = None
    """Makes its input, untimed."""
    bench: str | None = None
    """Runs beside it, untimed, and it is stopped when this ends."""


@dataclass
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def write_table(name: str, rows: int, channels: int) -> None:
    with Path(f"{name}.csv").open("w", encoding="utf-8") as file:
        print(*(f"state{channel}" for channel in range(channels)), sep=",", file=file)
        for _ in range(rows):
            print(*(f"{random.random():.5f}" for _ in range(channels)), sep=",", file=file)


def large_start(name: str) -> Job:
    def export(_: int) -> None:
        if not Path(name).exists():
            command = [sys.executable, "-m", "benchmarks.speed.generate", str(Path.cwd()), name]
            subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
            write_table(name, 1, LARGE_NETWORKS[name])

    return Job(f"start-up, {name}", "particles", 2, f"forecast {name} {name}.csv --particles={{n}}", export)


def live(name: str, options: str = "", both: str = "") -> Job:
    """The runtime's side of the spill's loop, over a pseudo-terminal."""
    bench = f"hil spill --link=./pty --max-gap-ms=20 --episodes={{n}} {both}"
    return Job(name, "spills", 10, f"run spill --link=pty:pty --engine=tract {options} {both}", bench=bench)


SPILLS = "simulate spill --episodes={n} --out=spills-{n}.npz"
RECORD = "eval spill --episodes={n} --record=run-{n}.mcap --overwrite"
JOBS = [
    *(
        Job(f"start-up, {name}", "particles", size, f"eval {name} --episodes=1 --ticks=1 --particles={{n}}")
        for name, size in (("spill", 20), ("pusht-image", 1), ("pusht-pfm", 1), ("smoke", 1))
    ),
    *map(large_start, LARGE_NETWORKS),
    Job("forecast", "spills", 20, "forecast spill spills-{n}.npz", SPILLS),
    Job(
        "forecast, 20 spills",
        "particles",
        20,
        "forecast spill spills-20.npz --particles={n}",
        SPILLS.format(n=20),
    ),
    Job("forecast --out", "spills", 5, "forecast spill spills-{n}.npz --out=particles.npz", SPILLS),
    Job("convert, 8 columns", "rows", 50_000, "convert log.csv", lambda rows: write_table("log", rows, 8)),
    Job("eval spill", "spills", 20, "eval spill --episodes={n}"),
    Job("eval spill --record", "spills", 20, RECORD),
    Job("eval pusht", "episodes", 20, "eval pusht --episodes={n}"),
    Job("eval smoke", "episodes", 1, "eval smoke --episodes={n}"),
    Job("replay", "spills", 20, "replay run-{n}.mcap", RECORD),
    Job("report", "spills", 20, "report run-{n}.mcap", RECORD),
    Job("simulate spill", "spills", 100, SPILLS),
    Job("simulate pusht", "episodes", 10, "simulate pusht --episodes={n} --out=episodes.npz"),
    Job("simulate smoke", "episodes", 1, "simulate smoke --episodes={n} --out=episodes.npz"),
    live("run, in lockstep", both="--set=pacing=lockstep"),
    live("run"),
    live("run, memory not locked", "--set=realtime.lock_memory=false"),
    live("run --record", "--record=live.mcap --overwrite"),
]


def start(command: str, size: int) -> subprocess.Popen[bytes]:
    words = ["sbfm", *command.format(n=size).split()]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL, env={**os.environ, "SBFM_LOG": "error"})


def finish(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Its CPU time in seconds, and its peak memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def run_once(job: Job, size: int) -> Cost:
    began_s = time.perf_counter()
    process = start(job.command, size)
    try:
        if job.bench:
            while not Path("pty").exists() and process.poll() is None:
                time.sleep(0.005)
            finish(start(job.bench, size))
            process.terminate()
        cpu_s, peak_mb = finish(process)
    finally:
        process.kill()
    return Cost(time.perf_counter() - began_s, cpu_s, peak_mb)


def measure(job: Job, size: int, enough_s: float) -> Cost:
    """The quickest of the runs that fit in `enough_s`."""
    if isinstance(job.before, str):
        finish(start(job.before, size))
    elif job.before:
        job.before(size)
    costs = [run_once(job, size)]
    while sum(cost.wall_s for cost in costs) < enough_s:
        costs.append(run_once(job, size))
    return min(costs, key=lambda cost: cost.wall_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="jobs whose names begin so")
    parser.add_argument("--seconds", type=float, default=0.5, help="a quicker job is repeated for this long")
    parser.add_argument("--out", type=Path, help="gets the figures as JSON")
    options = parser.parse_args()
    out, results = options.out and options.out.resolve(), []
    jobs = [job for job in JOBS if job.name.startswith(tuple(options.only))]
    if not jobs:
        parser.error(f"no job is named so; there are {'; '.join(job.name for job in JOBS)}")

    print(
        "| Command | Size | Seconds | CPU seconds | Growth of CPU time | Peak MB |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for job in jobs:
            usual, large = (measure(job, size, options.seconds) for size in (job.size, GROWTH * job.size))
            cells = [
                f"{job.size:,} → {GROWTH * job.size:,} {job.unit}",
                f"{usual.wall_s:.3f} → {large.wall_s:.3f}",
                f"{usual.cpu_s:.3f} → {large.cpu_s:.3f}",
                f"{large.cpu_s / usual.cpu_s:.1f}×",
                f"{usual.peak_mb:.0f} → {large.peak_mb:.0f}",
            ]
            print(f"| {' | '.join([job.name, *cells])} |", flush=True)
            results.append(
                {"job": job.name, job.unit: job.size, "usual": asdict(usual), "large": asdict(large)}
            )
    if out:
        out.write_text(json.dumps(results, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
