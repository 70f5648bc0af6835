"""Logs that need a Python library. Each becomes arrays, whose meaning the one reader decides."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ..runtime import TrainingError
from .wanted import Wanted

if TYPE_CHECKING:
    from sbfm.frames import Labelled

HEAD_BYTES = 32
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ROS_MCAP = re.compile(rb"\x89MCAP0\r\n\x01.{8}\x04\0\0\0ros[12]", re.DOTALL)
"""An MCAP file starts with its profile. Our own recordings have none."""


@dataclass(frozen=True)
class Container:
    title: str
    extra: str
    """The extra of sbfm-train that installs its library, and the module here that calls that."""

    def load(self, path: Path, wanted: Wanted) -> "Labelled | NDArray[Any]":
        """Returns the header and the cells of each column, or one array of episodes."""
        try:
            path.stat()
            log: Labelled | NDArray[Any] = importlib.import_module(f".{self.extra}", __name__).load(
                path, wanted
            )
            return log
        except ModuleNotFoundError as error:
            raise TrainingError(
                f"{path} is {self.title}, which needs `{str(error.name).partition('.')[0]}`; "
                f"in a clone of sbfm, run: pip install './models/train[{self.extra}]'"
            ) from error
        except TrainingError as error:
            raise TrainingError(f"in {path}: {error}") from error
        # Given a damaged file, these libraries raise errors of almost any type.
        except Exception as error:
            advice = "; if it was cut short, `mcap recover` may mend it" * (path.suffix == ".mcap")
            raise TrainingError(
                f"cannot read {path} as {self.title}: {error or type(error).__name__}{advice}"
            ) from error


HDF5 = Container("an HDF5 file", "hdf5")
MAT = Container("a MAT file", "mat")
BAG = Container("a ROS bag", "ros")
BY_SUFFIX = {".h5": HDF5, ".hdf5": HDF5, ".hdf": HDF5, ".mat": MAT, ".db3": BAG, ".bag": BAG}


def of(path: Path) -> Container | None:
    """Returns None for a file that the runtime's reader should open itself."""
    if path.is_dir():
        if (path / "metadata.yaml").exists():
            return BAG
        if files := sorted([*path.glob("*.db3"), *path.glob("*.mcap")]):
            raise TrainingError(f"{path} has no metadata.yaml; give its files instead, such as {files[0]}")
        return None
    if (container := BY_SUFFIX.get(path.suffix.lower())) or not path.is_file():
        return container
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return HDF5 if head.startswith(HDF5_SIGNATURE) else BAG if ROS_MCAP.match(head) else None
