"""The fixed point for rows that are drawn from a finite, randomly rotated table.

The column side is that of a full covariance, and gives moments over all N rows of the table. They
include the drawn rows, so they are converted to leave-one-out moments for the row side.
Letters follow docs/theory.md.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import RotatedTableModel
from raysweep.theory.coupled import CoupledSystem
from raysweep.theory.intercept import solve_score_mean
from raysweep.theory.interfaces import NO_INTERCEPT, ColumnMoments, ColumnSide, RowSide
from raysweep.theory.metrics import HELD_OUT_RISK, INTERCEPT
from raysweep.theory.system import NamedArrays

MAX_LEVERAGE = 0.99
"""Bounds ε, whose Monte Carlo estimate may exceed 1 far from the solution."""


class FiniteTableSystem(CoupledSystem):
    """The unknowns c, s² and d of `CoupledSystem` hold g, S² and D."""

    def __init__(
        self, rows: RowSide, columns: ColumnSide, model: RotatedTableModel, intercept: bool
    ) -> None:
        super().__init__(rows, columns, model.n, intercept)
        self.drawn_fraction = model.n / model.row_count
        self.residual_variance = model.noise.variance if model.has_target else 0.0

    def _evaluate_rows(
        self, x: Array, moments: ColumnMoments, lam: Array
    ) -> tuple[NamedArrays, NamedArrays]:
        terms = self._get_intercept_terms(x)
        V, P, q = moments.V + terms.V, moments.P + terms.variance, moments.q + terms.variance
        k, cavity = self._compute_cavity(x, replace(moments, V=V, P=P, q=q))
        # Without an intercept, the scores of a centred table have the mean 0 = μ + ρ·χ·E f.
        weights = (1.0, 0.0) if self.intercept else (-self.drawn_fraction * cavity.V, 1.0)
        average, rho = self.rows.types.average, self.columns.rho
        mean, response = solve_score_mean(self.rows, cavity, rho, NO_INTERCEPT, *weights)
        values = self._compute_metrics(cavity, response, lam)
        values["prediction_risk"] = np.ravel(P + self.intercept * mean**2)
        if "test_error" not in values and HELD_OUT_RISK not in values:
            values[HELD_OUT_RISK] = np.ravel(cavity.P + mean**2)
        if self.intercept:
            values[INTERCEPT] = mean.ravel()

        c, f = average(response["c"]), average(response["f"])
        shift = c - average(response["d"]) if "d" in response else 0.0
        # The mean square of the projection of f on 1, t and o, whose table sums are not random.
        projection = f**2 + c**2 * (cavity.P + self.residual_variance)
        projection += 2 * c * shift * (cavity.R - rho) + shift**2 * rho
        field = {name: k * value for name, value in response.items() if name in ("c", "d")}
        field["s2"] = k**2 * (response["s2"] - self.drawn_fraction * projection)
        return response | field, values

    def _compute_cavity(self, x: Array, table: ColumnMoments) -> tuple[Array, ColumnMoments]:
        """Return k = 1/(1 − ε) and the leave-one-out moments, from those over the `table`."""
        field, rho, V, R = self._unpack_field(x), self.columns.rho, table.V, table.R
        epsilon = np.minimum(self.drawn_fraction * field.c * V, MAX_LEVERAGE)
        k, self_variance = 1 / (1 - epsilon), self.drawn_fraction * V**2 * field.s2
        bias = epsilon * (field.d / field.c)
        eta = bias - epsilon
        P = k**2 * np.maximum(table.P - 2 * eta * (R - rho) + eta**2 * rho - self_variance, 0)
        q = k**2 * np.maximum(table.q - 2 * bias * R + bias**2 * rho - self_variance, 0)
        # The row side adds the residual's variance once, as noise.
        P += (k**2 - 1) * self.residual_variance
        return k, replace(table, V=k * V, P=P, q=q, R=k * (R - bias * rho))
