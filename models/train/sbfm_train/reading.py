"""Hands logs to the runtime's reader, with those that only Python can open loaded first."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from . import containers
from .containers.wanted import Wanted
from .runtime import TrainingError, require_module

if TYPE_CHECKING:
    import sbfm


def read(data: object, **options: object) -> "sbfm.Logs":
    """Does as `sbfm.read`, and also takes HDF5 files, MAT files and ROS bags."""
    require_module()
    import sbfm
    from sbfm.options import words
    from sbfm.sources import SeveralLogs, each_log

    # An iterator could be read only once.
    options = {name: list(it) if isinstance(it, Iterator) else it for name, it in options.items()}
    wanted = Wanted.of(*sbfm._native.named_columns(words(options)))
    return sbfm.read(SeveralLogs(_loaded(log, wanted) for log in each_log(data)), **options)


def convert(words: list[str]) -> str:
    """Runs `sbfm-train convert`, and returns its report."""
    require_module()
    from sbfm import SbfmError, _native
    from sbfm.sources import source

    try:
        return _native.convert(words, lambda path, named: source(_loaded(path, Wanted.of(*named))))
    except SbfmError as error:
        raise TrainingError(*error.args) from error


def _loaded(log: object, wanted: Wanted) -> object:
    if not isinstance(log, str | os.PathLike) or (container := containers.of(Path(log))) is None:
        return log
    from sbfm.sources import Loaded

    return Loaded(os.fsdecode(log), container.load(Path(log), wanted))
