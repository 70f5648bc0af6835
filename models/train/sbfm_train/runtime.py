"""Calls to the `sbfm` command, which owns the simulators and the scores."""

import importlib.util
import json
import os
import shutil
import subprocess
import sysconfig
from typing import Any

INSTALL = "run `pip install .` in a clone of sbfm"


class TrainingError(Exception):
    """A fault that the user can mend; its text says how."""


def require_module() -> None:
    """Call this before importing `sbfm`. Someone who installed the command with Cargo has no module."""
    found = importlib.util.find_spec("sbfm")
    # A folder named sbfm, such as the clone, is found too.
    if found is None or found.origin is None:
        raise TrainingError(f"this needs the Python module `sbfm`; {INSTALL}")


def command() -> str:
    # This Python's own comes first, so that its environment need not be activated.
    binary = shutil.which("sbfm", path=sysconfig.get_path("scripts")) or shutil.which("sbfm")
    if binary is None:
        raise TrainingError(f"`sbfm` is not on PATH; {INSTALL}")
    return binary


def sbfm(*arguments: object, may_fail: bool = False, is_quiet: bool = False) -> dict[str, Any]:
    """Runs one command and returns its JSON report; with `may_fail`, also that of a check that failed."""
    words, quiet = [command(), *map(str, arguments), "--json"], {"SBFM_LOG": "error"} if is_quiet else {}
    result = subprocess.run(words, stdout=subprocess.PIPE, env=os.environ | quiet, check=False)
    if result.returncode != 0 and not (may_fail and result.returncode == 1):
        raise TrainingError(f"`sbfm {arguments[0]}` failed with status {result.returncode}")
    report: dict[str, Any] = json.loads(result.stdout)
    return report
