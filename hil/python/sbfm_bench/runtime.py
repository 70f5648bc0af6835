"""Starts `sbfm run` for a bench in this process."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from .errors import BenchError

READY = "waiting for a bench"


class Runtime:
    """The `sbfm` command, in lockstep, on a pseudo-terminal that nobody else can open."""

    link: str
    """Give this to `Bench`."""
    report: dict[str, Any]
    """What `sbfm run --json` printed, once it is closed."""

    def __init__(self, config: str | os.PathLike[str], *options: str, link: str | None = None) -> None:
        """`config` is a shipped name or a file, and `options` are those of `sbfm run`. With a `link`,
        such as `udp://127.0.0.1:7450`, it listens there."""
        # This Python's own comes first, so that its environment need not be activated.
        binary = shutil.which("sbfm", path=sysconfig.get_path("scripts")) or shutil.which("sbfm")
        if binary is None:
            raise BenchError("`sbfm` is not on PATH; run `pip install .` in a clone of sbfm")
        self._folder = tempfile.TemporaryDirectory(prefix="sbfm-")
        self.link, self.report = link or str(Path(self._folder.name, "port")), {}
        lockstep = ["pacing=lockstep", "observations.batch=1", "answers.batch=1", "answers.every=1"]
        # With no deadlines, a real-time thread would only starve the simulator.
        settings = [*lockstep, "realtime.priority=0", "realtime.lock_memory=false"]
        settings += [] if link else ["link.baud="]
        command = [binary, "run", "--json", "--with-parent", f"--link={link or f'pty:{self.link}'}"]
        command += [*(f"--set={setting}" for setting in settings), *options, "--", os.fspath(config)]
        # The runtime stops with the thread that started it, so that is one which lasts as long as its log.
        started: Future[subprocess.Popen[str]] = Future()
        self._is_ready = threading.Event()
        self._relay = threading.Thread(target=self._serve, args=[command, started], daemon=True)
        self._relay.start()
        self._process = started.result()
        said = ""
        assert self._process.stderr is not None
        for line in self._process.stderr:
            if line.startswith(READY):
                self._is_ready.set()
                return
            said += line
        self._is_ready.set()
        self._stop()
        raise BenchError(f"the runtime did not start: {said.strip().removeprefix('error: ')}")

    def close(self) -> None:
        if self._process.returncode is None:
            self.report = json.loads(self._stop() or "{}")
            if self._process.returncode != 0:
                cause = self.report.get("error") or f"its status is {self._process.returncode}"
                raise BenchError(f"the runtime failed: {cause}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self, command: list[str], started: "Future[subprocess.Popen[str]]") -> None:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                env={**os.environ, "SBFM_LOG": "sbfm=info,sbfm_runtime::live::status_log=warn"},
                # Ctrl-C reaches this process alone, which then ends the run in order.
                process_group=0,
            )
        except (OSError, TypeError, ValueError) as error:
            return started.set_exception(error)
        started.set_result(process)
        self._is_ready.wait()
        sys.stderr.writelines(process.stderr or ())

    def _stop(self) -> str:
        with self._folder, self._process as process:
            process.terminate()
            assert process.stdout is not None
            printed: str = process.stdout.read()
            self._relay.join()
        return printed
