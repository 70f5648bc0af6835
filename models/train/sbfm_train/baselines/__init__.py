"""The methods that SBFM is compared with, and SBFM itself, each trained for the same CPU time."""

from pathlib import Path

from ..runtime import TrainingError
from . import burgers, spill
from .budget import Budget

WORK = Path("runs", "baselines")
"""`sbfm eval MODEL --method NAME` looks for the bundle MODEL/NAME in here."""
TASKS = {"spill": spill, "burgers": burgers}
CARRY_AT_A_LEVEL = ("sbfm", "sbfm-diffusion", "algorithm1", "true-pairs", "future-controls")


def bundle_name(objective: str, level: float | None) -> str:
    return objective if level is None else f"{objective}-{level:g}"


def claim(budget: Budget) -> None:
    budget.run.claim((TASKS[budget.run.model].RECIPE.scaled(budget.run.effort), budget.seconds))


def make(budget: Budget, objective: str, level: float | None) -> None:
    """Writes the objective's bundle. `level` takes the place of the recipe's re-noise level."""
    if not 0 < budget.seconds < float("inf"):
        raise TrainingError("--seconds must be above 0")
    if level is not None and (objective not in CARRY_AT_A_LEVEL or not 0.01 <= level <= 1):
        raise TrainingError(
            f"--renoise must be from 0.01 to 1, and is only for {', '.join(CARRY_AT_A_LEVEL)}"
        )
    claim(budget)
    TASKS[budget.run.model].make(budget, objective, level)
