"""Training and export of bundles for the sbfm runtime. Flow time is 1 at noise and 0 at data."""

from .fitting.function import Fitted, fit
from .reading import read
from .runtime import TrainingError

__all__ = ["Fitted", "TrainingError", "fit", "read"]
