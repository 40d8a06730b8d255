"""Metrics: each class declares a metric's computation, scale, direction, domain and theory."""

import re
from typing import Any

from raysweep import validation
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.hashing.version import get_id_version
from raysweep.metrics import cross_validation, intervals, likelihood, risk_estimates  # noqa: F401  Registration.
from raysweep.metrics.base import Metric
from raysweep.metrics.builtin import COLUMN_METRICS, METRIC_GROUPS, OPTIONAL_METRICS
from raysweep.metrics.names import RESERVED_OPTIONAL_NAMES
from raysweep.metrics.user import UserMetric
from raysweep.plugins.loading import get_object_name, instantiate_target

MAX_NAME_LENGTH = 100
"""MLflow keys are truncated to this length, so longer metric names could collide."""
_RESERVED_MLFLOW_KEYS = ("lam", "worst_gap")
_COLUMN_METRICS_BY_NAME = {metric.name: metric for metric in COLUMN_METRICS}


def get_metric(name: str, has_class_labels: bool = False) -> Metric:
    """Return the metric with this name, for class labels or for real-valued labels.

    The result for a user's metric describes its label and scale, but cannot compute values.
    """
    metric = _COLUMN_METRICS_BY_NAME.get(name) or OPTIONAL_METRICS.get(name) or UserMetric(name)
    return metric.adapt_to_labels(has_class_labels)


def resolve_optional_metrics(entry: Any) -> tuple[Metric, ...]:
    """Return the metrics of an entry of the key `metrics`: a name, MODULE.NAME or a function."""
    if isinstance(entry, str) and "." not in entry:
        choices = OPTIONAL_METRICS | METRIC_GROUPS
        validation.validate_choice("entry of metrics (or MODULE.FUNCTION)", entry, choices)
        return tuple(OPTIONAL_METRICS[name] for name in METRIC_GROUPS.get(entry, [entry]))
    function = instantiate_target("metrics", entry)
    name = get_object_name(function)
    if get_id_version() >= 2:  # Studies of version 1 accepted any name, and must still replay.
        validate_user_metric_name(name, "your function")
    return (UserMetric(name, function, compute_fingerprint(function)),)


def validate_user_metric_name(name: Any, origin: str) -> None:
    """Raise InputError unless a metric can have `name`, which comes from `origin`."""
    if name in (*_COLUMN_METRICS_BY_NAME, *RESERVED_OPTIONAL_NAMES, *_RESERVED_MLFLOW_KEYS):
        raise InputError(f"The metric name {name!r} is reserved. Rename {origin}.")
    if not isinstance(name, str) or not re.fullmatch(rf"\w{{1,{MAX_NAME_LENGTH}}}", name):
        raise InputError(
            f"A metric's name must have 1 to {MAX_NAME_LENGTH} letters, digits or underscores; "
            f"got {name!r}. Rename {origin}."
        )
