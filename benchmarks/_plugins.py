"""A design, an estimator and a metric as a user would write them."""

import numpy as np


def draw_cube(rng, n, p):
    return rng.uniform(-(3**0.5), 3**0.5, (n, p))


def fit_ridge(X, y, lam):
    values, vectors = np.linalg.eigh(X.T @ X)
    return (y @ X @ vectors / (values + len(X) * lam[:, None])) @ vectors.T


def compute_l1_error(beta_hat, beta, X, y):
    return np.abs(beta_hat - beta).sum()
