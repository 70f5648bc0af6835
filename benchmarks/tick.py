"""One tick of a bundle in sbfm, and the same work in ONNX Runtime + NumPy, side by side on one core."""

import argparse
import json
import os
import statistics
import subprocess
import time
import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

Floats = NDArray[np.float32]
QUANTILES = np.array([0.05, 0.5, 0.95])
SPILL = Path(__file__).resolve().parent.parent / "models" / "spill"


class NumpyLoop:
    """Algorithm 2 around `update.onnx`, as an expert would write it: bound buffers, in place, one sort."""

    def __init__(self, bundle: Path, particles: int) -> None:
        manifest = tomllib.loads((bundle / "model.toml").read_text(encoding="utf-8"))
        self.observed, self.forecast, update = (
            manifest[key] for key in ("observation", "particle", "update")
        )
        self.renoise, self.steps = np.float32(update["renoise"]), update["steps"]
        self.random = np.random.Generator(np.random.SFC64(0))
        shape = (particles, self.forecast["horizon"], 1)
        self.x, self.noise, self.velocity, self.physical = (np.zeros(shape, np.float32) for _ in range(4))
        self.context = np.zeros((1, self.observed["history"], 1), np.float32)
        self.tau, self.tick = np.zeros(1, np.float32), np.zeros(1, np.float32)

        ranks = np.clip(QUANTILES * (particles + 1) - 1, 0, particles - 1)
        self.below, self.above = np.floor(ranks).astype(int), np.ceil(ranks).astype(int)
        self.weight = (ranks % 1).astype(np.float32)[:, None, None]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(bundle / update["file"], options)
        self.binding = self.session.io_binding()
        for name, array in {"x": self.x, "tau": self.tau, "context": self.context, "tick": self.tick}.items():
            self.binding.bind_input(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        self.binding.bind_output("velocity", "cpu", 0, np.float32, shape, self.velocity.ctypes.data)

    def run_ahead(self) -> None:
        self.random.standard_normal(dtype=np.float32, out=self.noise)
        self.noise *= self.renoise
        self.x *= 1 - self.renoise
        self.noise[:, :-1] += self.x[:, 1:]
        self.noise[:, -1] += self.x[:, -1]
        self.x[:] = self.noise
        self.context[0, :-1] = self.context[0, 1:]
        self.tick += 1

    def react(self, sample: float) -> tuple[Floats, Floats]:
        """The mean and the quantiles, in physical units."""
        self.context[0, -1] = (np.log(sample) - self.observed["mean"][0]) / self.observed["scale"][0]
        for step in range(self.steps):
            self.tau[0] = self.renoise * (1 - step / self.steps)
            self.session.run_with_iobinding(self.binding)
            self.velocity *= self.renoise / self.steps
            self.x -= self.velocity
        np.multiply(self.x, self.forecast["scale"][0], out=self.physical)
        self.physical += self.forecast["mean"][0]
        np.exp(self.physical, out=self.physical)
        self.physical.sort(axis=0)
        below = self.physical[self.below]
        return self.physical.mean(axis=0), below + (self.physical[self.above] - below) * self.weight


def time_numpy(loop: NumpyLoop, seconds: float) -> tuple[float, float]:
    """The median tick and reaction, in µs."""
    ticks_ns, reacts_ns = [], []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        start_ns = time.perf_counter_ns()
        loop.run_ahead()
        observed_ns = time.perf_counter_ns()
        loop.react(1.0)
        end_ns = time.perf_counter_ns()
        ticks_ns.append(end_ns - start_ns)
        reacts_ns.append(end_ns - observed_ns)
    return statistics.median(ticks_ns) / 1e3, statistics.median(reacts_ns) / 1e3


def time_sbfm(bundle: Path, engine: str, particles: int, seconds: float) -> tuple[float, float]:
    settings = {
        "engine": engine,
        "particles": particles,
        "period-us": 10**6,
        "duration-ms": int(seconds * 1e3),
    }
    options = [f"--{key}={value}" for key, value in settings.items()]
    output = subprocess.check_output(
        ["sbfm", "check", "--back-to-back", "--json", *options, bundle.resolve()]
    )
    report = json.loads(output)
    return report["tick_us"]["p50"], report["react_us"]["p50"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Path, default=SPILL, help="one that sbfm-train exported")
    parser.add_argument("--particles", type=int, nargs="+", default=[1, 20, 256, 4096])
    parser.add_argument("--engines", nargs="+", default=["tract", "ort-cpu"])
    parser.add_argument("--rounds", type=int, default=5, help="turns each, so that drift hits all alike")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each turn")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    print("| Particles | Loop | `tick_us` | `react_us` | Tick speed-up |\n|---|---|---|---|---|")
    peer = f"ONNX Runtime {onnxruntime.__version__} + NumPy"
    for particles in options.particles:
        loop = NumpyLoop(options.bundle, particles)
        turns: dict[str, list[tuple[float, float]]] = {name: [] for name in [peer, *options.engines]}
        for _ in range(options.rounds):
            turns[peer].append(time_numpy(loop, options.seconds))
            for engine in options.engines:
                turns[engine].append(time_sbfm(options.bundle, engine, particles, options.seconds))
        medians = {name: np.median(times, axis=0) for name, times in turns.items()}
        for name, (tick_us, react_us) in medians.items():
            speed_up = medians[peer][0] / tick_us
            print(f"| {particles} | {name} | {tick_us:.1f} | {react_us:.1f} | {speed_up:.1f}× |")


if __name__ == "__main__":
    main()
