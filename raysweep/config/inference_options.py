"""The parts of a cell that the key `confidence` and its optional metrics determine."""

from dataclasses import replace
from typing import Any

from raysweep import validation
from raysweep.metrics.base import Metric
from raysweep.metrics.intervals import IntervalMetric
from raysweep.metrics.likelihood import Exists
from raysweep.metrics.names import BUILTIN_KEY, is_ambiguous_name
from raysweep.metrics.user import UserMetric
from raysweep.simulation.cell import Cell
from raysweep.theory.debiasing import TwinAlpha


def configure_intervals(metrics: tuple[Metric, ...], confidence: Any) -> tuple[Metric, ...]:
    """Return `metrics`, in which those of confidence intervals have the level `confidence`."""
    level = validation.validate_number("confidence", confidence, 1e-6, 1 - 1e-9)
    return tuple(
        replace(metric, confidence=float(level), alpha_theory=TwinAlpha())
        if isinstance(metric, IntervalMetric)
        else metric
        for metric in metrics
    )


def get_metric_parameters(cell: Cell) -> dict[str, Any]:
    """Return the columns of `cells` that the report needs for the optional metrics of `cell`."""
    names = [metric.name for metric in cell.optional_metrics if not isinstance(metric, UserMetric)]
    is_ambiguous = any(map(is_ambiguous_name, names))
    return get_boundary_parameters(cell) | ({BUILTIN_KEY: " ".join(names)} if is_ambiguous else {})


def get_boundary_parameters(cell: Cell) -> dict[str, float]:
    """Return γ = √(β0ᵀΣβ0), if `cell` can appear on a map with Candès and Sur's boundary."""
    has_exists = any(isinstance(metric, Exists) for metric in cell.optional_metrics)
    if not has_exists or not cell.model.design.has_beta:
        return {}
    return {"signal.strength": float(f"{cell.null_risks[1] ** 0.5:.6g}")}
