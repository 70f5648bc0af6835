"""What is timed: a bundle, a size, and the machine's settings."""

import functools
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

ROOT = Path(__file__).resolve().parents[2]
GENERATED = ("mlp", "transformer", "unet1d", "unet3d")
PEERS_TABLES = {"format", "observation", "particle", "prior", "update", "encoder", "decoder", "posterior"}

Table = dict[str, Any]
Shape = tuple[int | None, ...]
"""`None` stands for the particles."""


@dataclass(frozen=True)
class Workload:
    name: str
    folder: Path
    config: Path | None = None
    """A generated bundle has none."""

    @functools.cached_property
    def manifest(self) -> Table:
        return _table(self.folder / "model.toml")

    @functools.cached_property
    def settings(self) -> Table:
        return _table(self.config) if self.config else {}

    @property
    def flow(self) -> str:
        """The part that moves the particles on each tick."""
        return "update" if "update" in self.manifest else "prior"

    @property
    def trained_steps(self) -> list[int]:
        """The manifest's own first. With any others the runtime would refuse to run."""
        return [
            self.manifest[self.flow]["steps"],
            *self.manifest.get("trained", {}).get(f"{self.flow}_steps", ()),
        ]

    @property
    def parts(self) -> list[str]:
        return [part for part in ("encoder", self.flow, "decoder") if part in self.manifest]

    @property
    def is_policy(self) -> bool:
        return bool(self.manifest["particle"].get("actions"))

    @property
    def probes(self) -> int:
        """Directions in which Posterior Flow Matching probes its variance. Any other method has none."""
        return int(self.manifest["posterior"].get("probes", 4)) if "posterior" in self.manifest else 0

    @property
    def latent_values(self) -> int:
        return values_in_row(self.inputs(self.flow)["x"])

    @property
    def physical_values(self) -> int:
        particle = self.manifest["particle"]
        return int(particle["horizon"]) * values_in_step(particle)

    def model(self, part: str) -> onnx.ModelProto:
        return _model(self.folder / self.manifest[part]["file"])

    def inputs(self, part: str) -> dict[str, Shape]:
        return {tensor.name: _shape(tensor) for tensor in self.model(part).graph.input}

    def outputs(self, part: str) -> dict[str, Shape]:
        return {tensor.name: _shape(tensor) for tensor in self.model(part).graph.output}

    def beyond_peers(self) -> str | None:
        """The peers are written for the manifest's default conventions."""
        unknown = set(self.manifest) - PEERS_TABLES - {"sha256", "objective", "trained"}
        unknown |= set(self.manifest["particle"]) & {"first_step"}
        unknown |= set(self.manifest.get("posterior", ())) & {"sampler"}
        return f"the peers have no `{'`, `'.join(sorted(unknown))}`" if unknown else None


@dataclass(frozen=True)
class Machine:
    device: str = "cpu"
    threads: int = 1
    tf32: bool = False

    @property
    def is_cuda(self) -> bool:
        return self.device == "cuda"


@dataclass(frozen=True)
class Case:
    workload: Workload
    particles: int
    steps: int
    machine: Machine

    def __str__(self) -> str:
        return f"{self.workload.name} {self.particles}×{self.steps}"


def discover(cache: Path) -> dict[str, Workload]:
    """Each shipped bundle under the first config that uses it, then the generated ones."""
    shipped: dict[str, Workload] = {}
    for config in sorted((ROOT / "configs").glob("*.toml"), key=lambda path: path.stem):
        bundle = _table(config)["bundle"]
        shipped.setdefault(bundle, Workload(bundle, ROOT / "models" / bundle, config))
    return shipped | {name: Workload(name, cache / name) for name in GENERATED}


def with_rows(shape: Shape, rows: int) -> tuple[int, ...]:
    return tuple(rows if size is None else size for size in shape)


def values_in_row(shape: Shape) -> int:
    return math.prod(with_rows(shape, 1))


def values_in_step(channels: Table) -> int:
    return len(channels["channels"]) * int(math.prod(channels.get("shape", ())))


def _table(path: Path) -> Table:
    return tomllib.loads(path.read_text(encoding="utf-8"))


@functools.cache
def _model(path: Path) -> onnx.ModelProto:
    return onnx.load(path)


def _shape(tensor: onnx.ValueInfoProto) -> Shape:
    return tuple(axis.dim_value or None for axis in tensor.type.tensor_type.shape.dim)
