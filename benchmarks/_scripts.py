"""The functional experiment as a researcher would script it, with no raysweep."""

import warnings

import numpy as np
from scipy.linalg import eigh
from sklearn.linear_model import Lasso, Ridge, lasso_path


def draw_design(rng, n, scales, is_gaussian):
    p = len(scales)
    if is_gaussian:
        return rng.standard_normal((n, p)) * scales
    signs = 2 * rng.integers(2, size=(n, p), dtype=np.int8) - 1
    switches = rng.integers(2, size=(n, p // 10), dtype=np.int8).repeat(10, axis=1)
    return signs * switches * (np.sqrt(2) * scales)


def fit_careful(X, y, lam, tol):
    """Share one Gram matrix between `lasso_path` and `eigh`. `lam` must decrease."""
    n, gram, Xy = len(y), X.T @ X, X.T @ y
    options = {"precompute": gram, "Xy": Xy, "copy_X": False, "check_input": False}
    lasso = lasso_path(X, y, alphas=lam / np.sqrt(n), tol=tol, max_iter=10**6, **options)[1].T
    values, vectors = eigh(gram, driver="evd", check_finite=False)
    return lasso, (Xy @ vectors / (values + n * lam[:, None])) @ vectors.T


def fit_usual(X, y, lam, tol):
    """Fit one scikit-learn estimator for each λ."""
    n, options = len(y), {"fit_intercept": False}
    with warnings.catch_warnings(action="ignore"):
        lasso = [Lasso(x / np.sqrt(n), tol=tol, max_iter=10**6, **options).fit(X, y) for x in lam]
    ridge = [Ridge(n * x, **options).fit(X, y) for x in lam]
    return [np.array([model.coef_ for model in models]) for models in (lasso, ridge)]


def compute_metrics(X, y, beta, scales, lam, coef, l1_ratio):
    error, selected, n = coef - beta, coef != 0, len(y)
    train_error = ((y - coef @ X.T) ** 2).mean(axis=1)
    penalty = np.abs(coef).sum(axis=1) / np.sqrt(n) if l1_ratio else (coef**2).sum(axis=1) / 2
    selected_count, true_positives = selected.sum(axis=1), selected[:, beta != 0].sum(axis=1)
    risks = (error**2).sum(axis=1), error**2 @ scales**2, np.abs(error).max(axis=1)
    rates = (
        true_positives / np.count_nonzero(beta),
        (selected_count - true_positives) / np.maximum(selected_count, 1),
    )
    return [
        *risks,
        train_error,
        train_error / 2 + lam * penalty,
        selected_count / len(beta),
        *rates,
    ]


def simulate_replicates(fit, replicates, n, beta, scales, lam, tol):
    """Return every metric, indexed by replicate, design or twin, lasso or ridge, metric and λ."""
    results = []
    for replicate in replicates:
        rng = np.random.default_rng(replicate)
        noise = rng.standard_normal(n)
        for is_gaussian in False, True:
            X = draw_design(rng, n, scales, is_gaussian)
            y = X @ beta + noise
            for l1_ratio, coef in zip((1, 0), fit(X, y, lam, tol), strict=True):
                results.append(compute_metrics(X, y, beta, scales, lam, coef, l1_ratio))
    return np.reshape(results, (len(replicates), 2, 2, -1, len(lam)))
