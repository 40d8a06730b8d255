"""Tables for the tests of the per-row equations, and a plain simulation to compare with."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_digits

import raysweep
from raysweep.model.designs.rotation import rotate_table
from raysweep.model.noise import Noise
from raysweep.model.table_model import TableModel


def standardize(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


@cache
def load_pixels(row_count=None):
    X, digit = (values[:row_count] for values in load_digits(return_X_y=True))
    return X[:, X.std(axis=0) > 0], digit


def build_digits_table(
    labels, n=120, row_count=None, placement_count=1, noise=None, min_frequency=0, **fields
):
    """Return digits with the digit or its parity as the target, or with simulated labels."""
    pixels, digit = load_pixels(row_count)
    pixels = pixels[:, np.mean(pixels > 0, axis=0) >= min_frequency]
    table = TableModel(n, standardize(pixels), False, False, labels)
    if labels in ("numeric", "classes"):
        target = standardize(digit) if labels == "numeric" else np.where(digit % 2, 1.0, -1.0)
        return replace(table, **({"target": target} | fields))
    p, rng = pixels.shape[1], np.random.default_rng(0)
    signal = 2 * (np.arange(p) < p // 4) / p**0.5
    signals = np.column_stack([rng.permutation(signal) for _ in range(placement_count)])
    mixture = (noise or Noise(scale=0.5)).build_mixture(n) if labels == "linear" else None
    return replace(table, signals=signals, noise=mixture, **fields)


def rotate_rows(table, rng):
    """Return one draw of the twin of `table`."""
    if table.labels == "numeric":
        rotated = rotate_table(np.column_stack([table.X, table.target]), rng)
        return replace(table, X=rotated[:, :-1], target=rotated[:, -1])
    X = table.X.copy()
    for rows in (
        [table.target == y for y in (-1, 1)] if table.labels == "classes" else [slice(None)]
    ):
        X[rows] = rotate_table(X[rows] - X[rows].mean(axis=0), rng) + X[rows].mean(axis=0)
    return replace(table, X=X)


def simulate_table(table, loss, penalty, lam, replicate_count):
    """Return the mean and the standard error of each metric, as arrays over `lam`."""
    rng, samples = np.random.default_rng(1), []
    for replicate in range(replicate_count):
        if table.is_gaussian and replicate % 2 == 0:
            table = rotate_rows(table, rng)
        samples.append(_simulate_replicate(table, loss, penalty, np.array(lam), replicate, rng))
    stacked = {name: np.array([sample[name] for sample in samples]) for name in samples[0]}
    return {name: (x.mean(0), x.std(0) / replicate_count**0.5) for name, x in stacked.items()}


def _simulate_replicate(table, loss, penalty, lam, replicate, rng):
    X, n, y = table.X, table.n, table.target
    rows = rng.choice(len(X), n, replace=table.replace)
    if y is None:
        beta = table.signals[:, replicate % table.signals.shape[1]]
        truth = X @ beta
    labels = [_draw_labels(table, truth[i], rng) if y is None else y[i] for i in (rows, ...)]
    path = raysweep.fit_path(X[rows], labels[0], lam, penalty, loss, table.intercept)
    scores = path.coef @ X.T + path.intercept[:, None]
    is_numeric = table.labels in ("linear", "numeric")
    train_errors, test_errors = (
        (z - label) ** 2 if is_numeric else (1 - np.sign(z * label)) / 2
        for z, label in zip((scores[:, rows], scores), labels, strict=True)
    )
    l1, l2 = np.abs(path.coef).sum(axis=1) / n**0.5, (path.coef**2).sum(axis=1) / 2
    # The theory of ridge ignores the exact 0 that an intercept gives a constant column of a sample.
    a, is_selected = penalty.l1_ratio, (path.coef != 0) | (penalty.l1_ratio == 0)
    values = {
        "test_error": np.delete(test_errors, rows, axis=1).mean(axis=1),
        "train_error": train_errors.mean(axis=1),
        "objective": loss.value(labels[0], scores[:, rows]).mean(1) + lam * (a * l1 + (1 - a) * l2),
        "support": is_selected.mean(axis=1),
    }
    if y is None:
        false_count = is_selected[:, beta == 0].sum(axis=1)
        values["estimation_risk"] = ((path.coef - beta) ** 2).sum(axis=1)
        values["prediction_risk"] = ((scores - truth) ** 2).mean(axis=1)
        values["true_discovery_rate"] = is_selected[:, beta != 0].mean(axis=1)
        values["false_discovery_rate"] = false_count / is_selected.sum(axis=1).clip(1)
    return values


def _draw_labels(table, scores, rng):
    if table.labels == "linear":
        noise = table.noise
        components = rng.choice(len(noise.weights), len(scores), p=noise.weights)
        return scores + rng.normal(noise.means[components], noise.scales[components])
    if table.labels == "sign":
        return np.sign(scores)
    return np.where(rng.random(len(scores)) < expit(scores), 1.0, -1.0)
