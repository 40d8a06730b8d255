"""The CPU time of `tune=cv` against scikit-learn's `LassoCV`, on the same folds and grid.

Both times include the fit to the whole sample: a path for raysweep, one λ for `LassoCV`. Its `tol`
is the largest at which its cross-validation errors are within `--accuracy` of the exact ones.
"""

import argparse
import time
from functools import partial

import numpy as np
from sklearn.linear_model import LassoCV
from threadpoolctl import threadpool_limits

from raysweep.config.spec import build_spec
from raysweep.metrics.cross_validation import CvError
from raysweep.metrics.fit import Draw, Fit
from raysweep.solvers.problem import Problem

TOLERANCES = [10.0**-exponent for exponent in range(3, 13)]
MIN_TOTAL_SECONDS = 0.5


def measure_seconds(function):
    """Return the minimum CPU seconds of `function` over at least two calls."""
    seconds = []
    while len(seconds) < 2 or sum(seconds) < MIN_TOTAL_SECONDS:
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return min(seconds)


def run_raysweep(cell, population, sample):
    problem = Problem(sample.X, sample.y, sample.n)
    path = cell.estimator.fit(problem, cell.lam[::-1].copy())
    draw, is_ok = Draw(cell.model, population, 0, sample, problem), np.ones(len(cell.lam), bool)
    fit = Fit(draw, cell.estimator, cell.lam, path.coef[::-1], path.intercept[::-1], is_ok)
    return CvError().compute(fit)


def run_sklearn(cell, sample, tol):
    alphas = cell.lam / np.sqrt(sample.n)
    model = LassoCV(alphas=alphas, cv=5, fit_intercept=False, tol=tol, max_iter=10**6)
    return model.fit(sample.X, sample.y).mse_path_.mean(axis=1)[::-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=["500x300", "2000x1200"])
    parser.add_argument("--accuracy", type=float, default=1e-6)
    parser.add_argument("overrides", nargs="*", help="keys of the study, such as covariance=ar1")
    arguments = parser.parse_args()
    print("| n × p | raysweep | LassoCV | tol | ratio | ratio at the default tol |")
    print("|---" * 6 + "|")
    for shape in arguments.shapes:
        n, p = shape.split("x")
        spec = build_spec([f"n={n}", f"p={p}", "penalty=lasso", *arguments.overrides], {})
        cell = spec.plan.requested_cells[0]
        population = cell.model.create_population()
        sample = population.draw_sample(0)
        exact = run_raysweep(cell, population, sample)
        for tol in TOLERANCES:
            if np.abs(run_sklearn(cell, sample, tol) / exact - 1).max() <= arguments.accuracy:
                break
        else:
            raise RuntimeError(f"At {shape}, no tol of LassoCV reproduces cv_error.")
        seconds = measure_seconds(partial(run_raysweep, cell, population, sample))
        matched, default = (
            measure_seconds(partial(run_sklearn, cell, sample, x)) for x in (tol, LassoCV().tol)
        )
        times = f"{1000 * seconds:,.1f} ms | {1000 * matched:,.1f} ms | {tol:g}"
        print(f"| {n} × {p} | {times} | {matched / seconds:.1f} | {default / seconds:.1f} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
