"""`sbfm-train fit` learns a user's logs, `convert` reads them, and `MODEL` makes a shipped model."""

import signal
import sys
import warnings

from .reading import convert
from .runtime import TrainingError


def main() -> None:
    # A `kill` then clears up temporary folders, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _warn(message)
            if sys.argv[1:2] == ["convert"]:
                print(convert(sys.argv[2:]))
            else:
                # Importing PyTorch takes seconds, which `convert` should not wait for.
                from .commands import train

                train()
    except (TrainingError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        resumes = any(word not in ("fit", "convert") for word in sys.argv[1:2])
        sys.exit("stopped; the same command goes on from the last checkpoint" if resumes else "stopped")


def _warn(message: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
