"""One run of training: what the user asked for, and the work folder that it can be resumed from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from .fitting.options import SEED_LIMIT
from .layers import AnyModule
from .optimise import save_whole
from .runtime import TrainingError, sbfm

FIRST_SIMULATOR_SEED = 2**40
"""Keeps training episodes apart from those of the small seeds that people evaluate with."""
FILES_A_STREAM = 2**16
SCORED_EPISODES = 200
CHECKPOINT_FORMAT = 2
"""Rises when checkpoints change their layout, so that older ones are refused and not misread."""


@dataclass(frozen=True)
class Run:
    model: str
    seed: int
    effort: float
    work: Path
    out: Path
    device: torch.device
    demos: Path | None = None
    data: Path | None = None

    def claim(self, settings: object) -> None:
        """Refuses to mix checkpoints of different settings."""
        self.work.mkdir(parents=True, exist_ok=True)
        stamp = self.work / "settings.txt"
        text = f"format {CHECKPOINT_FORMAT}\nseed {self.seed}\n{settings}\n"
        if stamp.exists() and stamp.read_text(encoding="utf-8") != text:
            raise TrainingError(
                f"{self.work} holds a run with other settings; delete it, or pass another --work"
            )
        stamp.write_text(text, encoding="utf-8")

    def seed_torch(self) -> None:
        torch.manual_seed(self.seed)

    def seeded(self, build: Callable[[], AnyModule]) -> AnyModule:
        """Builds a network on the run's device, with starting weights that depend on the seed alone."""
        self.seed_torch()
        return build().to(self.device)

    def cached(self, name: str, make: Callable[[], list[Tensor]]) -> list[Tensor]:
        if not (file := self.work / name).exists():
            save_whole(make(), file)
        tensors: list[Tensor] = torch.load(file, map_location=self.device)
        return tensors

    def simulate(self, name: str, config: str, *arguments: object, stream: tuple[int, int] = (0, 0)) -> Path:
        """Episodes from `sbfm simulate`, made once. Each `stream` and file of it has episodes of its own."""
        file = self.work / f"{name}.npz"
        if not file.exists():
            seed = FIRST_SIMULATOR_SEED + (stream[0] * FILES_A_STREAM + stream[1]) * SEED_LIMIT + self.seed
            sbfm("simulate", config, *arguments, "--seed", seed, "--out", file)
        return file

    def print_scores(self, *options: object, episodes: int = SCORED_EPISODES) -> None:
        """Has `sbfm eval` score the bundle that this run wrote."""
        scores = sbfm("eval", self.model, "--bundle", self.out, "--episodes", episodes, *options)["scores"]
        print(f"wrote {self.out}; on {episodes} unseen episodes:")
        for name in (name for name in scores if not name.endswith("_stderr")):
            print(f"  {name:15} {scores[name]:.4f} ± {scores[f'{name}_stderr']:.4f}")


def file_sizes(episodes: int, most: int) -> list[int]:
    """The episodes in each of the files that hold `episodes` in all, and at most `most` each."""
    return [min(most, episodes - done) for done in range(0, episodes, most)]
