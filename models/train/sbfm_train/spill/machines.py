"""The family of machines that the spill's models are trained on, as settings of the simulated plant.

The mains are within half a hertz of 50 or 60 Hz. Every other frequency is kept out of training, as is a
disturbance below 0.6 or above 1.25 times the default, so that scores on those are of an unseen machine.
"""

import json
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..run import Run

SOURCES = (
    (0, 8.0, 0.55),
    (0, 1.2, 0.5),
    (1, 300.0, 0.6),
    (2, 200.0, 0.4),
    (3, 150.0, 0.3),
    (5, 100.0, 0.1),
    (6, 100.0, 0.15),
    (12, 50.0, 0.08),
)
"""The default plant's harmonic, coherence in ms and rms of each source."""
SHARE_AT_60_HZ = 0.72
SHARE_WITHOUT_LAG = 0.15
NO_LAG_HZ = 1e6
LEVEL_ERROR = 0.4
"""The error of the running level's logarithm after a few samples. It soon falls to next to nothing."""


@dataclass(frozen=True)
class Machine:
    mains_hz: float
    sources: list[dict[str, float]]
    disturbance_scale: float
    monitor_noise: float
    pipe_cutoff_hz: float
    corrector_gain: float
    kp: float
    ki: float
    kd: float

    @staticmethod
    def draw(random: np.random.Generator) -> "Machine":
        def around(usual: float, least: float, most: float) -> float:
            return float(np.exp(random.triangular(*np.log([least, usual, most]))))

        def source(harmonic: int, coherence_ms: float, rms: float) -> dict[str, float]:
            varied_ms, varied_rms = coherence_ms * around(1, 0.6, 1.6), rms * around(1, 0.55, 1.5)
            return {"harmonic": harmonic, "coherence_ms": varied_ms, "rms": varied_rms}

        return Machine(
            mains_hz=(60 if random.random() < SHARE_AT_60_HZ else 50) + random.uniform(-0.5, 0.5),
            sources=[source(*usual) for usual in SOURCES],
            disturbance_scale=around(1.1, 0.6, 1.25),
            monitor_noise=around(0.03, 0.01, 0.2),
            pipe_cutoff_hz=NO_LAG_HZ if random.random() < SHARE_WITHOUT_LAG else around(1000, 600, 3000),
            corrector_gain=around(1, 0.6, 1.7),
            kp=around(0.7, 0.3, 1.1),
            ki=around(0.001, 0.0002, 0.01),
            kd=around(0.9, 0.3, 1.4),
        )

    def options(self) -> list[str]:
        # TOML writes numbers and lists as JSON does, and a table with other marks.
        return [
            f"--set=plant.{key}={json.dumps(it, separators=(',', '='))}" for key, it in vars(self).items()
        ]


def family(run: Run, count: int) -> list[Machine]:
    random = np.random.default_rng(run.seed)
    return [Machine.draw(random) for _ in range(count)]


def log_intensities(run: Run, machines: list[Machine], episodes: int, ticks: int, *options: str) -> Tensor:
    """[machines, episodes, ticks], each machine's less their mean, as the runtime's level makes them."""

    def spills(index: int, machine: Machine) -> Tensor:
        size = ("--episodes", episodes, "--ticks", ticks)
        file = run.simulate(
            f"machine-{index}", "spill", *size, *machine.options(), *options, stream=(0, index)
        )
        with np.load(file) as arrays:
            logs = torch.from_numpy(arrays["observation"]).squeeze(2).log()
        file.unlink()
        return logs - logs.mean()

    return run.cached("machines.pt", lambda: [torch.stack([spills(*it) for it in enumerate(machines)])])[0]


def level_errors(like: Tensor) -> Tensor:
    """What the level is off by in each of some episodes: mostly next to nothing, but not in a run's first."""
    return LEVEL_ERROR * torch.randn_like(like) * torch.rand_like(like) ** 4
