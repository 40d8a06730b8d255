"""The per-row equations of one table, as maps from sites to cavities and back."""

from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.model.capabilities import LossCapabilities
from raysweep.model.channel import Channel
from raysweep.model.table_model import TableModel
from raysweep.theory.intercept import IMBALANCE_VARIANCE
from raysweep.theory.per_row.bases import merge_duplicate_columns, rotate_columns
from raysweep.theory.per_row.columns import compute_column_sites
from raysweep.theory.per_row.layouts import RowLayout, build_class_layout, build_score_layout
from raysweep.theory.per_row.marginals import (
    compute_conditional_marginals,
    compute_marginals,
    is_wide,
)
from raysweep.theory.per_row.rows import SampledRows
from raysweep.theory.per_row.sites import Cavities, Marginals, Sites, compute_cavities

MIN_SINGLE_PRECISION_SIZE = 1e7
"""From this value of N·p², products with the table start in single precision."""
MIN_STIFFNESS = 1e-3
"""The least mean curvature of a nonsmooth loss under an ℓ1 penalty, in units of the labels."""


class Evaluation(NamedTuple):
    """The result of one pass through the equations. `columns` leaves out the intercept.

    `state` is a matrix with the columns log χ, log v and μ for each placement. It has a row for
    each node and, unless the penalty is ridge, for each column of the table.
    """

    state: Array
    rows: Marginals
    columns: Marginals


