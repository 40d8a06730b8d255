"""Compare a learning curve on a 5,000 × 700 table with scikit-learn's `learning_curve`.

Both fit ridge with an intercept at 30 λ and n = 100, 200 and 400, on the same number of random
splits, and test on the other rows. raysweep is timed from the start of its process to the end, and
also simulates the twin, solves both theories and writes the report. scikit-learn uses all cores;
its time is proportional to the splits, so it is measured on fewer splits and scaled.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from _commands import print_table
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit, learning_curve
from sklearn.preprocessing import scale

import raysweep

SAMPLE_COUNTS = [100, 200, 400]
LAM = np.geomspace(0.001, 100, 30)


def make_table(row_count=5000, column_count=700):
    """Return skewed, correlated columns and a noisy linear target."""
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((row_count, 20)) @ rng.standard_normal((20, column_count))
    X = scale(np.exp(0.1 * factors) + rng.exponential(size=factors.shape))
    scores = scale(X @ rng.standard_normal(column_count))
    return X, scale(scores + 0.5 * rng.standard_normal(row_count))


def measure_raysweep(X, y, split_count):
    """Return the seconds, the peak memory of all processes, and the test errors by n and λ."""
    with tempfile.TemporaryDirectory() as directory:
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(Path(directory, "table.parquet"))
        overrides = "design=table design.table.path=table.parquet design.table.target=y"
        overrides += f" penalty=ridge replicates={split_count}"
        command = [sys.executable, "-m", "raysweep", *overrides.split(), f"n={SAMPLE_COUNTS}"]
        start_time, peak_bytes = time.perf_counter(), 0
        with psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak_bytes = max(peak_bytes, sum(x.memory_full_info().pss for x in family))
                time.sleep(0.5)
        seconds = time.perf_counter() - start_time
        summary = raysweep.load(Path(directory, "results")).summary.query("metric == 'test_error'")
    if summary["theory"].isna().any():
        raise RuntimeError("The study has no theory.")
    return seconds, peak_bytes, summary["mean"].to_numpy().reshape(len(SAMPLE_COUNTS), -1)


class SampleScaledRidge(Ridge):
    """Ridge whose `alpha` is raysweep's λ, so that one estimator serves every n."""

    def fit(self, X, y):
        fitted = Ridge(self.alpha * len(X)).fit(X, y)
        self.coef_, self.intercept_ = fitted.coef_, fitted.intercept_
        return self


def measure_sklearn(X, y, split_count):
    """Return the seconds, and the test errors by n, λ and split."""
    splits = ShuffleSplit(split_count, train_size=max(SAMPLE_COUNTS), random_state=0)
    options = {"train_sizes": SAMPLE_COUNTS, "cv": splits, "scoring": "neg_mean_squared_error"}
    learning_curve(SampleScaledRidge(), X, y, n_jobs=-1, **options)  # Starts the workers.
    start_time = time.perf_counter()
    scores = [learning_curve(SampleScaledRidge(x), X, y, n_jobs=-1, **options)[2] for x in LAM]
    return time.perf_counter() - start_time, -np.stack(scores, axis=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=400, help="raysweep's replicates")
    parser.add_argument("--peer-splits", type=int, default=16, help="the splits that are timed")
    options = parser.parse_args()
    X, y = make_table()
    seconds, peak_bytes, means = measure_raysweep(X, y, options.splits)
    peer_seconds, errors = measure_sklearn(X, y, options.peer_splits)
    standard_errors = errors.std(axis=2, ddof=1) / np.sqrt(options.peer_splits)
    if np.any(np.abs(errors.mean(axis=2) - means) > 5 * standard_errors):
        raise RuntimeError("scikit-learn's test errors are not raysweep's.")
    peer_seconds *= options.splits / options.peer_splits
    times = f"{seconds:.0f} s", f"{peer_seconds:,.0f} s", f"{peer_seconds / seconds:.1f}×"
    print_table(
        ["splits", "raysweep", "scikit-learn, scaled", "ratio", "raysweep's peak memory"],
        [(f"{options.splits}", *times, f"{peak_bytes / 1e9:.1f} GB")],
    )


if __name__ == "__main__":
    main()
