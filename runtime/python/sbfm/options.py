"""Keyword arguments as a command line, so that Python takes the command's options and checks them alike."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta

import numpy as np


def words(keywords: Mapping[str, object]) -> list[str]:
    """`time_unit="ms"` is `--time-unit=ms`. True is a flag, None is left out, and a list repeats it."""
    found = []
    for keyword, given in keywords.items():
        option = "--" + keyword.replace("_", "-")
        is_list_in_text = keyword == "channels" and isinstance(given, str)
        for value in str(given).split(",") if is_list_in_text else items(given):
            if isinstance(value, bool | np.bool_):
                found += [option] * bool(value)
            elif value is not None:
                found.append(f"{option}={_text(value)}")
    return found


def items(given: object) -> list[object]:
    """The values of any collection, or else the one that is given. A set has no order, so it is sorted."""
    if isinstance(given, np.ndarray):
        return list(given.flat)
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    return sorted(given, key=str) if isinstance(given, set | frozenset) else list(given)


def assignments(settings: Mapping[str, object] | None, **keywords: object) -> list[str]:
    """Writes each setting as `--set` takes it, `KEY=VALUE`. `keywords` that are None are left out."""
    given = {key: value for key, value in keywords.items() if value is not None}
    return list(_assignments({**(settings or {}), **given}, ""))


def _assignments(table: Mapping[str, object], prefix: str) -> Iterator[str]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _assignments(value, f"{prefix}{key}.")
        else:
            # JSON writes numbers, texts, truth values and lists as TOML does.
            written = "" if value is None else json.dumps(value, ensure_ascii=False, default=_plain)
            yield f"{prefix}{key}={written}"


def _plain(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        return f"{value / timedelta(seconds=1)}s"
    if isinstance(value, np.timedelta64):
        return f"{value / np.timedelta64(1, 's')}s"
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
