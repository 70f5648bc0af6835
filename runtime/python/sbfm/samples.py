"""Samples with names or masks, taken apart for `Filter.step`. `src/samples.rs` reads plain ones itself."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .columns import as_array
from .errors import DataError
from .frames import Data, header, is_pandas, named_columns


def labelled(sample: Data) -> tuple[list[str] | None, Data]:
    """Returns the headers of a sample's cells, if it has any, and the cells."""
    if is_pandas(sample, "Series"):
        headers = [header(label, sample.attrs) for label in sample.index]
        is_named = any(isinstance(label, str | tuple) for label in sample.index)
        return headers if is_named else None, sample.to_numpy(dtype=object, na_value=np.nan)
    if hasattr(sample, "_asdict"):
        sample = sample._asdict()
    if isinstance(sample, Mapping) or (hasattr(sample, "keys") and not hasattr(sample, "columns")):
        return [str(label) for label in sample.keys()], [sample[label] for label in sample.keys()]  # noqa: SIM118
    named = named_columns(sample)
    return (None, sample) if named is None else ([name for name, _ in named], [cells for _, cells in named])


def numbers(cells: Data) -> NDArray[Any]:
    """Returns one flat array, with NaN for what is masked or absent."""
    if isinstance(cells, list | tuple) and cells:
        return np.concatenate(list(map(numbers, cells)))
    array = as_array(cells.to_numpy(na_value=np.nan) if is_pandas(cells, "Series", "DataFrame") else cells)
    if array.dtype.kind in "cmMV":
        raise DataError(f"a sample must be numbers, and not {array.dtype}")
    try:
        return np.array([np.nan]) if type(cells).__name__ == "NAType" else array.astype(np.float32).ravel()
    except (TypeError, ValueError) as error:
        raise DataError(f"a sample must be numbers: {error}") from error
