"""The empirical distribution of the columns as weighted atoms, one per distinct column."""

import numpy as np

from raysweep.arrays import Array

Atoms = tuple[Array, Array]
"""A discrete distribution: its atoms along the first axis, and their weights, which sum to 1."""


def find_atoms(table: Array) -> Atoms:
    """Return the distinct rows of `table` in lexicographic order, and the fraction of each."""
    ordered = table[np.lexsort(table.T[::-1])]
    starts = np.flatnonzero(np.r_[True, (ordered[1:] != ordered[:-1]).any(axis=1)])
    return ordered[starts], np.diff(np.r_[starts, len(table)]) / len(table)


def merge_atoms(atoms: Atoms, max_count: int) -> Atoms:
    """Replace clusters of similar atoms by their means, leaving at most about `max_count` atoms.

    Zeros merge only with zeros. Each iteration bisects every cluster along its coordinate of
    greatest variance, measured on an asinh scale to separate values of different magnitude.
    """
    table, weights = atoms
    if len(table) <= max_count:
        return atoms
    unit = np.array([np.quantile(np.abs(x[x != 0]), 0.1) if x.any() else 1.0 for x in table.T])
    positions = np.arcsinh(table / unit)
    cluster = np.unique(table == 0, axis=0, return_inverse=True)[1].ravel()

    def compute_means(values: Array) -> Array:
        sums = [np.bincount(cluster, weights * column) for column in values.T]
        return np.column_stack(sums) / np.bincount(cluster, weights)[:, None]

    for _ in range(40):
        if 2 * (cluster.max() + 1) > max_count:
            break
        offsets = positions - compute_means(positions)[cluster]
        split_axis = compute_means(offsets**2).argmax(axis=1)[cluster]
        is_above_mean = offsets[np.arange(len(table)), split_axis] > 0
        cluster = np.unique(2 * cluster + is_above_mean, return_inverse=True)[1]
    return compute_means(table), np.bincount(cluster, weights)


def stack_placements(signals: Array, *columns: Array) -> Array:
    """Return a table with one row per placement and column: the signal, then `columns`."""
    entries = signals.reshape(len(signals) * signals.shape[1], -1)
    return np.column_stack([entries, *(np.tile(column, len(signals)) for column in columns)])


def sample_placements(signals: Array, count: int, seed: int) -> Array:
    """Return `count` of `signals` in a random order, or `signals` itself if there is only one."""
    if len(signals) == 1:
        return signals
    return signals[np.resize(np.random.default_rng(seed).permutation(len(signals)), count)]


def sample_indices(weights: Array, count: int, shift: float = 0.5) -> Array:
    """Return `count` atom indices by systematic sampling, in proportion to `weights`."""
    indices = np.searchsorted(np.cumsum(weights), (np.arange(count) + shift) / count)
    return np.minimum(indices, len(weights) - 1)
