"""Finds the episodes among a file's arrays: along the first of three axes, or in numbered groups."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sbfm.errors import warn
from sbfm.frames import Labelled

from ..runtime import TrainingError
from .arrays import Array, show
from .table import table
from .wanted import NONE, Wanted

IN_NUMBERED_GROUP = re.compile(r"(.*?)(\d+)/(.+)")
EPISODE_STEM = re.compile(
    r"(.*[/_])?(demo|ep|episode|rollout|run|shot|spill|traj|trajectory|trial)s?[_ -]?", re.IGNORECASE
)
GROUP = "group"
"""As the episode column, it makes each numbered group an episode."""


def log(arrays: list[Array], wanted: Wanted) -> Labelled | NDArray[Any]:
    listed = [array for array in arrays if array.axes]
    if len(listed) == 1 and _holds_episodes(only := listed[0]):
        if only.shape[0] > only.shape[1]:
            warn(
                f"{show(listed)} is read as {only.shape[0]} episodes of {only.shape[1]} ticks; if its axes "
                "are not [episodes, ticks, channels], load it in Python, and give sbfm.read its transpose"
            )
        return only.values()
    episodes = _in_groups(listed, wanted)
    tables = [table(own, wanted) for own in episodes or [arrays]]
    columns, left = tables[0]
    if left:
        warn(f"arrays of {len(columns[0][1])} rows are read, and not {show(left)}; --channels chooses others")
    return _joined([own for own, _ in tables], wanted) if episodes else columns


def _holds_episodes(array: Array) -> bool:
    return array.kind in "biuf" and (
        len(array.axes) > 2 or (len(array.shape) == 3 and 1 not in array.shape[:2])
    )


def _in_groups(arrays: list[Array], wanted: Wanted) -> list[list[Array]]:
    """Returns each episode's arrays, or nothing if numbered groups with the same members lie side by side."""
    families: dict[str, dict[int, dict[Array, str]]] = defaultdict(lambda: defaultdict(dict))
    for array in arrays:
        if found := IN_NUMBERED_GROUP.fullmatch(array.path):
            families[found[1]][int(found[2])][array] = found[3]
    stem = max(families, key=lambda stem: len(families[stem]), default="")
    groups = [group for _, group in sorted(families[stem].items())]
    if len(groups) < 2 or not set(groups[0].values()) & set(groups[1].values()):
        return []
    inner = {array: member for group in groups for array, member in group.items()}
    outer = [array for array in arrays if array not in inner]
    is_by_path = any(it.spelling_in(wanted.channels) not in (None, it.name) for it in inner)
    is_inside = not wanted.channels or any(
        replace(it, path=member).spelling_in(wanted.channels) for it, member in inner.items()
    )
    if wanted.episode != GROUP:
        if wanted.episode == NONE or is_by_path or not is_inside:
            return []
        if wanted.episode or not EPISODE_STEM.fullmatch(stem):
            if any(it.time_scope is not None for it in outer):
                return []
            raise TrainingError(
                f"the groups `{stem}N` could be episodes or sensors; say --episode-column {GROUP} to make "
                "an episode of each, or --episode-column none to read them side by side"
            )
    return [[*outer, *(replace(it, path=member) for it, member in group.items())] for group in groups]


def _joined(tables: list[Labelled], wanted: Wanted) -> Labelled:
    # With --channels, a column that only some groups have is of no interest.
    shared = set.intersection(*({header for header, _ in own} for own in tables))
    tables = [[it for it in own if it[0] in shared or not wanted.channels] for own in tables]
    headers = [[header for header, _ in own] for own in tables]
    if other := next((own for own in headers if own != headers[0]), None):
        raise TrainingError(f"one group has {headers[0]}, and another {other}; choose with --channels")
    labels = np.repeat(np.arange(len(tables)), [len(own[0][1]) for own in tables])
    joined = [(it[0][0], np.concatenate([cells for _, cells in it])) for it in zip(*tables, strict=True)]
    name = wanted.episode or "episode"
    return [*(column for column in joined if column[0] != name), (name, labels)]
