"""The bench's end of the protocol: it sends a sample, and waits for the answer."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import BenchError
from .link import Link
from .wire import Fields, Frame, Kind, Terms, hello, values_of

HELLO_REPEAT_S = 0.1
TIMEOUT_S, TIMEOUT_PERIODS = 10.0, 50
MISMATCH = 0
EPISODE_OVER, SHUTDOWN = 0, 1

Values = NDArray[np.float32]


class Status(IntEnum):
    VALID = 0
    IMPUTED = 1
    """Valid, but some of the sample was missing and was filled in."""
    INVALID = 2
    """The actions come from the last good plan."""
    SAFE = 3
    """The actions are at their safe values, or on the way there."""


@dataclass(frozen=True)
class Answer:
    status: Status
    action: Values | None
    """What to apply on the next step. With a latency of L it was planned L − 1 samples ago, so an
    episode's first L − 1 answers have none. Nor is there one when the runtime needs the plant's position
    and does not know it: leave the plant as it is."""
    forecast: Values
    """[leads, channels, statistics], as `Bench.terms` names them; NaN unless the status is valid."""


class Bench:
    """Call `begin`, then `step` for every tick, then `end`, for each episode."""

    def __init__(
        self,
        link: str,
        period_us: int,
        observations: Mapping[str, str],
        actions: Mapping[str, str] | None = None,
        *,
        images: Mapping[str, Sequence[int]] | None = None,
        baud: int = 115_200,
        stop_bits: int = 1,
        timeout_s: float | None = None,
    ) -> None:
        """Channels are given in order, as names with their units, such as `{"depth": "m"}` or, on a grid,
        `{"depth[64,64]": "m"}`; images as names with their shapes. Unless given, `timeout_s` is 10 s or
        50 periods, whichever is longer."""
        timeout_s = max(TIMEOUT_S, TIMEOUT_PERIODS * period_us / 1e6) if timeout_s is None else timeout_s
        self.images = {name: tuple(shape) for name, shape in (images or {}).items()}
        self._channels, self._actions, self._timeout_s = (
            list(observations),
            values_of(actions or ()),
            timeout_s,
        )
        self._episode, self._tick = -1, 0
        self._is_running = False
        self.alarms: tuple[str, ...] = ()
        """The channels whose forecasts have lost their skill, as of the last step but one."""
        self._waiting: deque[Values | None] = deque()
        units = {name: f"u8[{','.join(map(str, shape))}]" for name, shape in self.images.items()}
        self._link = Link(link, baud, timeout_s, stop_bits)
        try:
            self.terms = self._shake_hands(period_us, {**observations, **units}, actions or {})
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        self.end()
        self._episode, self._tick, self._is_running = (self._episode + 1) % 2**16, 0, True
        self._waiting = deque([None] * (self.terms.latency_ticks - 1))
        self._link.send(Kind.BEGIN, self._episode)

    def step(self, observation: ArrayLike, *images: ArrayLike) -> Answer:
        """Sends a value for each channel, NaN where it is missing, and each image as u8."""
        if not self._is_running:
            raise BenchError("call `begin` before an episode's first `step`")
        tick, row = self._tick, self._row(observation, images)
        self._tick += 1
        self._link.send(Kind.OBSERVATIONS, self._episode, tick, row)

        def answers_it(frame: Frame) -> bool:
            is_fault = frame.kind == Kind.SAFE and frame.body[0] != EPISODE_OVER
            is_reply = frame.kind in (Kind.ANSWERS, Kind.PASS) and frame.tick == tick
            return frame.episode == self._episode and (is_fault or is_reply)

        frame = self._await(answers_it, f"tick {tick}")
        shape = (len(self.terms.leads), values_of(self.terms.forecast_channels), len(self.terms.statistics))
        if frame.kind == Kind.PASS:
            self._waiting.append(None)
            return Answer(Status.SAFE, self._waiting.popleft(), np.full(shape, np.nan, np.float32))
        action = np.frombuffer(frame.body, "<f4", self._actions, offset=1).copy()
        if frame.kind == Kind.SAFE:
            self._waiting = deque([action] * len(self._waiting))
            return Answer(Status.SAFE, action, np.full(shape, np.nan, np.float32))
        forecast = np.frombuffer(frame.body[1 + action.nbytes :], self.terms.answer_dtype).reshape(shape)
        self._waiting.append(action)
        return Answer(Status(frame.body[0]), self._waiting.popleft(), forecast.astype(np.float32))

    def end(self) -> None:
        if self._is_running:
            self._is_running = False
            self._link.send(Kind.END, self._episode, self._tick)

    def close(self) -> None:
        with suppress(BenchError):
            self.end()
            self._link.send(Kind.BYE)
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _row(self, observation: ArrayLike, images: Sequence[ArrayLike]) -> bytes:
        values, pictures = (
            np.asarray(observation, self.terms.observation_dtype),
            list(map(np.asarray, images)),
        )
        if values.size != values_of(self._channels):
            raise ValueError(f"the observation has {values.size} values, for the channels {self._channels}")
        given = [(picture.dtype.name, picture.shape) for picture in pictures]
        if given != [("uint8", shape) for shape in self.images.values()]:
            raise ValueError(f"the images are {given}, and must be uint8 of the shapes {self.images}")
        return b"".join(part.tobytes() for part in [values, *pictures])

    def _shake_hands(self, period_us: int, observed: Mapping[str, str], actions: Mapping[str, str]) -> Terms:
        nonce, deadline_s = secrets.randbits(32), time.monotonic() + self._timeout_s
        while time.monotonic() < deadline_s:
            self._link.send(Kind.HELLO, body=hello(nonce, period_us, observed, actions))
            while frame := self._link.receive(time.monotonic() + HELLO_REPEAT_S):
                if frame.kind == Kind.REFUSE and frame.body[0] == MISMATCH:
                    raise BenchError(f"the runtime refused the handshake: {Fields(frame.body[1:]).text()}")
                if frame.kind == Kind.ACCEPT and (terms := Terms.decode(frame.body)).nonce == nonce:
                    if (terms.observation_batch, terms.answer_every) != (1, 1):
                        raise BenchError("this bench waits for every answer; set `batch` and `every` to 1")
                    return terms
        raise BenchError(
            f"no runtime answered in {self._timeout_s} s; start `sbfm run` on the link's other end"
        )

    def _await(self, is_wanted: Callable[[Frame], bool], what: str) -> Frame:
        deadline_s = time.monotonic() + self._timeout_s
        while frame := self._link.receive(deadline_s):
            if frame.kind == Kind.REFUSE or (frame.kind == Kind.SAFE and frame.body[0] == SHUTDOWN):
                raise BenchError(f"the runtime stopped or restarted before it answered {what}")
            if frame.kind == Kind.ALARM:
                self.alarms = Fields(frame.body).lines()
            if is_wanted(frame):
                return frame
        raise BenchError(
            f"{what} had no answer in {self._timeout_s} s; the link lost it, or the runtime skipped it "
            'because its config lacks `pacing = "lockstep"`'
        )
