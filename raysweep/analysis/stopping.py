"""The stopping rule: whether a cell has enough replicates for `precision`."""

import math
from dataclasses import replace

from raysweep.analysis.bands import MIN_REPLICATES, POINTWISE_CRITICAL_VALUE, ErrorMoments, GapScale
from raysweep.analysis.gaps import compute_mean_half_widths
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.means import estimate_means

FIRST_CHECKPOINT = 64
"""With fewer replicates, a cell would too often stop on a variance that is small by chance."""
CHECKPOINT_GROWTH = 1.25
CHECKPOINT_STEP = 16


def list_checkpoints(max_count: int) -> list[int]:
    """Return the replicate counts at which a cell may stop: a fixed sequence, then `max_count`."""
    counts, count = [], FIRST_CHECKPOINT
    while count < max_count:
        counts.append(count)
        count = CHECKPOINT_STEP * math.ceil(count * CHECKPOINT_GROWTH / CHECKPOINT_STEP)
    return [*counts, max_count]


def is_precise(inputs: AnalysisInput, precision: float) -> bool:
    """Return whether the leading metric's 95% interval is within `precision` × its scale at each λ.

    The rule reads only the design's replicates, never a gap, so that stopping favours no verdict.
    A λ without a finite mean or a minimiser is excluded, as in the verdict.
    """
    metric = inputs.metrics[inputs.leading_index]
    if not metric.has_finite_variance:
        return False
    # A margin must not change the scale, and with it the number of replicates.
    metric = replace(metric, definition=metric.definition.with_margin(None))
    inputs = replace(inputs, metrics=[metric])
    means = estimate_means(inputs.design, inputs)
    included = ~inputs.is_mean_infinite & means.has_minimiser
    if not included.any() or means.usable_count[included].min() < MIN_REPLICATES:
        return False
    if metric.is_constant:
        return True
    moments = ErrorMoments(means.usable_count, means.unit, is_sequential=True)
    for chunk in inputs.design():
        moments.add_terms(means.compute_error_terms(chunk))
    scale = GapScale(means.mean, included, inputs.metrics, means).value
    widths = compute_mean_half_widths(means, moments, POINTWISE_CRITICAL_VALUE, scale, included)
    return bool((widths[:, included] <= precision).all())
