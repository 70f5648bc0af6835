"""Calls to the `sbfm` binary, which owns the simulators and the scores."""

import json
import shutil
import subprocess
from typing import Any


class TrainingError(Exception):
    """A fault that the user can mend; its text says how."""


def sbfm(*arguments: object, may_fail: bool = False) -> dict[str, Any]:
    """Runs one command and returns its JSON report; with `may_fail`, also that of a check that failed."""
    binary = shutil.which("sbfm")
    if binary is None:
        raise TrainingError("`sbfm` is not on PATH; install it with `cargo install --locked --path .`")
    result = subprocess.run([binary, *map(str, arguments), "--json"], stdout=subprocess.PIPE, check=False)
    if result.returncode != 0 and not (may_fail and result.returncode == 1):
        raise TrainingError(f"`sbfm {arguments[0]}` failed with status {result.returncode}")
    report: dict[str, Any] = json.loads(result.stdout)
    return report
