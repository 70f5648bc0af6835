"""Times sbfm and its peers in turns, prints Markdown and writes JSON: `python -m benchmarks.speed`."""

import argparse
import hashlib
import math
import os
import sys
import tempfile
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from . import contestants, grid
from .arithmetic import Demand
from .goals import GOALS
from .race import Race, Result, Rules
from .report import Report
from .timing import ContestantError
from .worker import compute
from .workload import Case, Machine, Workload, discover

# A case with more arithmetic than this in a tick has one round, since sbfm runs at least ten in each.
SLOW_US = 5_000
CASES_READY_ON_A_GPU = 4


def parse() -> tuple[argparse.Namespace, dict[str, Workload]]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--device", choices=contestants.DEFAULT, default="cpu")
    add("--precision", choices=["f32", "tf32"], default="f32", help="of a GPU's products, for everyone")
    add("--threads", type=int, default=1, help="cores for each contestant; plain tract uses one")
    add("--workloads", nargs="+", help="shipped bundles, mlp, transformer, unet1d, unet3d (default: all)")
    add("--particles", type=int, nargs="+", help=f"with --steps alone: {grid.PARTICLES}")
    add("--steps", type=int, nargs="+", help=f"with --particles alone: {grid.STEPS}")
    add("--contestants", nargs="+", choices=[*contestants.ENGINES, *contestants.PEERS])
    add("--rounds", type=int, help="turns each, so that drift hits all alike (default: 3; on a GPU, 1)")
    add("--seconds", type=float, default=0.1, help="of each turn")
    add("--most-seconds", type=float, default=1.2, help="of arithmetic in a tick; a tenth with several steps")
    add("--patience-seconds", type=float, default=120, help="for a contestant to start, or end its turn")
    add("--limit-seconds", type=float, help="for the whole run (default: none; on a GPU, 450)")
    add("--cache", type=Path, default=Path(tempfile.gettempdir()) / f"sbfm-speed-{os.getuid()}")
    add("--out", type=Path, default=Path("speed.json"))
    options = parser.parse_args()
    if options.device == "cpu" and (
        options.precision == "tf32" or {"cuda", "ort-graph"} & {*(options.contestants or ())}
    ):
        parser.error("tf32, cuda and ort-graph need --device cuda")
    if not 1 <= options.threads <= len(os.sched_getaffinity(0)):
        parser.error(f"--threads must be from 1 to {len(os.sched_getaffinity(0))}, the cores that there are")

    sources = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("networks.py", "generate.py"))
    known = discover(options.cache / hashlib.sha256(sources).hexdigest()[:12])
    if unknown := set(options.workloads or ()) - set(known):
        parser.error(f"there is no workload {', '.join(unknown)}; there are {', '.join(known)}")
    return options, {name: known[name] for name in options.workloads or known}


def tune_for_peers(machine: Machine) -> None:
    """Workers inherit this, and on a CPU so does sbfm its cores."""
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(machine.threads))
    # Freed arrays stay in the heap, so that the next tick's take no page faults.
    os.environ |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
    # The cases are what compile in parallel.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    if not machine.is_cuda:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-machine.threads :])


def study(workload: Workload, rules: Rules) -> Demand:
    if not (workload.folder / "model.toml").exists():
        compute("generate:write_bundle", workload.name, workload.folder, limit_s=rules.limit_s())
    if why := workload.beyond_peers():
        raise ContestantError(why)
    demand: Demand = compute("arithmetic:Demand.of", workload, limit_s=rules.limit_s())
    return demand


def run(races: list[Race], together: int, pool: Executor, report: Report) -> None:
    """Nothing is prepared while something is timed."""
    rules = races[0].rules
    slow = [name for name in rules.contestants if name == "torch-compile" and together > 1]
    # However the compiler fares, the timing keeps its share of the run.
    hurried = replace(rules, deadline_s=(time.monotonic() + rules.deadline_s) / 2)
    by_size = sorted(races, key=lambda race: not race.result.is_large)
    wait([entry for race in by_size for entry in race.prepare(slow, pool, hurried)])
    for first in range(0, len(races), together):
        ready = races[first : first + together]
        wait([entry for race in ready for entry in race.prepare(rules.contestants, pool, rules)])
        for race in ready:
            if time.monotonic() < race.rules.deadline_s:
                report.add(race.run())
            else:
                report.skip(str(race.case), "out of time")
        list(pool.map(Race.close, ready))


def main() -> None:
    began_s, (options, workloads) = time.monotonic(), parse()
    machine = Machine(options.device, options.threads, options.precision == "tf32")
    tune_for_peers(machine)
    rules = Rules(
        contestants=options.contestants or contestants.DEFAULT[machine.device],
        rounds=options.rounds or (1 if machine.is_cuda else 3),
        turn_s=options.seconds,
        patience_s=options.patience_seconds,
        deadline_s=began_s + (options.limit_seconds or (450 if machine.is_cuda else math.inf)),
    )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        # A GPU's rate does not mind the exports, and a CPU's does.
        measured = pool.submit(compute, "machine:measure", machine, limit_s=rules.patience_s)
        wait([] if machine.is_cuda else [measured])
        demands: dict[str, Future[Demand]] = {
            it: pool.submit(study, workloads[it], rules) for it in workloads
        }
        wait(demands.values())
        rate, setup = measured.result()
        report = Report(setup, rules.contestants, GOALS[machine.device], options.out)
        races = []
        # A workload that could not be made has no manifest, and is reported below.
        trained_steps = {
            name: [*grid.STEPS] if demands[name].exception() else it.trained_steps
            for name, it in workloads.items()
        }
        for name, particles, steps in grid.sizes(
            trained_steps, options.particles, options.steps, machine.is_cuda
        ):
            case = Case(workloads[name], particles, steps, machine)
            error = demands[name].exception()
            if why := error or grid.why_too_large(
                demands[name].result(), particles, steps, rate, options.most_seconds
            ):
                report.skip(str(case), str(why))
                continue
            demand = demands[name].result()
            flops, is_large = demand.flops(particles, steps), demand.flow.for_each_row > grid.LARGE_FLOPS
            result = Result(name, particles, steps, is_large, flops, flops / rate * 1e6)
            is_slow = result.arithmetic_us > SLOW_US and not options.rounds
            races.append(Race(case, result, replace(rules, rounds=1) if is_slow else rules))
        try:
            if races:
                run(races, CASES_READY_ON_A_GPU if machine.is_cuda else 1, pool, report)
        finally:
            report.finish()
            for race in races:
                race.close()
    print(f"The run took {time.monotonic() - began_s:.0f} s.", file=sys.stderr)
    sys.exit(any(race.result.errors for race in races))


if __name__ == "__main__":
    main()
