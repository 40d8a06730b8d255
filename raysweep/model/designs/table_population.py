"""Populations that resample a table, and evaluate a fit on the rows that were not drawn.

In formulas, T is the standardised table and N its number of rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.model.covariances import MAX_DENSE_COLUMNS
from raysweep.model.designs.rotation import TableRotations, get_rotation_indices, rotate_table
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population, Sample
from raysweep.model.sigma import DenseSigma, EmpiricalSigma, compute_quadratic_form
from raysweep.model.streams import RandomStreams
from raysweep.model.table_model import TableModel
from raysweep.readers.standardised import StandardisedTable

MAX_HOLDOUT_ROWS = 5000
"""Misclassification is measured on at most this many of the unseen rows, chosen at random."""


@dataclass(frozen=True, eq=False)
class TableArrays:
    """The columns of a centred table that a model uses, their covariance, and the target."""

    values: Array
    sigma: DenseSigma | EmpiricalSigma
    target: Array | None
    has_classes: bool

    @cached_property
    def target_covariances(self) -> Array:
        return self.target @ self.values / len(self.values)


@lru_cache(maxsize=8)
def select_columns(table: StandardisedTable, p: int) -> TableArrays:
    T = np.ascontiguousarray(table.values[:, :p])
    if p > min(len(T), MAX_DENSE_COLUMNS):
        return TableArrays(T, EmpiricalSigma(T), table.target, table.has_classes)
    matrix = T.T @ T / len(T)
    np.fill_diagonal(matrix, 1)
    return TableArrays(T, DenseSigma(matrix), table.target, table.has_classes)


def rotate_once(arrays: TableArrays, seed: int) -> TableArrays:
    rng = RandomStreams(seed)("rotation", *arrays.values.shape)
    return replace(arrays, values=rotate_table(arrays.values, rng))


@lru_cache(maxsize=2)
def _create_rotations(arrays: TableArrays, seed: int) -> TableRotations:
    return TableRotations(arrays.values, arrays.target, arrays.has_classes, seed)


class TablePopulation(Population):
    """Tables with equal N draw the same row indices, which pairs a table with its twin."""

    is_gaussian = False

    def __init__(self, parameters: ModelParameters, arrays: TableArrays, replace: bool) -> None:
        super().__init__(parameters, arrays.sigma)
        self.arrays, self.replace, self.has_iid_rows = arrays, replace, replace

    def get_table(self, replicate: int) -> tuple[Array, Any]:
        """Return the table from which the replicate draws its rows, and its target or None."""
        return self.arrays.values, self.arrays.target

    def _draw_indices(self, replicate: int) -> Array:
        N, n = len(self.arrays.values), self.parameters.n
        rng = RandomStreams(self.parameters.seed, replicate)("row numbers", N, n)
        return rng.integers(N, size=n) if self.replace else rng.choice(N, n, replace=False)

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        assert streams.replicate is not None
        return self.get_table(streams.replicate)[0].take(self._draw_indices(streams.replicate), 0)

    def draw_sample(self, replicate: int) -> Sample:
        if self.arrays.target is None:
            return super().draw_sample(replicate)
        (T, target), indices = self.get_table(replicate), self._draw_indices(replicate)
        return Sample(T.take(indices, axis=0), target[indices], self.parameters.n)

    def draw_holdout(self, replicate: int) -> tuple[Array, Array]:
        (T, target), seen = self.get_table(replicate), np.unique(self._draw_indices(replicate))
        ranks = np.arange(min(unseen_count := len(T) - len(seen), MAX_HOLDOUT_ROWS))
        if unseen_count > MAX_HOLDOUT_ROWS:
            rng = RandomStreams(self.parameters.seed, replicate, is_holdout=True)("row numbers")
            ranks = rng.choice(unseen_count, MAX_HOLDOUT_ROWS, replace=False)
        # The unseen row of a given rank follows every seen row with at most that many before it.
        indices = ranks + np.searchsorted(seen - np.arange(len(seen)), ranks, side="right")
        X = T.take(indices, axis=0)
        if target is None:
            return X, self.draw_test_targets(X @ self.get_beta(replicate), replicate)
        return X, (1 + target[indices]) / 2

    def compute_unseen_error(self, replicate: int, coef: Array, intercept: Array) -> Array:
        """Subtract the drawn rows' errors from the whole table's, which follows from Σ."""
        (T, target), seen = self.get_table(replicate), np.unique(self._draw_indices(replicate))
        if target is not None:
            errors, seen_labels = coef, target[seen]
            table_error = 1 - 2 * coef @ self.arrays.target_covariances
        else:
            errors, seen_labels, table_error = coef - self.get_beta(replicate), 0, 0
        errors = np.moveaxis(errors, 1, -1)  # The columns follow the outputs, if there are any.
        table_error += compute_quadratic_form(self.sigma, errors) + intercept**2
        residuals = errors @ T.take(seen, axis=0).T + intercept[..., None] - seen_labels
        unseen_total = np.maximum(len(T) * table_error - np.vecdot(residuals, residuals), 0)
        return unseen_total.reshape(len(coef), -1).sum(axis=1) / (len(T) - len(seen))

    def get_asymptotic_model(self) -> TableModel | str:
        parameters, (T, target) = self.parameters, self.get_table(0)
        settings = parameters.n, T, self.replace, self.is_gaussian
        if target is not None:
            return TableModel(
                *settings, "classes" if self.arrays.has_classes else "numeric", target
            )
        if parameters.outputs > 1:
            return "The theory for a table needs one output."
        labels: Any = parameters.labels
        noise = parameters.noise.build_mixture(parameters.n)
        return TableModel(*settings, labels, signals=self.draw_signals().T, noise=noise)


class RotatedTablePopulation(TablePopulation):
    """The twin of a table: its replicates are spread over the table's random rotations."""

    is_gaussian = True

    def __init__(self, parameters: ModelParameters, arrays: TableArrays, replace: bool) -> None:
        super().__init__(parameters, arrays, replace)
        self.rotations = _create_rotations(arrays, parameters.seed)
        self.caches_last_replicate = not self.rotations.is_fully_cached

    def get_table(self, replicate: int) -> tuple[Array, Any]:
        return self.rotations.get_table(int(get_rotation_indices(replicate)))
