"""Time and peak memory of loading a table, for each format, long and wide.

    python benchmarks/tables.py --gigabytes 0.25 1

A size is that of the table in memory, at 8 bytes per value. Each load runs in a new process.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from bed_reader import to_bed

from raysweep.model.designs.table import Table
from raysweep.model.model import Model

SHORT_DIMENSION = 500
FORMATS = ("csv", "parquet", "npy", "bed")


def write_table(path: Path, row_count: int, column_count: int) -> None:
    """Write random genotypes to a .bed file, or else numbers of about 8 characters."""
    rng = np.random.default_rng(0)
    names = [f"x{j}" for j in range(column_count)]
    if path.suffix == ".bed":
        to_bed(path, rng.integers(0, 3, (row_count, column_count), dtype=np.int8))
    elif path.suffix == ".npy":
        np.save(path, rng.random((row_count, column_count)))
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(list(rng.random((column_count, row_count))), names), path)
    else:
        lines = [",".join(f"{x:.5f}" for x in row) + "\n" for row in rng.random((20, column_count))]
        with path.open("w") as file:
            file.write(",".join(names) + "\n")
            file.writelines(lines[i] for i in rng.integers(20, size=row_count))


def get_peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def measure_load(path: Path, include_twin: bool) -> list[tuple[float, float]]:
    """Return (CPU seconds, added peak GB) for loading, and optionally for building the twin."""
    initial_peak, start_time = get_peak_gigabytes(), time.process_time()
    table = Table(str(path))
    measurements = [(time.process_time() - start_time, get_peak_gigabytes() - initial_peak)]
    if include_twin:
        start_time = time.process_time()
        Model(table, 100, table.column_count).twin.create_population()
        measurements.append((time.process_time() - start_time, get_peak_gigabytes() - initial_peak))
    return measurements


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.25, 1])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    print("| step | shape | table, GB | file, GB | CPU, s | peak memory, GB |\n" + "|---" * 6 + "|")
    for file_format, is_wide, size in product(
        arguments.formats, (False, True), arguments.gigabytes
    ):
        long_dimension = round(size * 1e9 / 8 / SHORT_DIMENSION)
        row_count, column_count = (
            (SHORT_DIMENSION, long_dimension) if is_wide else (long_dimension, SHORT_DIMENSION)
        )
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"table.{file_format}")
            run_in_subprocess(write_table, path, row_count, column_count)
            sizes = f"{row_count:,} × {column_count:,} | {size:g} | {path.stat().st_size / 1e9:.2f}"
            measurements = run_in_subprocess(measure_load, path, file_format == "npy")
        for step, (seconds, peak) in zip((file_format, "twin"), measurements, strict=False):
            print(f"| {step} | {sizes} | {seconds:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    main()
