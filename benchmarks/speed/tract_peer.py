"""Stock tract on the hand-fused graph. The loop is `plain_tract.rs`."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

from .fused import ahead_graph, react_graph
from .peer import Trial, host_zeros, statistic_weights
from .tick import Floats
from .timing import Timing
from .window import Window
from .workload import Case


class PlainTract:
    def __init__(self, case: Case, trial: Trial | None = None) -> None:
        program = Path(shutil.which("sbfm") or "").resolve().parent / "examples" / "plain_tract"
        if not program.exists():
            raise FileNotFoundError("build it with `cargo build --release --example plain_tract`")
        trial, window = trial or Trial.invent(case), Window(case.workload, host_zeros)
        trial.arrive_in(window)
        window.observe()
        observed = {name: window.memory[None, place] for name, place in window.places.items()}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            onnx.save(react_graph(case), folder / "react.onnx")
            if case.workload.flow == "update":
                onnx.save(ahead_graph(case), folder / "ahead.onnx")
            arrays = {"particles": trial.particles} | trial.draws | observed
            np.savez(folder / "trial.npz", allow_pickle=False, **arrays)
            wanted = "first" if statistic_weights(case) is None else "quantiles"
            self.process = subprocess.Popen(
                [program, folder, wanted], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            self.first_answer = np.array(self._reply(), np.float32)

    def answer(self) -> Floats:
        return self.first_answer

    def turn(self, seconds: float) -> Timing:
        print(seconds, file=self.process.stdin, flush=True)
        tick_us, react_us, ticks = self._reply()
        return Timing(tick_us, react_us, int(ticks))

    def _reply(self) -> list[float]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line.startswith("["):
            raise RuntimeError(line or f"it ended with status {self.process.wait()}")
        reply: list[float] = json.loads(line)
        return reply
