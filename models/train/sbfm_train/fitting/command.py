"""From logs to a scored bundle."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch

from ..runtime import TrainingError
from .config import BUNDLE, config_text
from .export import Export
from .linear import fit_linear
from .network import LEVELS, FittedFlow
from .norms import Norms
from .options import Options
from .scores import Scorer, choose_level, overall, shortfalls
from .series import Series
from .sizing import PERIOD_SHARE, choose_width, time_tick_us
from .task import Task, read_task
from .training import train

WRITTEN = (BUNDLE, "config.toml", "test.npz", "report.json")
LEVEL_TICKS = 20_000
"""Of the validation part, beyond the first warm-up, on which each level is tried."""


def fit(options: Options, device: torch.device) -> dict[str, Any]:
    """Writes the folder `options.out`, and returns the report."""
    _require_room(options)
    # PyTorch's threads gain little on networks this small, and spin against each other on a busy machine.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(prefix="sbfm-fit-") as folder:
        work = Path(folder)
        task = read_task(options)
        report = _fit(task, options, device, work)
        (work / "config.toml").write_text(config_text(task, options), encoding="utf-8")
        (work / "report.json").write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")
        # Only now, so that a run that fails leaves an earlier one whole.
        _publish(work, options.out)
    return report


def _publish(work: Path, out: Path) -> None:
    """Copies all files before it renames any, so that a full disk cuts none of an earlier result."""
    names = [Path(BUNDLE, file.name) for file in (work / BUNDLE).iterdir()] + list(map(Path, WRITTEN[1:]))
    (out / BUNDLE).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as staged:
        for name in names:
            shutil.copyfile(work / name, Path(staged, name.name))
        for name in names:
            Path(staged, name.name).replace(out / name)


def _require_room(options: Options) -> None:
    files = [data for data in options.data if isinstance(data, Path) and data.exists()]
    for path in (options.out / name for name in WRITTEN):
        if path.exists() and any(map(path.samefile, files)):
            raise TrainingError(f"{path} is also an input; choose another --out")
        if path.exists() and not options.overwrite:
            raise TrainingError(f"{path} exists; choose another --out, or pass --overwrite")
    nearest = next(
        path for path in (options.out.absolute(), *options.out.absolute().parents) if path.exists()
    )
    if not nearest.is_dir():
        raise TrainingError(f"{nearest} is a file, and --out names a folder")
    # A folder that cannot be written is better found before the training than after it.
    tempfile.TemporaryFile(dir=nearest).close()


def _fit(task: Task, options: Options, device: torch.device, work: Path) -> dict[str, Any]:
    torch.manual_seed(options.seed)
    norms = Norms.of(task.train, options.log)
    data, held = (Series(part, norms, task, device) for part in (task.train, task.validation))
    linear = fit_linear(data, held)

    def time_us(network: FittedFlow) -> tuple[Export, float]:
        export = Export(network, data, task, norms, work / BUNDLE)
        return export, time_tick_us(export.folder, options.particles)

    width = options.width or choose_width(
        len(data), task.period_us, lambda width: time_us(FittedFlow(linear, data, width))[1]
    )
    # Again, so that --width gives the same network as the search that found it.
    torch.manual_seed(options.seed)
    network = FittedFlow(linear, data, width)
    train(network, data, held, options.effort, work)
    export, tick_us = time_us(network)

    score = Scorer(export.folder, task.warm_up, options.particles, options.seed)
    tried = _try_levels(
        export, score, task.validation.between(0, task.warm_up + LEVEL_TICKS).save(work / "held.npz")
    )
    export.use_level(renoise := choose_level(tried))
    tested = score(task.test.save(work / "test.npz"), "--train", task.train.save(work / "train.npz"))
    slow = f"a tick takes {tick_us:.0f} µs of {task.period_us} µs here; run `sbfm check` on the board"
    copied = "the test part repeats earlier rows, so its scores are too good; is a log given twice?"
    warnings = shortfalls(tested) + [slow] * (tick_us > PERIOD_SHARE * task.period_us)
    return {
        "out": str(options.out),
        "ticks": {"training": len(task.train), "validation": len(task.validation), "test": len(task.test)},
        "gaps": task.described["gaps"],
        "ignored": task.described["ignored"],
        "observed": task.train.names,
        **export.unchanged,
        "history": task.history,
        "horizon": task.horizon,
        "warm_up": task.warm_up,
        "width": width,
        "particles": options.particles,
        "seed": options.seed,
        "period_us": task.period_us,
        "tick_us": tick_us,
        "levels": [{"renoise": level, **scores} for level, scores in tried.items()],
        "renoise": renoise,
        "channels": tested["channels"],
        "warnings": warnings + [copied] * task.test.repeats(task.train, task.validation),
    }


def _try_levels(export: Export, score: Scorer, held: Path) -> dict[float, dict[str, float]]:
    tried = {}
    for level in LEVELS:
        export.use_level(level)
        report = score(held)
        tried[level] = {name: overall(report, name) for name in ("energy", "jump")}
    return tried
