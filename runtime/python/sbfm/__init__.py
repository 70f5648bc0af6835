"""The sbfm runtime in Python: a filter for your own loop, forecasts of logs, and the reader of logs.

`docs/how-to/python.md` is the manual.
"""

from ._native import Answer, Standing, __version__
from .errors import ConfigError, DataError, EngineError, RecordingError, SbfmError, SbfmWarning, UsageError
from .filter import Filter
from .forecasts import Forecast, forecast
from .logs import Logs, read

__all__ = [
    "Answer",
    "ConfigError",
    "DataError",
    "EngineError",
    "Filter",
    "Forecast",
    "Logs",
    "RecordingError",
    "SbfmError",
    "SbfmWarning",
    "Standing",
    "UsageError",
    "__version__",
    "forecast",
    "read",
]
