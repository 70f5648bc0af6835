"""The module's exceptions and warnings."""

import re
import sys
import warnings

OWN_PACKAGES = ("sbfm", "sbfm_train")


def in_keywords(message: str) -> str:
    """Adds how Python spells the command's options that a message names."""
    outside_commands = re.sub(r"`sbfm[^`]*`", "", message)
    options = dict.fromkeys(re.findall(r"(?<![\w-])--([a-z][a-z-]*[a-z])\b", outside_commands))
    spelt = [f"--{it} is `{'settings' if it == 'set' else it.replace('-', '_')}=`" for it in options]
    return f"{message} (in Python, {', '.join(spelt)})" if spelt else message


class SbfmError(Exception):
    """The base of all that this module raises. `args[0]` is the message as the command would print it."""

    def __str__(self) -> str:
        return in_keywords(super().__str__())


class ConfigError(SbfmError, ValueError):
    """A config, a bundle or an option is not valid, or asks for what the bundle was not trained for."""


class DataError(SbfmError, ValueError):
    """A log cannot be read, or a sample does not fit the bundle."""


class UsageError(SbfmError, RuntimeError):
    """A call came at the wrong time or asked for what was not prepared, and changed nothing."""


class EngineError(SbfmError, RuntimeError):
    """The engine cannot start here, or failed. After a failed step, the next ones draw new particles."""


class RecordingError(SbfmError, OSError):
    """A recording cannot be created, read or finished."""


class SbfmWarning(UserWarning):
    """What the command would print after `warning:`."""


def warn(message: str) -> None:
    """Warns at the user's own line, however deep the call has gone."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in OWN_PACKAGES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, SbfmWarning, stacklevel=level)
