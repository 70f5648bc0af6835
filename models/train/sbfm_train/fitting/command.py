"""From logs to a scored bundle."""

import json
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..runtime import TrainingError
from .calibration import calibrate, choose_trusts
from .config import BUNDLE, ROUND_TRIP_US, config_text, latency_ticks
from .earlier import Earlier
from .export import Export
from .network import FittedFlow
from .norms import Norms
from .options import Options
from .scores import Scorer, choose_level, overall, shortfalls
from .search import Search
from .shaper import LEVELS
from .shaping import train_shaper
from .sizing import PERIOD_SHARE, time_tick_us
from .task import Task, read_task

WRITTEN = (BUNDLE, "config.toml", "test.npz", "report.json")
LEVEL_TICKS = 10_000
"""Each re-noise level is tried on so many ticks of the validation part, beyond its first warm-up."""


def fit(options: Options, device: torch.device) -> dict[str, Any]:
    """Writes the folder `options.out`, and returns the report."""
    _require_room(options)
    earlier = Earlier.read(options.start_from) if options.start_from else None
    options = earlier.complete(options) if earlier else options
    # PyTorch's threads gain little on networks this small, and spin against each other on a busy machine.
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory(prefix="sbfm-fit-") as folder:
        work = Path(folder)
        task = read_task(options)
        report = _fit(task, options, earlier, device, work)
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


def _fit(
    task: Task, options: Options, earlier: Earlier | None, device: torch.device, work: Path
) -> dict[str, Any]:
    torch.manual_seed(options.seed)
    norms = Norms.of(task.train, options.log)
    if earlier:
        norms = earlier.norms_for(task, norms)
    search = Search(task, norms, options, device)
    best = search.from_earlier(earlier) if earlier else search.from_scratch()
    task, trusts = task.with_history(best.design.history), choose_trusts(best)
    network = FittedFlow(best.encoder, best.covariance)
    if earlier:
        earlier.load_shaper(network.shaper)
    train_shaper(network, best.data, best.held, options.effort)
    calibrate(network, best)
    network.hold_within(task.limits, norms)
    export = Export(network, best.data, task, norms, work / BUNDLE)
    tick_us = time_tick_us(export.folder, options.particles)

    score = Scorer(export.folder, task.warm_up, options.particles, options.seed)
    # The blunt model's wide particles would grow as they are carried, and validation seldom shows any.
    levels = LEVELS if best.encoder.fallback is None else LEVELS[-1:]
    held = task.validation.between(0, task.warm_up + LEVEL_TICKS).save(work / "held.npz")
    tried = _try_levels(export, score, held, levels)
    export.use_level(renoise := choose_level(tried))
    tested = score(task.test.save(work / "test.npz"), "--train", task.train.save(work / "train.npz"))
    slow = f"a tick takes {tick_us:.0f} µs of {task.period_us} µs here; run `sbfm check` on the board"
    copied = "the test part repeats earlier rows, so its scores are too good; is a log given twice?"
    warnings = task.warnings + shortfalls(tested) + [slow] * (tick_us > PERIOD_SHARE * task.period_us)
    if not task.actions and (latency_us := latency_ticks(task) * task.period_us) < ROUND_TRIP_US:
        warnings.append(
            f"an answer has only {latency_us} µs to reach the bench; a longer horizon allows more"
        )
    return {
        "out": str(options.out),
        "ticks": {"training": len(task.train), "validation": len(task.validation), "test": len(task.test)},
        "gaps": task.described["gaps"],
        "ignored": task.described["ignored"],
        "observed": task.train.names,
        **export.unchanged,
        "horizon": task.horizon,
        "warm_up": task.warm_up,
        **asdict(best.design),
        "steps": best.steps,
        "linear_channels": [name for name, trust in zip(task.forecast, trusts, strict=True) if not trust],
        "has_fallback": best.encoder.fallback is not None,
        "trials": search.tried,
        "particles": options.particles,
        "seed": options.seed,
        "period_us": task.period_us,
        "tick_us": tick_us,
        "levels": [{"renoise": level, **scores} for level, scores in tried.items()],
        "renoise": renoise,
        "channels": tested["channels"],
        "warnings": warnings + [copied] * task.test.repeats(task.train, task.validation),
    }


def _try_levels(
    export: Export, score: Scorer, held: Path, levels: tuple[float, ...]
) -> dict[float, dict[str, float]]:
    tried = {}
    for level in levels:
        export.use_level(level)
        report = score(held, "--set=adaptation.on=false", is_quiet=True)
        tried[level] = {name: overall(report, name) for name in ("energy", "jump", "coverage_90")}
    return tried
