"""Time the group lasso over columns against skglm and celer, and print a Markdown table.

    python benchmarks/group_lasso.py [--quick]

Times are CPU time on one thread, for the squared loss and 30 values of λ from 5 to 0.05. The exact
minimisers come from celer at a tolerance of 1e-13. raysweep runs with its defaults, and each peer
at the loosest tolerance at which its risk is within 1e-4, relative, of theirs at every λ.
"""

import argparse
import math
from functools import partial

import numpy as np
from _path_peers import ACCURACY, compute_risk_error, measure_min_time, measure_time_at_accuracy
from threadpoolctl import threadpool_limits

import raysweep

LAM = np.geomspace(5, 0.05, 30)
CASES = (  # n, p, the group size, and the correlation of adjacent columns.
    (200, 300, 10, 0.0),
    (400, 200, 5, 0.8),
    (200, 1000, 4, 0.0),
    (2000, 1000, 10, 0.0),
    (1000, 3000, 10, 0.5),
)
TIMEOUT_FACTOR = 30
"""A peer is stopped at this multiple of raysweep's time."""


def draw_data(n, p, group_size, correlation):
    """Return Gaussian AR(1) rows, y with unit noise, and β0 with 30% of its groups non-zero."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + math.sqrt(1 - correlation**2) * X[:, j]
    is_nonzero = np.repeat(rng.random(p // group_size) < 0.3, group_size)
    beta = is_nonzero * rng.normal(0, 2 / math.sqrt(n), p)
    return X, X @ beta + rng.standard_normal(n), beta


def fit_celer(group_size, X, y, alphas, _, tol):
    from celer import celer_path

    groups = math.gcd(group_size, X.shape[1])  # The warm-up has fewer columns.
    options = {"tol": tol, "max_iter": 1000, "max_epochs": 10**6, "prune": 1}
    return celer_path(X, y, "grouplasso", alphas=alphas, groups=groups, **options)[1].T


def fit_skglm(group_size, X, y, alphas, _, tol):
    from skglm.datafits import QuadraticGroup
    from skglm.penalties import WeightedGroupL2
    from skglm.solvers import GroupBCD
    from skglm.utils.data import grp_converter

    indices, pointers = grp_converter(math.gcd(group_size, X.shape[1]), X.shape[1])
    datafit, weights = QuadraticGroup(pointers, indices), np.ones(len(pointers) - 1)
    solver = GroupBCD(max_iter=1000, tol=tol * alphas[-1], fit_intercept=False)
    coef, path = np.zeros(X.shape[1]), []
    for alpha in alphas:
        penalty = WeightedGroupL2(alpha, weights, pointers, indices)
        coef = solver.solve(X, y, datafit, penalty, coef, X @ coef)[0]
        path.append(coef.copy())
    return np.array(path)


def measure_case(n, p, group_size, correlation):
    """Return the table's row for one case."""
    X, y, beta = draw_data(n, p, group_size, correlation)
    alphas, penalty = LAM * math.sqrt(group_size / n), raysweep.GroupLasso(group_size)
    exact = fit_celer(group_size, np.asfortranarray(X), y, alphas, 1, 1e-13)
    risk = ((exact - beta) ** 2).sum(axis=1)
    raysweep.fit_path(X[:20], y[:20], LAM, penalty)  # Loads the kernels.
    seconds, path = measure_min_time(lambda: raysweep.fit_path(X, y, LAM, penalty), 1.0)
    error = compute_risk_error(path.coef, beta, risk)
    if set(path.status) != {"ok"} or not error <= ACCURACY:
        raise RuntimeError(f"n={n}, p={p}: a fit is not certified, or its error is {error:.1e}.")
    timeout = TIMEOUT_FACTOR * seconds
    peer_seconds = [
        measure_time_at_accuracy(partial(peer, group_size), X, y, alphas, 1, beta, risk, timeout)
        for peer in (fit_skglm, fit_celer)
    ]
    times = [f"{1e3 * x:,.0f}" if x <= timeout else f"> {1e3 * timeout:,.0f}" for x in peer_seconds]
    speedup = min(peer_seconds) / seconds
    cells = [f"{n:,} × {p:,}", group_size, correlation, f"{1e3 * seconds:,.1f}", *times]
    cells += [f"{speedup:.1f}×" if speedup < math.inf else f"> {TIMEOUT_FACTOR}×", f"{error:.0e}"]
    return f"| {' | '.join(map(str, cells))} |"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only the small sizes")
    arguments = parser.parse_args(argv)
    print(
        "| n × p | group size | correlation | raysweep, ms | skglm, ms | celer, ms | speed-up "
        "| our error |\n|---|---:|---:|---:|---:|---:|---:|---:|"
    )
    with threadpool_limits(1):
        for case in CASES[:3] if arguments.quick else CASES:
            print(measure_case(*case), flush=True)


if __name__ == "__main__":
    main()