class TableEquations:
    """The equations of `table` for a loss and the elastic net with `l1_ratio`.

    Attributes:
        signals: The p × K placements of β0, or None for a real target.
        reduced: The table and the placements in the basis of the equations.
        X: The matrix of the linear step, with a last column for an intercept.
    """

    def __init__(
        self, table: TableModel, loss: LossCapabilities, l1_ratio: float, signals: Array | None
    ) -> None:
        self.table, self.l1_ratio, self.signals = table, l1_ratio, signals
        self.reduced = (merge_duplicate_columns if l1_ratio else rotate_columns)(table.X, signals)
        self.column_count = self.reduced.X.shape[1]
        self.layout = _build_layout(table, self.reduced.X, self.reduced.signals)
        self.node_count, self.placement_count = self.layout.truth.shape
        label_scale = np.sqrt(np.mean(self.layout.weights @ self.layout.truth**2))
        if table.labels == "linear" and table.noise is not None:
            # The mean magnitude is finite for more distributions than the variance is.
            label_scale += table.noise.weights @ np.hypot(table.noise.means, table.noise.scales)
        is_unit_scale = table.labels != "linear" or not label_scale
        if isinstance(table.labels, Channel):
            label_scale = table.labels.estimate_moments(label_scale**2).mean_square ** 0.5
            is_unit_scale = not label_scale
        self.rows = SampledRows(
            table, loss, self.layout.truth, self.layout.weights, 1 if is_unit_scale else label_scale
        )
        row_count, column_count = self.layout.X.shape
        is_large = row_count * column_count**2 >= MIN_SINGLE_PRECISION_SIZE
        self.set_precision(is_single=is_large and not is_wide(row_count, column_count))

    def set_precision(self, is_single: bool) -> None:
        """Choose single or double precision for the products with the table."""
        self.is_single_precision = is_single
        self.X = np.ascontiguousarray(self.layout.X, np.float32 if is_single else float)

    def get_penalty_weights(self, lam: float) -> tuple[Array, float]:
        """Return each column's l1, and l2, in the penalty l1·|β| + l2·β²/2 of the summed loss."""
        n, a = self.table.n, self.l1_ratio
        return lam * a * n**0.5 * self.reduced.l1_factors, lam * (1 - a) * n

    def create_initial_state(self) -> Array:
        """Return the state of a strongly penalised fit."""
        n, variance = self.table.n, self.rows.label_scale**2
        state = np.zeros((self.node_count + self.column_count, 2 + self.placement_count))
        state[: self.node_count, :2] = np.log([0.1, variance])
        state[self.node_count :, :2] = np.log([2 / n, 2 * variance / n])
        if self.table.label_imbalance is not None:  # The intercept is near the majority's label.
            state[: self.node_count, :2] = np.log([0.01, 0.01])
            state[: self.node_count, 2:] = 0.9 * np.sign(self.rows.drawn_label_mean)
        return state if self.l1_ratio else state[: self.node_count]

    def unpack_state(self, state: Array) -> tuple[Cavities, Cavities]:
        """Return the cavities of the nodes and of the columns. For ridge the second is empty."""
        rows, columns = (
            Cavities(np.exp(part[:, :1]), part[:, 2:], np.exp(part[:, 1:2]))
            for part in np.split(state, [self.node_count])
        )
        return rows, columns

    def compute_sites(self, state: Array, lam: float) -> Array:
        """Return the matrix with the columns d, s and γ of the sites that `state` implies."""
        rows, columns = self.unpack_state(state)
        response = self.rows.compute_response(rows)
        if self.l1_ratio and not self.rows.loss.is_smooth:
            # If β̂ = 0 and no row is at a kink, nothing else keeps the columns' χ finite.
            floor = MIN_STIFFNESS * self.rows.rho / (self.rows.label_scale + rows.chi)
            shortfall = 1 - self.layout.weights @ (response.stiffness / floor)
            response = response._replace(stiffness=response.stiffness + shortfall.clip(0) * floor)
        parts = [self.layout.compute_sites(rows, response)]
        if self.l1_ratio:
            l1, l2 = self.get_penalty_weights(lam)
            parts.append(compute_column_sites(columns, l1, l2, self.rows.label_scale))
        return np.block([[d, s, gamma] for d, gamma, s in parts])

    def evaluate_sites(self, sites: Array, lam: float) -> Evaluation:
        """Return the cavities and marginals for a matrix of `sites` as from `compute_sites`."""
        p, node_count = self.column_count, self.node_count
        padded = np.zeros((self.X.shape[1], sites.shape[1]))
        if self.l1_ratio:
            padded[:p] = sites[node_count:]
        else:
            padded[:p, 0] = self.get_penalty_weights(lam)[1]
        # The intercept's precision is negligible but positive, as Woodbury's identity requires.
        padded[p:, 0] = 1e-7 * len(self.table.X) * self.layout.weights @ sites[:node_count, 0]
        node_sites, column_sites, padded_sites = (
            Sites(part[:, :1], part[:, 2:], part[:, 1:2])
            for part in (sites[:node_count], padded[:p], padded)
        )
        inputs = self.X, self.layout.to_row_sites(node_sites), padded_sites
        if self.table.label_imbalance is None:
            rows, columns = compute_marginals(*inputs)
        else:
            rows, columns = compute_conditional_marginals(*inputs, IMBALANCE_VARIANCE)
        rows = self.layout.to_node_marginals(rows)
        columns = Marginals(*(values[:p] for values in columns))
        cavities = [compute_cavities(rows, node_sites)]
        if self.l1_ratio:
            cavities.append(compute_cavities(columns, column_sites))
        state = np.block([[np.log(chi), np.log(v), mu] for chi, mu, v in cavities])
        return Evaluation(state, rows, columns)

    def compute_residual(self, sites: Array, new_sites: Array, evaluation: Evaluation) -> Array:
        """Return the change from `sites` to `new_sites`, scaled so that its norm is relative."""
        count, K, weights = self.node_count, self.placement_count, self.layout.weights
        (h, mean, _), unit = evaluation.rows, self.rows.label_scale
        d, s, gamma = np.split(sites[:count], [1, 2], axis=1)
        residual = new_sites - sites
        row_part, column_part = np.split(residual, [count])
        gradient_scale = np.sqrt(
            np.mean(weights @ ((gamma - d * mean) ** 2 + self.rows.rho * s)) + 1e-100
        )
        row_part[:, 2:] = (row_part[:, 2:] - mean * row_part[:, :1]) / (gradient_scale * K**0.5)
        row_part[:, :1] *= h + 1 / (d + weights @ d + 1e-3 * gradient_scale / unit)
        row_part[:, 1:2] /= s + weights @ s + 1e-3 * gradient_scale**2
        row_part *= np.sqrt(weights)[:, None]
        if not self.l1_ratio:
            return residual
        # A column's d spans many orders of magnitude, so its marginal is compared instead.
        rows, (chi, mu, v) = self.unpack_state(evaluation.state)
        d, s, gamma = np.split(new_sites[count:], [1, 2], axis=1)
        alpha, columns = 1 / (1 + d * chi), evaluation.columns
        # Misclassification depends on the scores' own scale, and a squared error on the residuals'.
        deviation = rows.mu if self.rows.has_classes else rows.mu - self.layout.truth
        variance = np.mean(weights @ deviation**2) + columns.variance.sum()
        variance += 1e-4 if self.rows.has_classes else 1e-10 * unit**2
        df = 1 + alpha.sum()
        column_part[:, :1] = (alpha - columns.h / chi) / df**0.5
        column_part[:, 1:2] = (alpha**2 * (v + chi**2 * s) - columns.variance) * df**0.5 / variance
        column_part[:, 2:] = (alpha * (mu + chi * gamma) - columns.mean) / (K * variance) ** 0.5
        return residual


def _build_layout(table: TableModel, X: Array, signals: Array | None) -> RowLayout:
    if table.intercept:
        X = np.column_stack([X, np.ones(len(X))])
        signals = None if signals is None else np.pad(signals, ((0, 1), (0, 0)))
    if table.is_gaussian and table.labels != "classes":
        return build_score_layout(X, table.target, signals, table.labels)
    weights = np.full(len(X), 1 / len(X))
    if signals is not None:
        return RowLayout(X, X @ signals, weights)
    assert table.target is not None
    if table.is_gaussian:
        return build_class_layout(X, table.target)
    return RowLayout(X, table.target[:, None].astype(float), weights)
