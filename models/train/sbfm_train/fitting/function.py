"""`sbfm_train.fit`: what `sbfm-train fit` does, for logs in memory too."""

import argparse
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ..runtime import TrainingError, require_module
from .options import ROLES, Options, add_options, add_seed_and_effort


@dataclass(frozen=True)
class Fitted:
    """The files of a fit. Printing it shows the scores."""

    bundle: Path
    """For `sbfm.forecast`."""
    config: Path
    """For `sbfm.Filter` and `sbfm run`."""
    test: Path
    """The part of the logs that was held out."""
    report: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        from .summary import summary

        return summary(self.report)


class _KeywordParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise TrainingError(message)


def fit(data: object, out: str | os.PathLike[str] = "fitted", **options: object) -> Fitted:
    """Trains a model on logs, scores it on their newest part, and writes its bundle and config to `out`.

    `data` is anything that `sbfm_train.read` takes. `options` are those of `sbfm-train fit`, as in
    `channels=["level"], horizon=8, overwrite=True`. Limits are mappings, as in `min={"level": 0}`, and
    `--from` is `start_from`.
    """
    require_module()
    # Importing PyTorch takes seconds, which no other use of this package should wait for.
    import torch
    from sbfm.errors import in_keywords, warn
    from sbfm.options import items, words
    from sbfm.sources import each_log

    from . import command
    from .config import BUNDLE

    parser = _KeywordParser(add_help=False, allow_abbrev=False)
    add_seed_and_effort(parser)
    add_options(parser)
    logs = [Path(log) if isinstance(log, str | os.PathLike) else log for log in each_log(data)]
    # The names in a list may hold commas, at which the parser would split them.
    lists = [role for role in ROLES if not isinstance(options.get(role), str | None)]
    names = {role: list(map(str, items(options.pop(role)))) for role in lists}
    for side in ("min", "max"):
        if isinstance(limits := options.get(side), Mapping):
            options[side] = [f"{name}={value}" for name, value in limits.items()]
    options.setdefault("from", options.pop("start_from", None))
    threads = torch.get_num_threads()
    try:
        parsed, unknown = parser.parse_known_args(
            words({"out": out, **options}), argparse.Namespace(data=logs, **names)
        )
        if unknown:
            keyword = unknown[0].removeprefix("--").partition("=")[0].replace("-", "_")
            raise TypeError(f"unexpected keyword argument '{keyword}'")
        # The caller's own random numbers and threads are left as they were.
        with torch.random.fork_rng():
            report = command.fit(
                Options.of(parsed), torch.device("cuda" if torch.cuda.is_available() else "cpu")
            )
    except TrainingError as error:
        raise TrainingError(in_keywords(str(error)).replace("`from=`", "`start_from=`")) from None
    finally:
        torch.set_num_threads(threads)
    for warning in report["warnings"]:
        warn(warning)
    folder = Path(out).absolute()
    return Fitted(folder / BUNDLE, folder / "config.toml", folder / "test.npz", report)
