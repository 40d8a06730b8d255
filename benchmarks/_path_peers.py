"""The paths of peer libraries, each timed at the loosest tolerance that reaches `ACCURACY`.

As a script, this module times adelie on request, in an interpreter without raysweep. Each peer
minimises ‖y − Xβ‖²/2n + α(r‖β‖₁ + (1 − r)‖β‖²/2). Converting X to its layout is not timed.
"""

import json
import math
import multiprocessing
import signal
import sys
import time
import warnings

import numpy as np

ACCURACY = 1e-4


def convert_parameters(X, lam, l1_ratio):
    """Return the peers' α and r for raysweep's `lam` and `l1_ratio`."""
    weight = l1_ratio / math.sqrt(len(X)) + 1 - l1_ratio
    return lam * weight, 1 - (1 - l1_ratio) / weight


def fit_scikit_learn(X, y, alphas, r, tol, precompute=False):
    from sklearn.linear_model import enet_path

    gram, Xy = ((X.T @ X), y @ X) if precompute else (False, None)
    options = {"precompute": gram, "Xy": Xy, "copy_X": False, "check_input": False}
    return enet_path(X, y, l1_ratio=r, alphas=alphas, tol=tol, max_iter=10**6, **options)[1].T


def fit_scikit_learn_gram(X, y, alphas, r, tol):
    return fit_scikit_learn(X, y, alphas, r, tol, precompute=True)


def fit_lars(X, y, alphas, r, tol):
    """Return scikit-learn's exact lasso path, interpolated between its knots."""
    from sklearn.linear_model import lars_path

    knots, _, coef = lars_path(
        X, y, Gram="auto", alpha_min=alphas[-1], method="lasso", max_iter=10**6
    )
    if len(knots) == 1:
        return np.zeros((len(alphas), X.shape[1]))
    k = np.searchsorted(-knots, -alphas).clip(1, len(knots) - 1)
    fraction = ((knots[k - 1] - alphas) / (knots[k - 1] - knots[k])).clip(0, 1)
    return (coef[:, k - 1] * (1 - fraction) + coef[:, k] * fraction).T


def fit_skglm(X, y, alphas, r, tol):
    from skglm.datafits import Quadratic
    from skglm.penalties import L1, L1_plus_L2
    from skglm.solvers import AndersonCD

    penalty = L1(alphas[0]) if r == 1 else L1_plus_L2(alphas[0], r)
    solver = AndersonCD(max_iter=1000, tol=tol * alphas[-1], fit_intercept=False)
    return solver.path(X, y, Quadratic(), penalty, alphas)[1].T


def fit_celer(X, y, alphas, r, tol):
    from celer import celer_path

    return celer_path(X, y, "lasso", alphas=alphas, l1_ratio=r, tol=tol, max_iter=1000, prune=1)[
        1
    ].T


def fit_adelie(X, y, alphas, r, tol):
    from adelie import glm, grpnet

    options = {"early_exit": False, "intercept": False, "progress_bar": False, "max_iters": 10**7}
    state = grpnet(X, glm.gaussian(y), alpha=r, lmda_path=alphas, tol=tol**2, **options)
    return state.betas.toarray()


def measure_min_time(function, total_seconds=0.25):
    """Return the minimum CPU time of repeated calls of `function`, in seconds, and its result."""
    times = []
    while sum(times) < total_seconds and len(times) < 200:
        start = time.thread_time()
        result = function()
        times.append(time.thread_time() - start)
    return min(times), result


def compute_risk_error(coef, beta, risk):
    """Return the largest relative error of the estimation risk along the path."""
    if len(coef) != len(risk):
        return math.inf
    return float(np.abs(((coef - beta) ** 2).sum(axis=1) / risk - 1).max())


def search_tolerance(try_tolerance, cap):
    """Return the seconds at the loosest tolerance that is accurate, or infinity beyond `cap`.

    `try_tolerance` returns the seconds and the error. The tolerance falls from 3e-2 in half
    decades, or in whole ones while the error is over 30 times `ACCURACY`.
    """
    tol = 10**-1.5
    while tol > 1e-13:
        seconds, error = try_tolerance(tol)
        if seconds > cap:
            break
        if error <= ACCURACY:
            return seconds
        tol /= 10 if error > 30 * ACCURACY else 10**0.5
    return math.inf


def measure_time_at_accuracy(peer, X, y, alphas, r, beta, risk, cap):
    """Return the peer's CPU seconds at `ACCURACY`, or infinity if they exceed `cap`."""
    X, r = np.asfortranarray(X), float(r)
    with warnings.catch_warnings(action="ignore"):
        peer(np.asfortranarray(X[:10, :10]), y[:10].copy(), alphas[-1:], r, 1e-2)  # Warm-up.
    context = multiprocessing.get_context("fork")
    seconds = context.RawValue("d", math.inf)

    def try_tolerance(tol):
        # The signal terminates this child process, even inside compiled code.
        signal.setitimer(signal.ITIMER_PROF, 1.1 * cap + 0.05)
        start = time.thread_time()
        coef = peer(X, y, alphas, r, tol)
        elapsed = time.thread_time() - start
        signal.setitimer(signal.ITIMER_PROF, 0)
        error = compute_risk_error(coef, beta, risk)
        if elapsed < 0.5 and (error <= ACCURACY or elapsed > cap):
            elapsed = min(elapsed, measure_min_time(lambda: peer(X, y, alphas, r, tol), 0.05)[0])
        return elapsed, error

    def run_search():
        warnings.simplefilter("ignore")
        seconds.value = search_tolerance(try_tolerance, cap)

    child = context.Process(target=run_search)
    child.start()
    child.join()
    if child.exitcode not in (0, -signal.SIGPROF):
        raise RuntimeError(f"{peer.__name__} failed with exit status {child.exitcode}.")
    return seconds.value


if __name__ == "__main__":
    for line in sys.stdin:  # Each line names a file with the arguments of the timing function.
        with np.load(line.strip()) as arguments:
            print(json.dumps(measure_time_at_accuracy(fit_adelie, **arguments)), flush=True)
