"""The columns that the reader's options name, so that a file's other contents need not be loaded."""

import re
from dataclasses import dataclass

NONE = "none"
"""Switches off a column that the reader would find by itself."""


@dataclass(frozen=True)
class Wanted:
    channels: list[str]
    """Empty if the channels are left to the reader."""
    time: str | None
    episode: str | None
    others: list[str]

    @staticmethod
    def of(channels: list[str], time: str | None, episode: str | None, others: list[str]) -> "Wanted":
        def bases(names: list[str]) -> list[str]:
            # NAME@+K is made from the column NAME.
            return [re.sub(r"@[+-]\d+$", "", name) for name in names]

        return Wanted(bases(channels), time, episode, bases(others))

    @property
    def names(self) -> list[str]:
        return [it for it in (*self.channels, self.time, self.episode, *self.others) if it and it != NONE]
