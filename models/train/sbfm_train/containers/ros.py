"""ROS bags, through rosbags. Each number of a message becomes a row of a long table: time, name, value."""

import dataclasses
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.highlevel import AnyReader
from rosbags.interfaces import Connection
from rosbags.typesys import Stores, get_typestore
from sbfm.errors import warn
from sbfm.sources import Instants

from ..runtime import TrainingError

HOUSEKEEPING = ("/rosout", "/rosout_agg", "/parameter_events", "/clock", "/tf_static", "/diagnostics")
PICTURES = ("Image", "CameraInfo", "PointCloud", "PointCloud2", "OccupancyGrid", "Marker", "MarkerArray")
"""How the names of the types end whose numbers describe no signal."""
UNREAD_FIELDS = ("header", "layout", "__msgtype__")
MAX_LIST_VALUES = 64
"""A longer list is a scan or a picture."""


def load(path: Path, named: list[str]) -> dict[str, Any]:
    received_ns, stamps_ns, values = array("q"), array("q"), array("d")
    names: list[str] = []
    # One text for each name, and not one for each row.
    known: dict[str, str] = {}
    # Bags of ROS 2 Humble and earlier do not define their types.
    with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as bag:
        topics = sorted({connection.topic for connection in bag.connections})
        chosen = _chosen(bag, named)
        for connection, time_ns, raw in bag.messages(chosen) if chosen else ():
            message = bag.deserialize(raw, connection.msgtype)
            stamp_ns = _stamp_ns(message)
            for name, value in _numbers(connection.topic, message):
                names.append(known.setdefault(name, name))
                values.append(value)
                received_ns.append(time_ns)
                stamps_ns.append(stamp_ns)
    if not names:
        lacked = f"`{named[0]}`" if named else "message with numbers"
        raise TrainingError(f"it has no {lacked}; its topics are {topics}")
    # The stamps are when the samples were taken. They may be of another clock than the recorder's, so the two
    # are never mixed.
    times_ns = np.array(stamps_ns if all(stamps_ns) else received_ns)
    order = np.argsort(times_ns, kind="stable")
    return {
        "time": Instants(times_ns[order]),
        "name": np.array(names, dtype=object)[order],
        "value": np.array(values)[order],
    }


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
