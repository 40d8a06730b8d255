"""Orthonormal bases of the coefficients in which the per-row equations are better conditioned."""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array


class ReducedTable(NamedTuple):
    """A table in an orthonormal basis that contains β̂.

    Attributes:
        X: The table in that basis.
        signals: The placements of β0 in that basis, or None for a real target.
        l1_factors: The factor of the ℓ1 penalty on each coordinate, as a column.
        coordinates: For each original column, the coordinate that is 0 exactly if it is.
    """

    X: Array
    signals: Array | None
    l1_factors: Array
    coordinates: Array


def rotate_columns(X: Array, signals: Array | None) -> ReducedTable:
    """Use the right singular vectors of X, without its null space. This is exact for ridge.

    At most N columns remain, and they are orthogonal, which keeps single precision accurate.
    """
    N, p = X.shape
    eigenvalues, vectors = np.linalg.eigh(X @ X.T if p > N else X.T @ X)
    is_included = eigenvalues > 1e-12 * eigenvalues[-1]
    singular_values, vectors = np.sqrt(eigenvalues[is_included]), vectors[:, is_included]
    if signals is not None:
        signals = (vectors / singular_values).T @ (X @ signals) if p > N else vectors.T @ signals
    rotated = vectors * singular_values if p > N else X @ vectors
    return ReducedTable(rotated, signals, np.zeros((rotated.shape[1], 1)), np.zeros(p, int))


def merge_duplicate_columns(X: Array, signals: Array | None) -> ReducedTable:
    """Use one coordinate for each set of columns that are equal up to sign.

    The solvers give such columns equal coefficients. Left apart, they would have no fixed point
    under the lasso, since each can take over the coefficient of the others at no cost.
    """
    hashes = np.random.default_rng(0).standard_normal((2, len(X))) @ X
    signs = np.where(hashes[0] < 0, -1.0, 1.0)
    order = np.argsort(signs * hashes[0])
    differences = np.diff((signs * hashes)[:, order], prepend=-np.inf)
    is_first = np.abs(differences).max(axis=0) > 1e-9 * len(X) ** 0.5
    coordinates = np.empty(X.shape[1], int)
    coordinates[order] = np.cumsum(is_first) - 1
    factors, representatives = np.sqrt(np.bincount(coordinates)), order[is_first]
    if signals is not None:
        sums = np.add.reduceat((signs[:, None] * signals)[order], np.flatnonzero(is_first))
        signals = sums / factors[:, None]
    merged = X[:, representatives] * (signs[representatives] * factors)
    return ReducedTable(merged, signals, factors[:, None], coordinates)
