"""What the peers in Python have in common: the order of a tick, the trial, and the stopwatch."""

import gc
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from .tick import Array, Floats, Named, Tick, draw_shapes
from .timing import Timing
from .window import Window
from .workload import Case

QUANTILES = (0.05, 0.5, 0.95)
# A model that is fed one sample for ever may diverge, and a peer has no health check.
TICKS_BETWEEN_RESTARTS = 5


@dataclass
class Trial:
    """One tick's state and noise. Every peer is given the same, and must give the same answer."""

    particles: Floats
    draws: dict[str, Floats]
    window: Floats
    sample: list[Floats]

    @staticmethod
    def invent(case: Case) -> "Trial":
        random, window = np.random.default_rng(0), Window(case.workload, host_zeros)
        draws = {name: random.standard_normal(shape, np.float32) for name, shape in draw_shapes(case).items()}
        if "signs" in draws:
            draws["signs"] = np.sign(draws["signs"])
        typical = [values.copy() for values in window.sample]
        for _ in range(case.workload.manifest["observation"]["history"] + 1):
            window.advance()
            for values, around in zip(window.sample, typical, strict=True):
                values[:] = (around + 0.1) * random.uniform(0.5, 1.5, len(values))
            window.observe()
        particles = random.standard_normal(draws["source"].shape, np.float32)
        return Trial(particles, draws, window.memory, typical)

    def arrive_in(self, window: Window) -> None:
        window.memory[:] = self.window
        window.advance()
        for values, given in zip(window.sample, self.sample, strict=True):
            values[:] = given


class Peer(ABC):
    """`draws["source"]` becomes the re-noised particles, in place."""

    tick: Tick
    window: Window
    particles: Array
    draws: Named

    def __init__(self, case: Case) -> None:
        self.case = case

    @abstractmethod
    def draw(self) -> None: ...

    @abstractmethod
    def react(self) -> Floats:
        """From `window.sample` to the mean and quantiles, or to a policy's first particle, on the host."""

    def ahead(self) -> None:
        self.window.advance()
        self.move()

    def move(self, given: dict[str, Floats] | None = None) -> None:
        shifted = self.tick.shift(self.particles) if self.tick.carries else None
        if given is None:
            self.draw()
        else:
            for name, values in given.items():
                self.draws[name][:] = self.tick.library.constant(values)
        if shifted is not None:
            self.tick.renoise(self.draws["source"], shifted)

    @torch.inference_mode()
    def answer(self, trial: Trial | None = None) -> Floats:
        self.trial = trial or Trial.invent(self.case)
        self.restart()
        self.move(self.trial.draws)
        return self.react().copy()

    def restart(self) -> None:
        self.particles[:] = self.tick.library.constant(self.trial.particles)
        self.trial.arrive_in(self.window)
        self.wait()

    def wait(self) -> None:  # noqa: B027
        """For work that is queued on a device."""

    @torch.inference_mode()
    def turn(self, seconds: float) -> Timing:
        """After `answer`, which warms it up."""
        ahead, react, now_ns = self.ahead, self.react, time.perf_counter_ns
        ticks_ns, reacts_ns, end_ns = [], [], 0
        gc.disable()
        until_ns = now_ns() + int(seconds * 1e9)
        while end_ns < until_ns:
            start_ns = now_ns()
            ahead()
            observed_ns = now_ns()
            react()
            end_ns = now_ns()
            ticks_ns.append(end_ns - start_ns)
            reacts_ns.append(end_ns - observed_ns)
            if len(ticks_ns) % TICKS_BETWEEN_RESTARTS == 0:
                self.restart()
        gc.enable()
        return Timing(float(np.median(ticks_ns)) / 1e3, float(np.median(reacts_ns)) / 1e3, len(ticks_ns))


def host_zeros(count: int) -> Floats:
    return np.zeros(count, np.float32)


def statistic_weights(case: Case) -> Floats | None:
    """[4, N]: times the sorted particles, it gives their mean and quantiles. `None` if no sort is needed."""
    count = case.particles
    if case.workload.is_policy or count == 1:
        return None
    ranks = np.clip(np.array(QUANTILES) * (count + 1) - 1, 0, count - 1)
    between = np.clip(1 - np.abs(np.arange(count) - ranks[:, None]), 0, None)
    return np.vstack([np.full(count, 1 / count), between]).astype(np.float32)


class HostSummary:
    """One sort and one product."""

    def __init__(self, case: Case) -> None:
        self.weights = statistic_weights(case)

    def __call__(self, result: Floats) -> Floats:
        if self.weights is None:
            return result[:1]
        columns = result.T.copy()
        columns.sort()
        return self.weights @ columns.T
