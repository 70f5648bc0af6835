"""ROS bags, through rosbags. Each number of a message becomes a row of a long table: time, name, value."""

import dataclasses
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from rosbags.highlevel import AnyReader
from rosbags.interfaces import Connection
from rosbags.typesys import Stores, get_typestore
from sbfm.columns import Instants
from sbfm.errors import warn
from sbfm.frames import Labelled

from ..runtime import TrainingError
from .wanted import Wanted

HOUSEKEEPING = ("/rosout", "/rosout_agg", "/parameter_events", "/clock", "/tf_static", "/diagnostics")
PICTURES = ("Image", "CameraInfo", "PointCloud", "PointCloud2", "OccupancyGrid", "Marker", "MarkerArray")
"""How the names of the types end whose numbers describe no signal."""
UNREAD_FIELDS = ("header", "layout", "__msgtype__")
MAX_LIST_VALUES = 64
"""A longer list is a scan or a picture."""
MAX_DELAY_NS = 2 * 10**9
"""Stamps of one clock reach the recorder after delays that differ by less than this."""


def load(path: Path, wanted: Wanted) -> Labelled:
    named = wanted.names if wanted.channels else []
    received_ns, stamps_ns, signals, values = array("q"), array("q"), array("q"), array("d")
    names: dict[str, int] = {}
    # Bags of ROS 2 Humble and earlier do not define their types.
    with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as bag:
        topics = sorted({connection.topic for connection in bag.connections})
        chosen = _chosen(bag, named)
        for connection, time_ns, raw in bag.messages(chosen) if chosen else ():
            message = bag.deserialize(raw, connection.msgtype)
            stamp_ns = _stamp_ns(message)
            for name, value in _numbers(connection.topic, message):
                signals.append(names.setdefault(name, len(names)))
                values.append(value)
                received_ns.append(time_ns)
                stamps_ns.append(stamp_ns)
    if not names:
        lacked = f"`{named[0]}`" if named else "message with numbers"
        raise TrainingError(
            f"it has no {lacked}, outside lists of over {MAX_LIST_VALUES} values; its topics are {topics}"
        )
    times_ns = _times_ns(np.array(stamps_ns), np.array(received_ns), np.array(signals), list(names))
    order = np.argsort(times_ns, kind="stable")
    return [
        ("time", Instants(times_ns[order])),
        ("name", np.array(list(names), dtype=object)[np.array(signals)[order]]),
        ("value", np.array(values)[order]),
    ]


def _times_ns(
    stamps_ns: NDArray[np.int64], received_ns: NDArray[np.int64], signals: NDArray[np.int64], names: list[str]
) -> NDArray[np.int64]:
    """The stamps say when samples were taken, but serve only if all are of one clock that goes on."""
    if not stamps_ns.all():
        return received_ns
    fault, delays_ns = "", []
    each_rows = np.split(np.argsort(signals, kind="stable"), np.bincount(signals).cumsum()[:-1])
    for name, rows in zip(names, each_rows, strict=True):
        steps_ns, own_ns = np.diff(stamps_ns[rows]), received_ns[rows] - stamps_ns[rows]
        if (steps_ns < 0).any() or 2 * np.count_nonzero(steps_ns) < len(steps_ns):
            fault = fault or f"the stamps of `{name}` go back or stand still"
        delays_ns.append((own_ns.min(), own_ns.max()))
    least_ns, most_ns = np.transpose(delays_ns)
    if not fault and least_ns.max() - most_ns.min() > MAX_DELAY_NS:
        fault = (
            f"`{names[least_ns.argmax()]}` and `{names[most_ns.argmin()]}` are stamped by different clocks"
        )
    if fault:
        warn(f"{fault}, so the times of recording are used")
    return received_ns if fault else stamps_ns


def _chosen(bag: AnyReader, named: list[str]) -> list[Connection]:
    def is_wanted(connection: Connection) -> bool:
        if named:
            return any(
                f"/{name.strip('/')}/".startswith(f"/{connection.topic.strip('/')}/") for name in named
            )
        is_housekeeping = connection.topic in HOUSEKEEPING or connection.topic.startswith("/events/")
        return not is_housekeeping and not connection.msgtype.endswith(PICTURES)

    wanted = list(filter(is_wanted, bag.connections))
    if unknown := {it.topic: it.msgtype for it in wanted if it.msgtype not in bag.typestore.fielddefs}:
        shown = ", ".join(f"{topic} ({kind})" for topic, kind in unknown.items())
        warn(f"these topics are left out, since the bag does not define their types: {shown}")
    return [connection for connection in wanted if connection.topic not in unknown]


def _stamp_ns(message: object) -> int:
    """Returns 0 for a message with no stamp."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return 0 if stamp is None else int(stamp.sec * 10**9 + stamp.nanosec)


def _numbers(name: str, value: object, labels: object = None) -> Iterator[tuple[str, float]]:
    """Names each number by its path, as in `/imu/angular_velocity/x`. The field `data` is not named."""
    if isinstance(value, int | float):
        yield name, value
    elif isinstance(value, list | np.ndarray) and len(value) <= MAX_LIST_VALUES:
        # Joints and transforms may come in any order, so they go by their names where they have some.
        has_labels = isinstance(labels, list) and len(labels) == len(value)
        for place, item in enumerate(value.tolist() if isinstance(value, np.ndarray) else value):
            label = labels[place] if isinstance(labels, list) and has_labels else place
            yield from _numbers(f"{name}/{getattr(item, 'child_frame_id', label)}", item)
    elif dataclasses.is_dataclass(value) and not hasattr(value, "nanosec"):
        for field in dataclasses.fields(value):
            is_constant = field.default is not dataclasses.MISSING
            if not (is_constant or field.name in UNREAD_FIELDS or field.name.endswith("covariance")):
                inner = name if field.name == "data" else f"{name}/{field.name}"
                yield from _numbers(inner, getattr(value, field.name), getattr(value, "name", None))
