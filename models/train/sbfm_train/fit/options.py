"""The command's options."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path

MAX_PERIOD_US = 2**32 - 1
READING = {
    "time-column": "NAME",
    "time-unit": "UNIT",
    "time-format": "FORMAT",
    "episode-column": "NAME",
    "flag-column": "NAME",
    "sample-period": "PERIOD",
    "resample": "PERIOD",
    "max-gap": "TICKS",
}
"""Handed to `sbfm convert` as they are."""


@dataclass(frozen=True)
class Options:
    data: list[Path]
    out: Path
    overwrite: bool
    channels: list[str]
    inputs: list[str]
    known: list[str]
    actions: list[str]
    safe: list[float]
    horizon: int
    history: int | None
    log: bool
    period_us: int | None
    particles: int
    width: int | None
    seed: int
    effort: float
    json: bool
    reading: list[str]

    @staticmethod
    def of(parsed: argparse.Namespace) -> "Options":
        given = {name: getattr(parsed, name.replace("-", "_")) for name in READING}
        reading = [f"--{name}={value}" for name, value in given.items() if value is not None]
        own = {
            field.name: getattr(parsed, field.name) for field in fields(Options) if field.name != "reading"
        }
        return Options(**own, reading=reading)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, nargs="+", metavar="DATA", help="tables, .npy or .npz files, or recordings")
    add("--out", type=Path, default=Path("fitted"), help="the folder to write (default: fitted)")
    add("--overwrite", action="store_true", help="replace an earlier fit there")
    roles = {
        "--channels": "the columns to forecast (default: all that hold numbers and have no other role)",
        "--inputs": "columns that are observed, and not forecast",
        "--known": "columns that are known a horizon ahead, such as a schedule",
        "--actions": "columns that a controller set in answer to their row; the model learns to set them",
    }
    for name, text in roles.items():
        add(name, type=_names, action="extend", default=[], metavar="NAME,…", help=text)
    safe = "each action's safe value; write --safe=-1,0 if a list starts with a minus"
    add("--safe", type=_numbers, action="extend", default=[], metavar="VALUE,…", help=safe)
    add("--horizon", type=_whole(1, 4096), default=16, metavar="TICKS", help="to forecast (default: 16)")
    add("--history", type=_whole(2, 4096), metavar="TICKS", help="to look back (default: 4 horizons)")
    add("--log", action="store_true", help="model logarithms; for positive values with high peaks")
    add("--period-us", type=_whole(1, MAX_PERIOD_US), help="the loop's period (default: that of the rows)")
    add("--particles", type=_whole(2, 16_384), default=20)
    add("--width", type=_whole(4, 1024), help="of the network (default: what the data and the period allow)")
    add("--json", action="store_true", help="print the report as one JSON object")
    reading = parser.add_argument_group("reading logs", "as for `sbfm convert`")
    for name, value in READING.items():
        reading.add_argument(f"--{name}", metavar=value)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _numbers(text: str) -> list[float]:
    try:
        numbers = [float(word) for word in text.split(",")]
        if all(map(math.isfinite, numbers)):
            return numbers
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("write finite numbers, with commas between them")


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"use a whole number from {least} to {most}")
        return int(text)

    return parse
