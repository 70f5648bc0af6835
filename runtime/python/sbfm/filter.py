"""The runtime for a program that has its own loop."""

import os
from collections.abc import Mapping

from . import _native
from .options import assignments


class Filter(_native.Filter):
    """Turns each sample into a forecast or an action, with no link, thread or deadline of its own.

    Call `begin` for each episode, and then `step` for each of its samples. Every call releases the GIL.

    `config` is a config file, a shipped config's name or a forecasting bundle's folder. `particles`, `seed`,
    `engine` and `settings`, as in `{"answers.leads": [1, 10]}`, replace its own. `record` names an MCAP file
    for `sbfm replay`, which is whole after `close` or a `with` block.
    """

    def __new__(
        cls,
        config: str | os.PathLike[str],
        *,
        particles: int | None = None,
        seed: int | None = None,
        engine: str | None = None,
        settings: Mapping[str, object] | None = None,
        record: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> "Filter":
        assigned = assignments(settings, particles=particles, seed=seed, engine=engine)
        return super().__new__(cls, config, assigned, record, overwrite)

    def __enter__(self) -> "Filter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
