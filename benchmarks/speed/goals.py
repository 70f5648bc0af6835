"""The ratios that sbfm is held to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .contestants import ENGINES, PEERS
from .race import Result


@dataclass(frozen=True)
class Goal:
    heading: str
    meaning: str
    ratio: Callable[[Result], float | None]
    """`None` where it does not apply, or a time is missing."""
    must: float | None
    target: float | None
    is_ceiling: bool = False

    def is_within(self, ratio: float, bound: float) -> bool:
        return ratio <= bound if self.is_ceiling else ratio >= bound


def _least_us(result: Result, names: Iterable[str], part: str) -> float | None:
    return min(
        (getattr(result.timings[name], part) for name in names if name in result.timings), default=None
    )


def _speed_up(
    ours: Iterable[str], theirs: Iterable[str], part: str, large: bool | None = None
) -> Callable[[Result], float | None]:
    def ratio(result: Result) -> float | None:
        our_us, their_us = _least_us(result, ours, part), _least_us(result, theirs, part)
        return their_us / our_us if our_us and their_us and large in (None, result.is_large) else None

    return ratio


def _over_arithmetic(result: Result) -> float | None:
    our_us = _least_us(result, ENGINES, "tick_us")
    return our_us / result.arithmetic_us if our_us and result.arithmetic_us else None


GOALS = {
    "cpu": [
        Goal(
            "× NumPy",
            "small networks: `tract`'s tick against `ort-numpy`",
            _speed_up(["tract"], ["ort-numpy"], "tick_us", large=False),
            must=3,
            target=5,
        ),
        Goal(
            "× react",
            "small networks: `tract`'s reaction against the fastest peer",
            _speed_up(["tract"], PEERS, "react_us", large=False),
            must=2,
            target=3,
        ),
        Goal(
            "× large",
            "large networks: our best engine's tick against the fastest peer",
            _speed_up(ENGINES, PEERS, "tick_us", large=True),
            must=1,
            target=2,
        ),
        Goal(
            "÷ arithmetic",
            "our best engine's tick over the arithmetic time",
            _over_arithmetic,
            must=2,
            target=1.3,
            is_ceiling=True,
        ),
    ],
    "cuda": [
        Goal(
            "× NumPy",
            "`cuda`'s tick against `ort-numpy`",
            _speed_up(["cuda"], ["ort-numpy"], "tick_us"),
            must=2,
            target=4,
        ),
        Goal(
            "× graph",
            "`cuda`'s reaction against `ort-graph`",
            _speed_up(["cuda"], ["ort-graph"], "react_us"),
            must=1,
            target=None,
        ),
        Goal(
            "× react",
            "`cuda`'s reaction against the fastest peer",
            _speed_up(["cuda"], PEERS, "react_us"),
            must=None,
            target=2,
        ),
    ],
}
