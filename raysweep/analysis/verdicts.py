"""The verdict `agrees`, `differs` or `inconclusive` from a band around the gaps, and its reason."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from raysweep.analysis.bands import MIN_REPLICATES
from raysweep.analysis.columns import build_columns
from raysweep.analysis.gaps import Gaps
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.means import Means
from raysweep.arrays import Array

MAX_REPLICATE_FACTOR = 100
"""A verdict that needs more than this multiple of the replicates is considered unattainable."""
MIN_RETRY_FACTOR = 4
"""The least multiple of the replicates to request if the required number is unknown."""
NARROW_BAND_FRACTION = 0.25
"""A band is narrow if its half-width is at most this fraction of the margin."""
NOTHING_TO_COMPARE = "no λ is left to compare"
_BAND_ATTRIBUTES = ("gap", "low", "high", "theory_error", "table_error", "min_table_error")


def compute_verdicts(
    inputs: AnalysisInput,
    margin: float,
    design: Means,
    twin: Means,
    gaps: Mapping[str, Gaps],
    context: Mapping[str, Array],
) -> dict[str, Any]:
    """Return the attributes `verdicts`, `gaps`, `critical_values` and `margins` of a `CellResult`.

    `gaps` maps "twin" and "theory" to the gaps to that reference, if the cell has it. `context`
    holds further columns (λ × metric) to report beside each gap.
    """
    comparisons = [
        (index, reference)
        for index, metric in enumerate(inputs.metrics)
        for reference in gaps
        if design.replicate_count and not metric.is_constant
        if reference == "twin" or metric.theory
    ]
    margins = {m.definition.name: m.definition.get_margin(margin) for m in inputs.metrics}
    verdict_rows, gap_blocks, critical_values = [], [], {}
    for index, reference in comparisons:
        name, all_gaps = inputs.metric_names[index], gaps[reference]
        included, other = all_gaps.included[:, index], twin if reference == "twin" else design
        band = {key: getattr(all_gaps, key)[included, index] for key in _BAND_ATTRIBUTES}
        band |= {key: values[included, index] for key, values in context.items()}
        band["lam"] = inputs.lam[included]
        replicate_count = min(design.replicate_count, other.replicate_count)
        blocking_reasons = _list_blocking_reasons(inputs, index, design, other)
        row, reasons = _compute_verdict(band, margins[name], replicate_count, blocking_reasons)
        reasons += _list_exclusions(inputs, index, design, other)
        key = {"metric": name, "reference": reference}
        verdict_rows.append(key | row | {"reason": "; ".join(reasons) or None})
        gap_blocks.append(key | band)
        if not blocking_reasons and replicate_count >= MIN_REPLICATES:
            critical_values[name, reference] = float(all_gaps.critical_values[index])
    return {
        "verdicts": build_columns("verdicts", verdict_rows),
        "gaps": build_columns("gaps", gap_blocks),
        "critical_values": critical_values,
        "margins": margins,
    }


def _list_blocking_reasons(
    inputs: AnalysisInput, index: int, design: Means, other: Means
) -> list[str]:
    """Return why the band of metric `index` is invalid. For the theory, `other` is `design`."""
    reasons = []
    if design.failed_count:
        reasons.append(f"{design.failed_count} of {design.replicate_count} replicates failed")
    if other is not design and other.failed_count:
        counts = f"{other.failed_count} of the twin's {other.replicate_count}"
        reasons.append(f"{counts} replicates failed")
    if (is_infinite := inputs.is_mean_infinite[:, index]).any():
        reasons.append(f"the metric has no finite mean at {_format_lams(inputs, is_infinite)}")
    if not inputs.metrics[index].has_finite_variance:
        reasons.append("the noise has no fourth moment, so the metric has no finite variance")
    return reasons


def _list_exclusions(inputs: AnalysisInput, index: int, design: Means, other: Means) -> list[str]:
    """Return notes on the λ that are excluded from the verdict on metric `index`."""
    has_minimiser = (design.has_minimiser & other.has_minimiser)[:, index]
    masks = {"some replicates have no minimiser": ~has_minimiser}
    if cause := inputs.metrics[index].definition.undefined_cause:
        masks[cause] = np.isnan(design.mean + other.mean)[:, index] & has_minimiser
    if other is design:
        masks["the theory has no value"] = np.isnan(inputs.theory.mean[:, index]) & has_minimiser
    return [
        f"left out {_format_lams(inputs, mask)}, where {cause}"
        for cause, mask in masks.items()
        if mask.any()
    ]


def _format_lams(inputs: AnalysisInput, mask: Array) -> str:
    lam, name = inputs.lam[mask], (inputs.spec and inputs.spec.estimator.path_name) or "λ"
    if len(lam) > 3:
        return f"{len(lam)} values of {name} from {lam[0]:.3g} to {lam[-1]:.3g}"
    return f"{name} = " + ", ".join(f"{value:.3g}" for value in lam)


def _compute_verdict(
    band: Mapping[str, Array], margin: float, replicate_count: int, blocking_reasons: list[str]
) -> tuple[dict[str, Any], list[str]]:
    """Return the verdict with its worst gap, and the reasons if it is `inconclusive`."""
    is_outside = (band["low"] > margin) | (band["high"] < -margin)
    is_inside = (band["low"] >= -margin) & (band["high"] <= margin)
    verdict, reasons, required_count = "inconclusive", [], None
    if blocking_reasons or not len(is_inside):
        reasons = list(blocking_reasons) or [NOTHING_TO_COMPARE]
    elif replicate_count < MIN_REPLICATES:
        counts = f"{replicate_count}, of at least {MIN_REPLICATES}"
        reasons, required_count = [f"too few replicates to trust a band: {counts}"], MIN_REPLICATES
    elif is_outside.any():
        verdict = "differs"
    elif is_inside.all():
        verdict = "agrees"
    else:
        undecided = {key: values[~is_inside] for key, values in band.items()}
        reason, required_count = _estimate_required_replicates(undecided, margin, replicate_count)
        reasons = [reason]

    row = {"verdict": verdict, "replicates_needed": required_count}
    if not len(is_inside):
        return row | dict.fromkeys(band, math.nan), reasons
    # The worst gap is the largest among those that determine the verdict.
    is_decisive = is_outside if is_outside.any() else is_inside if is_inside.all() else ~is_inside
    worst_index = np.where(is_decisive, np.abs(band["gap"]), -1).argmax()
    return row | {key: values[worst_index] for key, values in band.items()}, reasons


def _estimate_required_replicates(
    band: Mapping[str, Array], margin: float, replicate_count: int
) -> tuple[str, int | None]:
    """Return the reason why `band` crosses the margin, and the replicates that would decide it.

    The estimate assumes that the gaps do not change, and is rounded up to two digits.
    """
    factor = _compute_replicate_factor(band, margin, band["table_error"])
    min_factor = _compute_replicate_factor(band, margin, band["min_table_error"])
    reason = "the band crosses the margin"
    if min_factor <= MAX_REPLICATE_FACTOR < factor:
        # The variance between tables may be overestimated, which more replicates would show.
        reason += ", and the variance between tables is still uncertain"
        factor = MIN_RETRY_FACTOR
    elif factor > MAX_REPLICATE_FACTOR:
        half_width = np.maximum(band["gap"] - band["low"], band["high"] - band["gap"]).max()
        theory_error, table_error = band["theory_error"].max(), band["min_table_error"].max()
        fixed_error, narrow_limit = max(theory_error, table_error), NARROW_BAND_FRACTION * margin
        sampling_error = math.sqrt(max(half_width**2 - theory_error**2 - table_error**2, 0))
        if half_width <= narrow_limit:
            return "the gap sits at the margin", None
        if fixed_error > min(margin / 2, sampling_error):
            if table_error > theory_error:
                return "the table is too small to decide at this margin", None
            return "the theory's own error is too large for this margin", None
        if half_width > 2 * margin:
            return "the band is far wider than the margin", None
        # In a wide band, an estimate near the margin does not imply a true gap near the margin.
        factor = max((sampling_error / narrow_limit) ** 2, MIN_RETRY_FACTOR)
    required_count = max(replicate_count * factor, replicate_count + 1)
    step = 10 ** (math.floor(math.log10(required_count)) - 1)
    return reason, math.ceil(required_count / step) * step


def _compute_replicate_factor(
    band: Mapping[str, Array], margin: float, table_error: Array
) -> float:
    """Return the multiple of the replicates at which `band` would no longer cross the margin."""
    gap, fixed_error = band["gap"], np.hypot(band["theory_error"], table_error)
    lower, upper = gap - band["low"], band["high"] - gap

    def get_factor(half_width: Array, distance: Array) -> Array:
        """Return the multiple of the replicates that reduces `half_width` to `distance`."""
        target = distance**2 - fixed_error**2
        factor = (half_width**2 - fixed_error**2) / np.where(target > 0, target, 1.0)
        return np.where(distance > fixed_error, factor, np.inf)

    to_agree = np.maximum(get_factor(upper, margin - gap), get_factor(lower, margin + gap))
    to_differ = np.minimum(get_factor(lower, gap - margin), get_factor(upper, -gap - margin))
    return float(min(to_agree.max(), to_differ.min()))
