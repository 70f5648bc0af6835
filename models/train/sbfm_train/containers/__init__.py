"""Logs that need a Python library. Each becomes arrays, whose meaning the one reader decides."""

import importlib
import re
from dataclasses import dataclass
from pathlib import Path

from ..runtime import TrainingError

HEAD_BYTES = 32
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
ROS_MCAP = re.compile(rb"\x89MCAP0\r\n\x01.{8}\x04\0\0\0ros[12]", re.DOTALL)
"""An MCAP file starts with its profile. Our own recordings have none."""


@dataclass(frozen=True)
class Container:
    title: str
    extra: str
    """The extra of sbfm-train that installs its library, and the module here that calls that."""

    def load(self, path: Path, named: list[str]) -> object:
        """Returns a log for `sbfm.read`. `named` are the columns that are asked for, if any are."""
        try:
            path.stat()
            return importlib.import_module(f".{self.extra}", __name__).load(path, named)
        except ModuleNotFoundError as error:
            raise TrainingError(
                f"{path} is {self.title}, which needs `{str(error.name).partition('.')[0]}`; "
                f"in a clone of sbfm, run: pip install './models/train[{self.extra}]'"
            ) from error
        except TrainingError as error:
            raise TrainingError(f"in {path}: {error}") from error
        # Given a damaged file, these libraries raise errors of almost any type.
        except Exception as error:
            raise TrainingError(
                f"cannot read {path} as {self.title}: {error or type(error).__name__}"
            ) from error


HDF5 = Container("an HDF5 file", "hdf5")
MAT = Container("a MAT file", "mat")
BAG = Container("a ROS bag", "ros")
BY_SUFFIX = {".h5": HDF5, ".hdf5": HDF5, ".hdf": HDF5, ".mat": MAT, ".db3": BAG, ".bag": BAG}


def of(path: Path) -> Container | None:
    """Returns None for a file that the runtime's reader should open itself."""
    if path.is_dir():
        return BAG if (path / "metadata.yaml").exists() else None
    if (container := BY_SUFFIX.get(path.suffix.lower())) or not path.is_file():
        return container
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return HDF5 if head.startswith(HDF5_SIGNATURE) else BAG if ROS_MCAP.match(head) else None
