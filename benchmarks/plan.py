"""One PushT plan in sbfm, and the same work in ONNX Runtime + NumPy, side by side on one core."""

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
MODELS = Path(__file__).resolve().parent.parent / "models"
REPLAN_TICKS = 4


class NumpyPlanner:
    """Encoder, one update and decoder, each bound once to buffers that they share."""

    def __init__(self, bundle: Path, particles: int) -> None:
        manifest = tomllib.loads((bundle / "model.toml").read_text(encoding="utf-8"))
        observed, planned = manifest["observation"], manifest["particle"]
        self.mean, self.scale = (np.array(observed[key], np.float32) for key in ("mean", "scale"))
        self.plan_mean, self.plan_scale = planned["mean"][0], planned["scale"][0]
        self.renoise = np.float32(manifest["update"]["renoise"])
        self.random = np.random.Generator(np.random.SFC64(0))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.arrays: dict[str, Floats] = {}
        self.bound = []
        for part in ("encoder", "update", "decoder"):
            session = onnxruntime.InferenceSession(bundle / manifest[part]["file"], options)
            binding = session.io_binding()
            for tensors, bind in [
                (session.get_inputs(), binding.bind_input),
                (session.get_outputs(), binding.bind_output),
            ]:
                for tensor in tensors:
                    shape = [size if isinstance(size, int) else particles for size in tensor.shape]
                    array = self.arrays.setdefault(tensor.name, np.zeros(shape, np.float32))
                    bind(tensor.name, "cpu", 0, np.float32, shape, array.ctypes.data)
            self.bound.append((session, binding))
        self.arrays["tau"][0] = self.renoise
        self.noise = np.zeros_like(self.arrays["x"])

    def plan(self, sample: Floats, picture: NDArray[np.uint8]) -> Floats:
        """The particles in pixels. Choosing among them is left out."""
        x, context, velocity, decoded = (
            self.arrays[name] for name in ("x", "context", "velocity", "decoded")
        )
        self.random.standard_normal(dtype=np.float32, out=self.noise)
        self.noise *= self.renoise
        x *= 1 - self.renoise
        self.noise[:, :-REPLAN_TICKS] += x[:, REPLAN_TICKS:]
        self.noise[:, -REPLAN_TICKS:] += x[:, -1:]
        x[:] = self.noise
        context[0, 0], context[0, 1] = context[0, 1], (sample - self.mean) / self.scale
        if (pixels := self.arrays.get("pixels")) is not None:
            pixels[0, 0] = pixels[0, 1]
            pixels[0, 1] = picture
        for session, binding in self.bound[:2]:
            session.run_with_iobinding(binding)
        velocity *= self.renoise
        x -= velocity
        self.bound[2][0].run_with_iobinding(self.bound[2][1])
        decoded *= self.plan_scale
        decoded += self.plan_mean
        return decoded


def time_numpy(planner: NumpyPlanner, seconds: float) -> float:
    sample, picture = planner.mean.copy(), np.full((96, 96, 3), 128, np.uint8)
    times_ns, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        start_ns = time.perf_counter_ns()
        planner.plan(sample, picture)
        times_ns.append(time.perf_counter_ns() - start_ns)
    return statistics.median(times_ns) / 1e3


def time_sbfm(config: str, particles: int, seconds: float) -> float:
    options = ["--engine=tract", f"--particles={particles}", f"--duration-ms={int(seconds * 1e3)}"]
    report = json.loads(
        subprocess.check_output(["sbfm", "check", config, "--back-to-back", "--json", *options])
    )
    return float(report["tick_us"]["p50"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--particles", type=int, nargs="+", default=[1, 20, 256])
    parser.add_argument("--rounds", type=int, default=3, help="turns each, so that drift hits all alike")
    parser.add_argument("--seconds", type=float, default=0.5, help="of each turn")
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    print(f"| Config | Particles | ONNX Runtime {onnxruntime.__version__} + NumPy | `tract` | Speed-up |")
    print("|---|---|---|---|---|")
    for config in ("pusht", "pusht-image"):
        for particles in options.particles:
            planner = NumpyPlanner(MODELS / config, particles)
            turns = [
                (time_numpy(planner, options.seconds), time_sbfm(config, particles, options.seconds))
                for _ in range(options.rounds)
            ]
            peer_us, our_us = np.median(turns, axis=0)
            print(f"| `{config}` | {particles} | {peer_us:,.0f} | {our_us:,.0f} | {peer_us / our_us:.1f}× |")


if __name__ == "__main__":
    main()
