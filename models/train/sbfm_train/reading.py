"""Hands logs to the runtime's reader, with those that only Python can open loaded first."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from . import containers
from .runtime import TrainingError, require_module

if TYPE_CHECKING:
    import sbfm


def read(data: object, **options: object) -> "sbfm.Logs":
    """Does as `sbfm.read`, and also takes HDF5 files, MAT files and ROS bags."""
    require_module()
    import sbfm
    from sbfm.sources import SeveralLogs, each_log

    def names(keyword: str) -> list[str]:
        given = np.array(options.get(keyword), dtype=object).flat
        return [name for names in given if names is not None for name in str(names).split(",")]

    named = [*names("channels"), *names("also"), *names("time_column")] if names("channels") else []
    return sbfm.read(SeveralLogs(_loaded(log, named) for log in each_log(data)), **options)


def convert(words: list[str]) -> str:
    """Runs `sbfm-train convert`, and returns its report."""
    require_module()
    from sbfm import SbfmError, _native
    from sbfm.sources import source

    try:
        return _native.convert(words, lambda path, named: source(_loaded(path, named)))
    except SbfmError as error:
        raise TrainingError(*error.args) from error


def _loaded(log: object, named: Sequence[str]) -> object:
    if not isinstance(log, str | os.PathLike) or (container := containers.of(Path(log))) is None:
        return log
    # NAME@+K is made from the column NAME.
    return container.load(Path(log), [re.sub(r"@[+-]\d+$", "", name.strip()) for name in named])
