"""Time the lasso's theory for full covariance matrices, and print a Markdown table.

    python benchmarks/correlated_theory.py [--table FILE]

Times are CPU time on one thread. `--table` adds the covariance of the columns of a CSV file of
numbers without a header, such as MNIST's pixels, as it is and standardised.
"""

import argparse
import time

import numpy as np
from scipy.linalg import toeplitz
from threadpoolctl import threadpool_limits

import raysweep


def measure_prediction(covariance, n, lam_count):
    """Return the CPU seconds of `predict` for a signal with 30% nonzero entries."""
    rng, p = np.random.default_rng(0), len(covariance)
    beta = (rng.random(p) < 0.3) * rng.standard_normal(p) * 2 / n**0.5
    start = time.process_time()
    table = raysweep.predict(beta, n, f"log:0.05:5:{lam_count}", covariance=covariance)
    if set(table.status) != {"ok"}:
        raise RuntimeError(f"The theory did not converge at p = {p}.")
    return time.process_time() - start


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", help="a CSV file whose columns give a real covariance")
    options = parser.parse_args(argv)
    cases = {"AR(0.5)": (toeplitz(0.5 ** np.arange(900)), 1200, 30)}
    if options.table:
        X = np.loadtxt(options.table, delimiter=",")
        X = X[:, X.std(axis=0) > 0]
        cases["table"] = np.cov(X.T) / X.var(axis=0).mean(), 1000, 10
        cases["table, standardised"] = np.corrcoef(X.T), 1000, 10
    print("| covariance | p | λ | seconds |\n|---|---:|---:|---:|")
    with threadpool_limits(1):
        measure_prediction(toeplitz(0.5 ** np.arange(20)), 40, 2)  # Loads the kernels.
        for name, (covariance, n, lam_count) in cases.items():
            seconds = measure_prediction(covariance, n, lam_count)
            print(f"| {name} | {len(covariance)} | {lam_count} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
