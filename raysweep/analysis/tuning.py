"""A cell's rows of `tuned`: its metrics at the λ that a rule selects in each replicate.

A rule minimises a stored metric, its criterion. Selection reduces each replicate's path to one
point, so the means, bands and verdicts are those of a cell with a single λ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.columns import TUNED_MEAN_COLUMNS, build_columns
from raysweep.analysis.inputs import AnalysisInput, CellResult, Columns, ReplicateSource
from raysweep.analysis.means import find_usable
from raysweep.analysis.tuning_metrics import CRITERION_NAMES, REGRET_NAME, create_regret_metric
from raysweep.analysis.verdicts import NOTHING_TO_COMPARE
from raysweep.arrays import Array
from raysweep.metrics.base import CellMetric, TheoryCurve
from raysweep.metrics.margins import Margin
from raysweep.metrics.user import UserMetric
from raysweep.replicates import FAILED, NO_MINIMISER, OK, Replicates

# These pass through the analysis as metrics. No metric's name contains a space.
_LAM_NAME, _EDGE_NAME = "selected lam", "at edge"
_TARGET_NAMES = ("test_error", "prediction_risk")
"""The metrics whose minimiser every rule estimates. They differ by a constant."""


def compute_tuned_rows(
    inputs: AnalysisInput,
    rules: Sequence[str],
    margin: float,
    precision: float | None = None,
    regret_margin: Margin | None = None,
) -> Columns:
    """Return a row per rule and metric. `margin` and `precision` are the study's."""
    selector = _Selector(inputs)
    metrics = selector.describe_metrics(regret_margin)
    rows: list[dict[str, Any]] = []
    for rule in rules:
        select = partial(selector.select_replicates, CRITERION_NAMES[rule])
        tuned_inputs = replace(
            inputs,
            lam=inputs.lam[:1],
            metrics=metrics,
            design=partial(select, inputs.design),
            twin=inputs.twin and partial(select, inputs.twin),
            theory_coordinates=None,
            spec=None,
        )
        rows += _build_rows(rule, compute_cell_result(tuned_inputs, margin, precision))
    return build_columns("tuned", rows)


