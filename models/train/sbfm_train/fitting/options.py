"""The command's options."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from ..runtime import TrainingError, require_module

SEED_LIMIT = 2**32
MAX_EFFORT = 100
MAX_PERIOD_US = 2**32 - 1
ROLES = {
    "channels": "the columns to forecast (default: all that hold numbers and have no other role)",
    "inputs": "columns that are observed, and not forecast",
    "known": "columns that are known a horizon ahead, such as a schedule",
    "actions": "columns that a controller set in answer to their row; the model learns to set them",
}
READING_PREFIX = "reading "
"""Marks the parsed options that are handed to the reader as they are."""


@dataclass(frozen=True)
class Options:
    data: list[Any]
    """Paths, or from Python any logs that `sbfm.read` takes."""
    out: Path
    overwrite: bool
    channels: list[str]
    inputs: list[str]
    known: list[str]
    actions: list[str]
    safe: list[float]
    horizon: int | None
    history: int | None
    log: bool
    min: list[tuple[str, float]]
    max: list[tuple[str, float]]
    start_from: Path | None
    period_us: int | None
    particles: int
    width: int | None
    seed: int
    effort: float
    json: bool
    reading: dict[str, list[str] | bool]
    """The values of each option for the reader, or True for a flag."""

    @staticmethod
    def of(parsed: argparse.Namespace) -> "Options":
        given = {
            name: value for name, value in vars(parsed).items() if name.startswith(READING_PREFIX) and value
        }
        reading = {name.removeprefix(READING_PREFIX): value for name, value in given.items()}
        own = {
            field.name: getattr(parsed, field.name) for field in fields(Options) if field.name != "reading"
        }
        return Options(**own, reading=reading)


def add_seed_and_effort(parser: argparse.ArgumentParser) -> None:
    """Adds the options that all training has."""
    parser.add_argument("--seed", type=_whole(0, SEED_LIMIT - 1), default=0)
    parser.add_argument("--effort", type=_effort, default=1.0, help="multiplies the steps and simulated data")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, default=Path("fitted"), help="the folder to write (default: fitted)")
    add("--overwrite", action="store_true", help="replace an earlier fit there")
    for name, text in ROLES.items():
        add(f"--{name}", type=_names, action="extend", default=[], metavar="NAME,…", help=text)
    safe = "each action's safe value; write --safe=-1,0 if a list starts with a minus"
    add("--safe", type=_numbers, action="extend", default=[], metavar="VALUE,…", help=safe)
    add("--horizon", type=_whole(1, 4096), metavar="TICKS", help="to forecast (default: 16)")
    add(
        "--history", type=_whole(2, 4096), metavar="TICKS", help="to look back (default: what validates best)"
    )
    add("--log", action="store_true", help="model logarithms; for positive values with high peaks")
    for name, word in (("min", "least"), ("max", "greatest")):
        text = f"the {word} value that a channel can physically have; may be repeated"
        add(f"--{name}", type=_limit, action="append", default=[], metavar="NAME=VALUE", help=text)
    earlier = "go on from an earlier fit of the same channels"
    add("--from", dest="start_from", type=Path, metavar="BUNDLE", help=earlier)
    add("--period-us", type=_whole(1, MAX_PERIOD_US), help="the loop's period (default: that of the rows)")
    add("--particles", type=_whole(2, 16_384), default=20)
    add("--width", type=_whole(4, 1024), help="of the network (default: what validates best)")
    add("--json", action="store_true", help="print the report as one JSON object")
    reading = parser.add_argument_group("reading logs", "as for `sbfm convert`")
    for name, value, text in _reading_options():
        taken: dict[str, Any] = {"action": "append", "metavar": value} if value else {"action": "store_true"}
        reading.add_argument(f"--{name}", dest=READING_PREFIX + name, help=text.replace("%", "%%"), **taken)


def _reading_options() -> list[tuple[str, str | None, str]]:
    try:
        require_module()
    except TrainingError:
        # The help must work without the module, and anything else will say that it is missing.
        return []
    from sbfm import _native

    return _native.reading_options()


def _effort(text: str) -> float:
    effort, *more = _numbers(text)
    if more or not 0 < effort <= MAX_EFFORT:
        raise argparse.ArgumentTypeError(f"use a number above 0 and at most {MAX_EFFORT}")
    return effort


def _limit(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name.strip() or "," in value:
        raise argparse.ArgumentTypeError("write one NAME=VALUE")
    return name.strip(), _numbers(value)[0]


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
