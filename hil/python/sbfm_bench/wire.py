"""Frames and the handshake, as `docs/reference/wire.md` gives them."""

import math
import re
import struct
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum

from cobs import cobs

VERSION = 1
MAX_FRAME_BYTES = 262_144
HEADER = struct.Struct("<BBHI")
CHECKSUM = struct.Struct("<I")
ENCODINGS = ("<f4", "<f2")
STATISTICS = ("mean", "q05", "q50", "q95", "endpoint-mean", "endpoint-variance")
ANY_BUNDLE = bytes(32)


class Kind(IntEnum):
    HELLO = 1
    ACCEPT = 2
    REFUSE = 3
    BEGIN = 4
    OBSERVATIONS = 5
    ANSWERS = 6
    END = 7
    SAFE = 8
    BYE = 9
    PASS = 10
    ALARM = 11


@dataclass(frozen=True)
class Frame:
    kind: Kind
    sequence: int
    episode: int
    tick: int
    body: bytes = b""

    def encode(self) -> bytes:
        """With its closing zero."""
        plain = HEADER.pack(VERSION << 4 | self.kind, self.sequence, self.episode, self.tick) + self.body
        encoded: bytes = cobs.encode(plain + CHECKSUM.pack(zlib.crc32(plain)))
        return encoded + b"\0"

    @staticmethod
    def decode(encoded: bytes) -> "Frame | None":
        """From the bytes between two zeros; `None` if they are damaged, or of another version."""
        try:
            plain = cobs.decode(encoded)
            checked, (checksum,) = plain[: -CHECKSUM.size], CHECKSUM.unpack(plain[-CHECKSUM.size :])
            first, sequence, episode, tick = HEADER.unpack_from(checked)
            frame = Frame(Kind(first - (VERSION << 4)), sequence, episode, tick, checked[HEADER.size :])
        except (cobs.DecodeError, struct.error, ValueError):
            return None
        return frame if zlib.crc32(checked) == checksum else None


def hello(nonce: int, period_us: int, observed: Mapping[str, str], actions: Mapping[str, str]) -> bytes:
    """Channels are names with their units."""
    body = struct.pack("<II32s", nonce, period_us, ANY_BUNDLE)
    for channels in (observed, actions):
        text = "".join(f"{name}\t{unit}\n" for name, unit in channels.items()).encode()
        body += struct.pack("<H", len(text)) + text
    return body


def values_of(channels: Iterable[str]) -> int:
    """A channel whose name ends in a shape, as `depth[64,64]` does, has a value at each of its points."""
    shapes = (re.search(r"\[(\d+(,\d+)*)\]$", name) for name in channels)
    return sum(math.prod(map(int, shape[1].split(","))) if shape else 1 for shape in shapes)


class Fields:
    """Reads a body from the front."""

    def __init__(self, body: bytes) -> None:
        self._body, self._offset = body, 0

    def numbers(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(f"<{layout}", self._body, self._offset)
        self._offset += struct.calcsize(f"<{layout}")
        return values

    def text(self) -> str:
        (length,) = self.numbers("H")
        self._offset += length
        return self._body[self._offset - length : self._offset].decode()

    def lines(self) -> tuple[str, ...]:
        """Reads a text whose every line ends in a line feed. One that the body lacks has no lines."""
        return tuple(self.text().split("\n")[:-1]) if self._offset < len(self._body) else ()


@dataclass(frozen=True)
class Terms:
    """What the runtime accepted, and how it lays out its rows."""

    nonce: int
    latency_ticks: int
    observation_dtype: str
    observation_batch: int
    answer_dtype: str
    answer_every: int
    statistics: tuple[str, ...]
    leads: tuple[int, ...]
    forecast_channels: tuple[str, ...]

    @staticmethod
    def decode(body: bytes) -> "Terms":
        fields = Fields(body)
        (nonce,), _observed, _actions = fields.numbers("I36x"), fields.text(), fields.text()
        latency, observed_as, batch, answered_as, every, bits, lead_count = fields.numbers("HBHBHBH")
        leads, channels, more_statistics = fields.numbers(f"{lead_count}H"), fields.lines(), fields.lines()
        return Terms(
            nonce,
            latency,
            ENCODINGS[observed_as],
            batch,
            ENCODINGS[answered_as],
            every,
            statistics=(*(name for bit, name in enumerate(STATISTICS) if bits >> bit & 1), *more_statistics),
            leads=leads,
            forecast_channels=tuple(line.partition("\t")[0] for line in channels),
        )
