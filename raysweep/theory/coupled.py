"""The general fixed point, which couples any row side with any column side.

Letters follow docs/theory.md.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.gaussian import MIN_POSITIVE
from raysweep.theory.intercept import compute_intercept_terms, solve_score_mean
from raysweep.theory.interfaces import (
    NO_INTERCEPT,
    ColumnMoments,
    ColumnSide,
    EffectiveField,
    InterceptMoments,
    RowSide,
)
from raysweep.theory.metrics import (
    HELD_OUT_RISK,
    INTERCEPT,
    SOLUTION_SIZE,
    compute_constants,
    compute_selection_metrics,
)
from raysweep.theory.system import FixedPointSystem, NamedArrays

MAX_COLLAPSED_VARIANCE = 1e-8
"""Where β̂ collapses to 0, the equations keep a support, with scores of at most this variance."""


class CoupledSystem(FixedPointSystem):
    """The fixed point of `rows` and `columns` for `n` rows, with or without an `intercept`.

    The unknowns are the logarithms of `RowSide.unknowns`, then the auxiliary unknowns. If the row
    types differ in covariance, an intercept adds the logarithms of Σ π c_l and Σ π s_l². A d of
    either sign is stored as asinh(d/c/`RowSide.get_gain_scale`).

    Attributes:
        has_random_intercept: Whether the intercept's terms of order 1/n are included. With fixed
            class counts they are negligible beside the other columns' terms at every λ.
    """

    def __init__(self, rows: RowSide, columns: ColumnSide, n: int, intercept: bool) -> None:
        self.rows, self.columns, self.n, self.intercept = rows, columns, n, intercept
        self.has_random_intercept = intercept and not rows.has_fixed_labels
        is_uniform = not rows.types.profile.any() and (rows.types.factor == 1).all()
        self._has_intercept_unknowns = self.has_random_intercept and not is_uniform
        # The noise that replaces zero noise must be large enough for the column side to resolve.
        self.accuracy = rows.accuracy = rows.accuracy | columns.accuracy
        self.workspace_size = max(rows.workspace_size, columns.workspace_size)
        self.noise_level = rows.get_noise_level(columns.rho)
        weight = rows.types.sum_by_profile(np.ones((1, len(rows.types.fraction))))[0]
        c, s2 = rows.estimate_scales(columns.rho)
        initial = {"c": c * weight, "s2": s2 * weight, "d": c * weight, "e": np.full(1, s2**0.5)}
        logarithms = [np.log(initial[name]) for name in rows.unknowns]
        self._gain_scale = rows.get_gain_scale(columns.rho)
        if self._gain_scale:
            logarithms[-1] = 0 * weight
        self._offsets = np.cumsum([len(values) for values in logarithms])
        self._min_c = rows.curvature_floor * initial["c"]
        self.initial_x = np.concatenate([*logarithms, columns.get_initial_auxiliary()])
        self._field_size = len(self.initial_x)
        if self._has_intercept_unknowns:
            self.initial_x = np.append(self.initial_x, np.log([c, s2]))
        variance = float(weight @ columns.mean_variance)
        self.lam_scale = min(c * variance, (s2 * variance) ** 0.5)

    def apply_map(self, x: Array, lam: Array) -> tuple[Array, NamedArrays]:
        rows, columns, types = self.rows, self.columns, self.rows.types
        moments = columns.compute_moments(self._unpack_field(x), lam)
        response, values = self._evaluate_rows(x, moments, lam)
        field = {name: types.sum_by_profile(response[name]) for name in rows.unknowns}
        if "e" in field:
            field["e"] = types.average(response["e"])
        min_c = self._min_c * np.minimum(lam / self.lam_scale, 1)[:, None]
        field["c"] = np.maximum(field["c"], 0) + min_c
        new_x = [np.log(np.maximum(values, MIN_POSITIVE)) for values in field.values()]
        if self._gain_scale:
            new_x[-1] = np.arcsinh(field["d"] / field["c"] / self._gain_scale)
        if moments.auxiliary is not None:
            new_x.append(moments.auxiliary)
        if self._has_intercept_unknowns:
            sums = np.hstack([types.average(response[name]) for name in ("c", "s2")])
            new_x.append(np.log(np.maximum(sums, MIN_POSITIVE)))
        support, true_support = moments.support, moments.true_support
        if self.intercept and rows.can_collapse and columns.has_l1_term:
            is_nonzero = moments.q.sum(axis=1) > MAX_COLLAPSED_VARIANCE
            support, true_support = support * is_nonzero, true_support * is_nonzero
        support_size = columns.p / columns.mean_group_size * moments.support
        if rows.curvature_floor and (support_size < 1).any():
            values = self._mix_with_zero_fit(x, values, moments, np.minimum(support_size, 1))
        values |= compute_selection_metrics(
            support, true_support, moments.empty_probability, columns.signal_fraction
        )
        return np.hstack(new_x), values | self._compute_constants(moments, response)

    def _compute_constants(self, moments: ColumnMoments, response: NamedArrays) -> NamedArrays:
        types = self.rows.types
        weights = types.sum_by_profile(np.ones(len(types.fraction)))
        return compute_constants(
            {name: response[name] @ types.fraction for name in self.rows.unknowns},
            {name: getattr(moments, name) @ weights for name in ("V", "P", "q", "R")},
            float(np.ravel(self.columns.rho) @ weights),
            self.columns.p / self.n,
        )

    def sample_coordinates(self, x: Array, lam: Array) -> Array:
        return self.columns.sample_coordinates(self._unpack_field(x), lam)

    def _unpack_field(self, x: Array) -> EffectiveField:
        *logarithms, auxiliary = np.split(x[:, : self._field_size], self._offsets, axis=1)
        unknowns = dict(zip(self.rows.unknowns, map(np.exp, logarithms), strict=True))
        if self._gain_scale:
            unknowns["d"] = self._gain_scale * unknowns["c"] * np.sinh(logarithms[-1])
        defaults = {"d": unknowns["c"], "e": np.zeros((len(x), 1))}
        return EffectiveField(**defaults | unknowns, auxiliary=auxiliary)

    def _get_intercept_terms(self, x: Array) -> InterceptMoments:
        if not self.has_random_intercept:
            return NO_INTERCEPT
        logarithms = x[:, -2:] if self._has_intercept_unknowns else x[:, :2]
        c, s2 = np.hsplit(np.exp(logarithms), 2)
        return compute_intercept_terms(c, s2, self.n)

    def _evaluate_rows(
        self, x: Array, moments: ColumnMoments, lam: Array
    ) -> tuple[NamedArrays, NamedArrays]:
        """Return the response of the rows to `moments`, and the metrics."""
        terms = self._get_intercept_terms(x)
        if not self.intercept:
            response = self.rows.compute_response(moments, self.columns.rho, terms)
            return response, self._compute_metrics(moments, response, lam)
        mean, response = solve_score_mean(self.rows, moments, self.columns.rho, terms)
        values = self._compute_metrics(moments, response, lam)
        variance = response.get("intercept_variance", terms.variance)
        values["prediction_risk"] += np.ravel(mean**2 + variance)
        return response, values | {INTERCEPT: mean.ravel()}

    def _compute_metrics(
        self, moments: ColumnMoments, response: NamedArrays, lam: Array
    ) -> NamedArrays:
        types = self.rows.types
        error_names = [x for x in ("train_error", "test_error", HELD_OUT_RISK) if x in response]
        return {
            "estimation_risk": moments.estimation_risk,
            "prediction_risk": types.expand_profiles(moments.P) @ types.fraction,
            **{name: response[name] @ types.fraction for name in error_names},
            "objective": response["loss"] @ types.fraction + lam * moments.penalty,
            SOLUTION_SIZE: moments.q.sum(axis=1),
        }

    def _mix_with_zero_fit(
        self, x: Array, values: NamedArrays, moments: ColumnMoments, weight: Array
    ) -> NamedArrays:
        """Return `weight` times `values` plus 1 − `weight` times the metrics of β̂ = 0.

        With a nonsmooth loss, the limit keeps a score of order 1 on a vanishing fraction of the
        columns. A design with p columns has none of them once p·support is below 1.
        """
        V, M, rho = np.zeros_like(moments.V), np.zeros(len(weight)), self.columns.rho
        risk = np.full(len(weight), self.columns.signal_energy)
        moments = replace(moments, V=V, P=V + rho, q=V, R=V, M=M, estimation_risk=risk)
        zero_fit = self._evaluate_rows(x, moments, M)[1]
        return {name: weight * values[name] + (1 - weight) * zero_fit[name] for name in values}