class _Selector:
    """Reduces the replicates and the theory of `inputs` to their values at a selected λ."""

    def __init__(self, inputs: AnalysisInput) -> None:
        self._inputs, lam = inputs, inputs.lam
        self._leading = inputs.metrics[inputs.leading_index]
        strength = inputs.spec.estimator.get_equivalent_lam(lam) if inputs.spec else lam
        self._order = np.argsort(-strength, kind="stable")
        by_name = dict(zip(inputs.metric_names, inputs.metrics, strict=True))
        targets = [by_name[name] for name in _TARGET_NAMES if name in by_name]
        self._theory_index = self._find_theory_index([metric.theory for metric in targets])
        self._own_index = self._find_theory_index([metric.own_theory for metric in targets])
        # Controls have mean 0 only at a λ that does not depend on the sample.
        self._control_index = self._theory_index or len(lam) // 2

    def _select_indices(self, criterion: Array) -> Array:
        """Return the index of the least value on the last axis; of ties, the most regularised."""
        ordered = criterion[..., self._order]
        return self._order[np.where(np.isnan(ordered), np.inf, ordered).argmin(axis=-1)]

    def _find_theory_index(self, curves: Sequence[TheoryCurve | None]) -> int | None:
        means = (curve.mean for curve in curves if curve and np.isfinite(curve.mean).any())
        return next((int(self._select_indices(mean)) for mean in means), None)

    def _compute_regret(self, values: Array) -> Array:
        """Return the distance of the leading metric's `values` from their best on the last axis."""
        cost = -values if self._leading.definition.higher_is_better else values
        with np.errstate(invalid="ignore"):
            return cost - np.fmin.reduce(cost, axis=-1, keepdims=True)

    def describe_metrics(self, regret_margin: Margin | None) -> list[CellMetric]:
        """Return the metrics, with their theory at the λ of the least predicted test error."""
        leading, lam = self._leading, self._inputs.lam
        theory, own_theory = (
            curve and TheoryCurve(self._compute_regret(curve.mean))
            for curve in (leading.theory, leading.own_theory)
        )
        definition = create_regret_metric(leading.definition, regret_margin)
        metrics = [
            leading,
            replace(leading, definition=definition, theory=theory, own_theory=own_theory),
            *(metric for metric in self._inputs.metrics if metric is not leading),
            CellMetric(UserMetric(_LAM_NAME), is_constant=True, theory=TheoryCurve(lam)),
            CellMetric(UserMetric(_EDGE_NAME), is_constant=True),
        ]
        return [
            replace(
                metric,
                is_mean_infinite=bool(np.all(metric.is_mean_infinite)),
                theory=_select_point(metric.theory, self._theory_index),
                own_theory=_select_point(metric.own_theory, self._own_index),
            )
            for metric in metrics
        ]

    def select_replicates(
        self, criterion_name: str, source: ReplicateSource
    ) -> Iterator[Replicates]:
        """Yield the chunks of `source`, each replicate at the λ that minimises the criterion."""
        lam = self._inputs.lam
        for chunk in source():
            missing = np.full(chunk.status.shape, np.nan)
            criterion = np.where(
                find_usable(chunk), chunk.values.get(criterion_name, missing), np.nan
            )
            indices = self._select_indices(criterion)[:, None]
            regret = self._compute_regret(chunk.values.get(self._inputs.leading_metric, missing))
            values = {
                name: np.take_along_axis(path, indices, axis=1)
                for name, path in {**chunk.values, REGRET_NAME: regret}.items()
            }
            values[_LAM_NAME] = lam[indices]
            values[_EDGE_NAME] = np.isin(indices, (0, len(lam) - 1)).astype(float)
            status = np.where(np.isfinite(criterion).any(axis=1), OK, NO_MINIMISER)
            yield replace(
                chunk,
                status=np.where(chunk.is_failed, FAILED, status)[:, None],
                values=values,
                controls=chunk.controls[:, [self._control_index]],
                coordinates={},
            )


def _select_point(curve: TheoryCurve | None, index: int | None) -> TheoryCurve | None:
    if curve and (curve.mean == curve.mean[0]).all():  # A nominal level holds at any λ.
        index = 0
    if curve is None or index is None or np.isnan(curve.mean[index]):
        return None
    return TheoryCurve(curve.mean[[index]], np.broadcast_to(curve.se, curve.mean.shape)[[index]])


def _build_rows(rule: str, result: CellResult) -> list[dict[str, Any]]:
    summary, verdicts = result.summary, result.verdicts
    lam_row, edge_row = (list(summary["metric"]).index(name) for name in (_LAM_NAME, _EDGE_NAME))
    shared = {
        "rule": rule,
        "lam": summary["plain_mean"][lam_row],
        "twin_lam": summary["twin_plain_mean"][lam_row],
        "theory_lam": summary["theory"][lam_row],
        "edge_fraction": summary["plain_mean"][edge_row],
    }
    fields = ("verdict", "gap", "low", "high", "reason", "replicates_needed")
    shared |= {f"{reference}_{key}": None for reference in ("twin", "theory") for key in fields}
    rows = {
        name: shared | {key: summary[key][index] for key in ("metric", *TUNED_MEAN_COLUMNS)}
        for index, name in enumerate(summary["metric"])
        if index not in (lam_row, edge_row)
    }
    for index, (name, reference) in enumerate(
        zip(verdicts["metric"], verdicts["reference"], strict=True)
    ):
        rows[name] |= {f"{reference}_{key}": verdicts[key][index] for key in fields}
        if (verdicts["reason"][index] or "").startswith(NOTHING_TO_COMPARE):
            rows[name][f"{reference}_reason"] = "some replicates have no value at a selected λ"
    return list(rows.values())
