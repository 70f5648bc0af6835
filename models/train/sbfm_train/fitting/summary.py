"""The report as text."""

import shlex
from pathlib import Path
from typing import Any

from .config import BUNDLE
from .scores import BASELINES

METHODS = ("model", *BASELINES)
SCORES = ("energy", "rmse", "coverage_90")


def summary(report: dict[str, Any]) -> str:
    gaps, ticks, out = report["gaps"], report["ticks"], Path(report["out"])
    bundle, config, test = (shlex.quote(str(out / name)) for name in (BUNDLE, "config.toml", "test.npz"))
    settings = f"--warm-up {report['warm_up']} --particles {report['particles']} --seed {report['seed']}"
    limits = report["max_unchanged_ticks"]
    lines = {
        "ticks": ", ".join(f"{count} {part}" for part, count in ticks.items()),
        "gaps": f"{gaps['count']}, of {gaps['ticks']} tick(s) in all" if gaps["count"] else "none",
        "ignored": ", ".join(report["ignored"]) or "none",
        "observed": f"{', '.join(report['observed'])}; {report['history']} ticks back",
        "forecast": f"{', '.join(report['channels'])}; {report['horizon']} ticks ahead",
        "frozen after": ", ".join(f"{name}: {limits.get(name, 'never')}" for name in report["observed"])
        + " (ticks with no change)",
        "network": f"{report['width']} wide; {report['tick_us']:.0f} µs a tick, of {report['period_us']} µs",
        "design": _choices(report),
        "re-noise": report["renoise"],
        "warm-up": f"{report['warm_up']} ticks of each episode are not scored here; a live run scores all",
        "wrote": out,
        "score again": f"sbfm forecast {bundle} {test} {settings}",
        "try": f"sbfm demo {config} --play {test}",
    }
    table = _table(report["channels"])
    return "\n".join([*(f"{label:12} {text}" for label, text in lines.items()), "", *table])


def _choices(report: dict[str, Any]) -> str:
    linear = report["linear_channels"]
    found = ["ignores the level" if report["ignores_level"] else "uses the level"]
    found += ["each channel alone, with shared weights"] * report["shares_weights"]
    return "; ".join(found + [f"the linear forecast of {', '.join(linear)}"] * bool(linear))


def _table(channels: dict[str, Any]) -> list[str]:
    rows = [["test scores", "", *METHODS]]
    for name, methods in channels.items():
        for score in SCORES:
            numbers = [f"{methods[it][score]:.4g}" if score in methods[it] else "none" for it in METHODS]
            rows.append([name if score == SCORES[0] else "", score, *numbers])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
