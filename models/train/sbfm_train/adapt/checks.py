"""What is asked of a module before any time is spent on training it."""

from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
import torch

from ..bundle import Case
from ..runtime import TrainingError, sbfm
from .episodes import Episodes, Table
from .network import Network

PAIRS, PARTICLES = 3, 2
BATCH_TOLERANCE = 1e-2
"""Of the largest answer. A GPU's TF32 arithmetic differs this much between batch sizes."""


def cases(data: Episodes, solver_steps: list[dict[str, Any]], particles: int = PARTICLES) -> list[Case]:
    """Real observations, at times that the solver visits."""

    def case(index: int) -> Case:
        rows = torch.randint(len(data.age), (1,), device=data.age.device)
        x = torch.randn(particles, *data.truth(rows).shape[1:])
        tau = torch.tensor([float(solver_steps[index * len(solver_steps) // PAIRS]["time"])])
        seen = zip(["context", "tick", *data.image_names], data.seen(rows), strict=True)
        return {"x": x, "tau": tau, **{name: value.cpu() for name, value in seen}}

    return [case(index) for index in range(PAIRS)]


@torch.no_grad()
def require_batches(network: Network, cases: list[Case]) -> None:
    """The runtime gives all particles one observation. Training gives each row its own."""
    x, tau, *seen = (torch.cat([case[name] for case in cases]) for name in cases[0])
    advice = "`module` must take the ONNX file's inputs in their order, with an observation for each row of x"
    try:
        parts = enumerate(x.chunk(len(cases)))
        apart = torch.cat([network(rows, tau[:1], *(it[[index]] for it in seen)) for index, rows in parts])
        together = network(x, tau[:1], *(it.repeat_interleave(PARTICLES, dim=0) for it in seen))
    except (RuntimeError, TypeError) as error:
        raise TrainingError(f"{advice}; calling it gave: {error}") from error
    if not (together - apart).abs().max() <= BATCH_TOLERANCE * together.abs().max():
        raise TrainingError(f"{advice}; its answer for one row depends on the others")


@torch.no_grad()
def require_exported_from(
    network: Network, cases: list[Case], bundle: Path, manifest: Table, facts: Table, trial: Path
) -> None:
    """Has the runtime hold the prior of `bundle`, of which `facts` tell, to the module's answers."""
    for name in [facts["file"], *facts["side_files"]]:
        (trial / name).parent.mkdir(parents=True, exist_ok=True)
        (trial / name).symlink_to(bundle / name)
    pairs = [network.pair(*case.values()) for case in cases]
    arrays = {name: torch.stack([pair[name] for pair in pairs]).numpy() for name in pairs[0]}
    np.savez(trial / "pairs.npz", allow_pickle=False, **arrays)
    tables = {table: keys for table, keys in manifest.items() if table not in ("update", "sha256")}
    tables["prior"] = {**manifest["prior"], "checks": "pairs.npz"}
    (trial / "model.toml").write_text(tomli_w.dumps(tables), encoding="utf-8")
    try:
        sbfm("inspect", trial)
    except TrainingError as error:
        raise TrainingError(
            f"`module` does not give the answers of {bundle / facts['file']}; "
            "load the weights that it was exported with, or export it again"
        ) from error
