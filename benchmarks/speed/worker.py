"""An object in a process of its own, so that a crash or a hang costs nothing but its own result."""

import contextlib
import multiprocessing
import os
import pkgutil
import signal
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeAlias

from .timing import ContestantError

Anything: TypeAlias = Any

_CONTEXT = multiprocessing.get_context("forkserver")
# None of these touches CUDA, which a forked process could then not use.
_CONTEXT.set_forkserver_preload(["numpy", "onnx", "torch"])
_STARTING = threading.Lock()


class Worker:
    """Holds what `maker`, a `module:name` of this package, makes of the arguments."""

    def __init__(self, maker: str, *arguments: object, limit_s: float) -> None:
        self.pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve, args=(theirs, maker, arguments))
        with _STARTING:
            self.process.start()
        theirs.close()
        self._reply(limit_s)

    def call(self, method: str | None, *arguments: object, limit_s: float) -> Anything:
        """With no `method`, the object itself."""
        self.pipe.send((method, arguments))
        return self._reply(limit_s)

    def close(self) -> None:
        if not self.pipe.closed:
            assert self.process.pid
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()
            self.process.join()
            self.pipe.close()

    def _reply(self, limit_s: float) -> Anything:
        try:
            error, value = (
                self.pipe.recv() if self.pipe.poll(limit_s) else (f"no reply in {limit_s:.0f} s", 0)
            )
        except (EOFError, ConnectionError):
            self.process.join(1)
            error, value = f"it ended with status {self.process.exitcode}", 0
        if error:
            self.close()
            raise ContestantError(error)
        return value


def compute(maker: str, *arguments: object, limit_s: float) -> Anything:
    with contextlib.closing(Worker(maker, *arguments, limit_s=limit_s)) as worker:
        return worker.call(None, limit_s=limit_s)


def _serve(pipe: Connection, maker: str, arguments: tuple[object, ...]) -> None:
    # A group, so that `close` also ends what it started.
    os.setpgid(0, 0)
    try:
        held = pkgutil.resolve_name(f"{__package__}.{maker}")(*arguments)
        pipe.send((None, None))
        while True:
            method, arguments = pipe.recv()
            pipe.send((None, getattr(held, method)(*arguments) if method else held))
    except EOFError:
        pass
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in place if frame.filename.startswith(str(Path(__file__).parent))][-1]
        pipe.send((f"{Path(ours.filename).name}:{ours.lineno}: {type(error).__name__}: {error}", None))
