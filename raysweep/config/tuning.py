"""The keys `tune` and `folds`."""

from collections.abc import Iterable, Sequence
from typing import Any

from raysweep import validation
from raysweep.analysis.tuning_metrics import CRITERION_NAMES, REGRET_NAME
from raysweep.errors import InputError
from raysweep.metrics import OPTIONAL_METRICS, Metric
from raysweep.metrics.cross_validation import CvError
from raysweep.metrics.fit import FitSpec
from raysweep.simulation.cell import Cell


def parse_tuning_rules(value: Any) -> tuple[str, ...]:
    """Return the distinct rules of the key `tune`, in a fixed order."""
    entries = validation.to_tuple(() if value is None else value)
    rules = {validation.validate_choice("entry of tune", x, CRITERION_NAMES) for x in entries}
    return tuple(rule for rule in CRITERION_NAMES if rule in rules)


def add_criteria(
    metrics: Sequence[Metric], rules: Sequence[str], folds: Any, spec: FitSpec
) -> tuple[Metric, ...]:
    """Return `metrics` with those that `rules` minimise, and with `folds` set in `cv_error`."""
    cv_error = CvError(validation.validate_integer("folds", folds, 2))
    metrics = [cv_error if isinstance(metric, CvError) else metric for metric in metrics]
    for rule in rules:
        criterion = cv_error if rule == "cv" else OPTIONAL_METRICS[CRITERION_NAMES[rule]]
        for requirement, is_met in criterion.get_requirements(spec).items():
            if not is_met:
                hint = "" if rule == "cv" else " tune=cv works for every estimator."
                raise InputError(f"tune={rule} needs {requirement}.{hint}")
        metrics.append(criterion)
    return tuple(dict.fromkeys(metrics))


def validate_tuned_cells(rules: Sequence[str], cells: Iterable[Cell]) -> None:
    """Raise InputError if `rules` have nothing to select, or a metric has the regret's name."""
    cells = list(cells)
    if rules and all(len(cell.lam) == 1 for cell in cells):
        raise InputError("tune needs at least two values of lam to select from; got one.")
    if rules and any(REGRET_NAME in cell.metric_names for cell in cells):
        raise InputError(f"With tune, the metric name {REGRET_NAME!r} is reserved. Rename yours.")
