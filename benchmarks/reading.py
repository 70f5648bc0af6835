"""Times `sbfm convert` on large logs, beside the libraries that only load the same files.

It needs pandas, polars and pyarrow.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

REPEATS = 5
SENSORS = 8


def write_logs(folder: Path, rows: int) -> dict[str, Path]:
    random = np.random.default_rng(0)
    wide = pl.DataFrame(
        {"time": np.arange(rows) / 1000} | {name: random.normal(size=rows) for name in "abcd"}
    )
    dates = pl.Series("time", (1_770_000_000_000 + 10 * np.arange(rows)).astype("datetime64[ms]"))
    names = pl.Series("name", [f"sensor{at}" for at in range(SENSORS)]).gather(np.arange(rows) % SENSORS)
    long = pl.DataFrame([dates.gather(np.arange(rows) // SENSORS), names, wide["a"].alias("value")])
    files = {kind: folder / f"{kind}.csv" for kind in ("numbers", "dates", "long")}
    for frame, path in zip((wide, wide.with_columns(dates), long), files.values(), strict=True):
        frame.write_csv(path, float_precision=5)
    wide.write_parquet(folder / "numbers.parquet")
    return files | {"parquet": folder / "numbers.parquet"}


def with_sbfm(_: str, path: Path) -> None:
    subprocess.run(["sbfm", "convert", path], check=True, capture_output=True)


def with_pandas(kind: str, path: Path) -> None:
    dated = [] if kind == "numbers" else ["time"]
    frame = pd.read_parquet(path) if kind == "parquet" else pd.read_csv(path, parse_dates=dated)
    wide = (
        frame.pivot(index="time", columns="name", values="value")
        if kind == "long"
        else frame.set_index("time")
    )
    wide.to_numpy(np.float32)


def with_polars(kind: str, path: Path) -> None:
    frame = (
        pl.read_parquet(path) if kind == "parquet" else pl.read_csv(path, try_parse_dates=kind != "numbers")
    )
    wide = frame.pivot("name", index="time", values="value") if kind == "long" else frame
    wide.drop("time").cast(pl.Float32).to_numpy(order="c")


def least_s(read: Callable[[str, Path], None], kind: str, path: Path) -> float:
    def once_s() -> float:
        start_s = time.perf_counter()
        read(kind, path)
        return time.perf_counter() - start_s

    return min(once_s() for _ in range(REPEATS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    print("| File | Rows | sbfm, s | polars, s | pandas, s |\n|---|---|---|---|---|")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            for kind, path in write_logs(Path(folder), rows).items():
                times_s = [least_s(read, kind, path) for read in (with_sbfm, with_polars, with_pandas)]
                print(
                    f"| {kind} | {rows:,} | {' | '.join(f'{each_s:.2f}' for each_s in times_s)} |", flush=True
                )


if __name__ == "__main__":
    main()
