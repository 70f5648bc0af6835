"""What the user asked for."""

from dataclasses import dataclass
from pathlib import Path

import torch

from .runtime import TrainingError, sbfm

SEED_LIMIT = 2**32
"""Training episodes come from seeds past this, apart from the small ones that people evaluate with."""
FIRST_SIMULATOR_SEED = 2**40


@dataclass(frozen=True)
class Run:
    model: str
    seed: int
    effort: float
    work: Path
    out: Path
    device: torch.device
    demos: Path | None = None

    def claim(self, settings: object) -> None:
        """Refuses to mix checkpoints of different settings."""
        self.work.mkdir(parents=True, exist_ok=True)
        stamp, text = self.work / "settings.txt", f"seed {self.seed}\n{settings}\n"
        if stamp.exists() and stamp.read_text(encoding="utf-8") != text:
            raise TrainingError(
                f"{self.work} holds a run with other settings; delete it, or pass another --work"
            )
        stamp.write_text(text, encoding="utf-8")

    def simulate(self, name: str, config: str, *arguments: object, stream: int = 0) -> Path:
        """Episodes from `sbfm simulate`, made once. Each `stream` has episodes of its own."""
        file = self.work / f"{name}.npz"
        if not file.exists():
            seed = FIRST_SIMULATOR_SEED + stream * SEED_LIMIT + self.seed
            sbfm("simulate", config, *arguments, "--seed", seed, "--out", file)
        return file
