"""A bench for the sbfm runtime, in lockstep with a Python simulator."""

from .bench import Answer, Bench, Status
from .errors import BenchError
from .runtime import Runtime

__all__ = ["Answer", "Bench", "BenchError", "Runtime", "Status"]
