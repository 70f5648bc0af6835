"""Puts what Cargo builds into the wheel: the `sbfm` command, and the native part of the module.

The command is the real binary and no Python script, since it starts and deploys copies of itself and handles
its own signals. One `cargo build` makes both files. maturin cannot put both in one wheel, and setuptools-rust
would build them apart, which compiles most crates twice.

For another machine, SBFM_BUILT names the folder that holds the two, and SBFM_PLATFORM the wheel's platform.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIBRARY = "libsbfm_python.so"
MODULE = "sbfm/_native.abi3.so"
PYTHON_TAG = "cp310-abi3"


class CargoHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = Path(os.environ.get("SBFM_BUILT") or self._build())
        platform = os.environ.get("SBFM_PLATFORM") or sysconfig.get_platform().replace("-", "_")
        build_data.update(tag=f"{PYTHON_TAG}-{platform}", pure_python=False)
        build_data["shared_scripts"][str(built / "sbfm")] = "sbfm"
        if version == "editable":
            link = Path(__file__).parent / MODULE
            link.unlink(missing_ok=True)
            link.symlink_to(built / LIBRARY)
        else:
            build_data["force_include"][str(built / LIBRARY)] = MODULE

    def _build(self) -> Path:
        """Returns the folder of the results, which Cargo's own settings choose."""
        if shutil.which("cargo") is None:
            raise SystemExit("error: building sbfm needs Rust; install it from https://rustup.rs")
        command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
        messages = map(json.loads, subprocess.check_output(command, cwd=self.root).splitlines())
        return next(Path(message["executable"]).parent for message in messages if message.get("executable"))
