"""The last observations, normalised, in one block of host memory that a single copy can upload."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .tick import Floats
from .workload import Workload, values_in_step

ALIGNMENT_VALUES = 64
GREY = 128


class Window:
    def __init__(self, workload: Workload, zeros: Callable[[int], Floats]) -> None:
        table = workload.manifest["observation"]
        widths = {"context": values_in_step(table)}
        widths |= {image["name"]: math.prod(image["shape"]) for image in table.get("images", ())}
        self.places: dict[str, slice] = {}
        end = 0
        for name, length in ({it: table["history"] * widths[it] for it in widths} | {"tick": 1}).items():
            self.places[name] = slice(end, end + length)
            end += -(-length // ALIGNMENT_VALUES) * ALIGNMENT_VALUES
        self.memory = zeros(end)
        self.tick = self.memory[self.places["tick"]]
        self.sample: list[Floats] = []
        """Where an observation arrives: the channels, then each image. It starts as a typical one."""
        self._older: list[tuple[Floats, Floats]] = []
        self._operations: list[Callable[[], object]] = []
        for name, width in widths.items():
            rows, prefix = self.memory[self.places[name]], "" if name == "context" else "image_"
            self._older.append((rows[:-width], rows[width:]))
            mean, scale = (
                np.resize(np.asarray(table.get(prefix + key, default), np.float32), width)
                for key, default in (("mean", 0), ("scale", 1))
            )
            is_logarithm = not prefix and table.get("transform") == "log"
            self.sample.append(
                np.full_like(mean, GREY) if prefix else np.exp(mean) if is_logarithm else +mean
            )
            steps: list[tuple[np.ufunc, *tuple[Floats, ...]]] = [(np.log,)] if is_logarithm else []
            steps += [(np.subtract, mean)] if mean.any() else []
            steps += [(np.multiply, np.reciprocal(scale))] if (scale != 1).any() else []
            if not prefix and "clip" in table:
                bound = np.full_like(mean, table["clip"])
                steps += [(np.minimum, bound), (np.maximum, -bound)]
            source, newest = self.sample[-1], rows[-width:]
            for function, *operands in steps:
                self._operations.append(partial(function, source, *operands, out=newest))
                source = newest
            if not steps:
                self._operations.append(partial(np.copyto, newest, source))

    def advance(self) -> None:
        """Makes room for the next observation."""
        for older, newer in self._older:
            older[:] = newer
        self.tick += 1

    def observe(self) -> None:
        for operation in self._operations:
            operation()
