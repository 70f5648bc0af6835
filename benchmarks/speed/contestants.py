"""Who takes part, and how each is started and timed."""

import json
import os
import subprocess
from typing import Protocol

from .tick import Floats
from .timing import ContestantError, Timing
from .worker import Worker
from .workload import Case

ENGINES = ("tract", "ort-cpu", "cuda")
PEERS = {
    "ort-numpy": "numpy_peer:OrtNumPy",
    "ort-fused": "fused_peers:OrtFused",
    "ort-graph": "fused_peers:OrtGraph",
    "torch-eager": "torch_peers:TorchEager",
    "torch-compile": "torch_peers:TorchCompiled",
    "plain-tract": "tract_peer:PlainTract",
}
DEFAULT = {
    "cpu": ["tract", "ort-cpu", "ort-numpy", "ort-fused", "torch-eager", "plain-tract"],
    "cuda": ["cuda", "ort-numpy", "ort-fused", "ort-graph", "torch-eager", "torch-compile"],
}
# Long enough for any tick, since `check` goes on to look for a smaller loop if the period is not held.
PERIOD_US = 100_000_000
# As the user gave it: the peers' tuning is not for sbfm.
ENVIRONMENT = dict(os.environ)


class Contestant(Protocol):
    answer: Floats | None
    """To the trial, which sbfm cannot be given."""

    def turn(self, seconds: float, limit_s: float) -> Timing: ...
    def close(self) -> None: ...


def enter(name: str, case: Case, limit_s: float) -> Contestant:
    return _Sbfm(name, case) if name in ENGINES else _Peer(name, case, limit_s)


class _Peer:
    def __init__(self, name: str, case: Case, limit_s: float) -> None:
        self.worker = Worker(PEERS[name], case, limit_s=limit_s)
        self.answer: Floats | None = self.worker.call("answer", limit_s=limit_s)

    def turn(self, seconds: float, limit_s: float) -> Timing:
        timing: Timing = self.worker.call("turn", seconds, limit_s=limit_s)
        return timing

    def close(self) -> None:
        self.worker.close()


class _Sbfm:
    answer: Floats | None = None

    def __init__(self, engine: str, case: Case) -> None:
        workload, machine = case.workload, case.machine
        self.command = ["sbfm", "check", str(workload.config or workload.folder), "--back-to-back", "--json"]
        self.command += [f"--engine={engine}", f"--particles={case.particles}", f"--period-us={PERIOD_US}"]
        self.command += [f"--set=steps={case.steps}", "--set=planning.worker_ticks=0"]
        self.command += [f"--threads={machine.threads}"]
        self.command += ["--precision=tf32"] if machine.tf32 else []

    def turn(self, seconds: float, limit_s: float) -> Timing:
        command = [*self.command, f"--duration-ms={round(seconds * 1e3)}"]
        try:
            run = subprocess.run(command, capture_output=True, text=True, timeout=limit_s, env=ENVIRONMENT)
        except subprocess.TimeoutExpired:
            raise ContestantError(f"no reply in {limit_s:.0f} s") from None
        if '"tick_us"' not in run.stdout:
            raise ContestantError(f"status {run.returncode}: {run.stderr.strip() or run.stdout.strip()}")
        report = json.loads(run.stdout)
        # A tick that only draws new particles does other work than the peers'.
        for problem in report["problems"]:
            if "no valid particles" in problem:
                raise ContestantError(problem)
        return Timing(report["tick_us"]["p50"], report["react_us"]["p50"], report["ticks"])

    def close(self) -> None:
        pass
