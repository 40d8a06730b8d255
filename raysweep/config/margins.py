"""The key `margin`: a number, or a mapping from metric to margin."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from raysweep import validation
from raysweep.analysis.tuning_metrics import create_regret_metric
from raysweep.config.keys import FlatConfig, get_subtree
from raysweep.errors import InputError
from raysweep.metrics.base import Metric
from raysweep.metrics.margins import MARGIN_KINDS, get_margin_key
from raysweep.simulation.cell import Cell
from raysweep.simulation.plan import Plan

DEFAULT_KEY = "margin.default"


def nest_default_margin(config: FlatConfig, user_values: FlatConfig) -> FlatConfig:
    """Move a scalar `margin` into the mapping, if there is one, which would replace it."""
    if not get_subtree(config, "margin"):
        return config
    config = dict(config)
    default = config.pop("margin")
    if "margin" in user_values or DEFAULT_KEY not in config:
        config[DEFAULT_KEY] = default
    return config


def validate_scalar_margin_used(user_values: FlatConfig, plan: Plan) -> None:
    """Raise InputError if the user's scalar `margin` applies to no cell's leading metric."""
    if "margin" not in user_values or get_subtree(user_values, "margin"):
        return
    leading = [
        cell.metric_definitions[cell.metric_names.index(plan.leading_metrics[cell.id])]
        for cell in plan.requested_cells
    ]
    if all(metric.default_margin not in (None, plan.margin) for metric in leading):
        name, value = leading[0].name, f"{plan.margin:g}"
        raise InputError(
            f"margin={value} does not apply to the leading metric {name}, which has the margin "
            f"{leading[0].default_margin:g} of its own. Set margin.{name}={value} for it, or "
            f"margin.default={value} for the other metrics."
        )


class MarginOptions:
    """The validated margins of a config. `default` is that of the metrics without their own."""

    def __init__(self, config: FlatConfig) -> None:
        key = DEFAULT_KEY if DEFAULT_KEY in config else "margin"
        self.default = validation.validate_number(key, config.get(key), 0, strict=True)
        self._entries: dict[str, tuple[float, str]] = {}
        for path, value in get_subtree(config, "margin").items():
            name, _, kind = path.partition(".")
            if path == "default":
                continue
            if kind:
                validation.validate_choice(f"key of margin.{name}", kind, MARGIN_KINDS)
            if name in self._entries:
                raise InputError(f"margin.{name} must be absolute or relative; got both.")
            value = validation.validate_number(f"margin.{path}", value, 0, strict=True)
            self._entries[name] = value, kind

    def apply_to_cells(
        self, cells: Mapping[str, Cell], leading_metrics: Mapping[str, str], is_tuned: bool
    ) -> dict[str, Cell]:
        """Return `cells` with their `margins`. Raise InputError for a metric that no cell has."""
        result, used_names = {}, {"default": None}
        for key, cell in cells.items():
            metrics = list(cell.metric_definitions)
            if is_tuned:
                leading = metrics[cell.metric_names.index(leading_metrics[key])]
                metrics.append(create_regret_metric(leading, None))
            margins = self._select_parameters(metrics)
            result[key] = replace(cell, margins=margins) if margins else cell
            used_names |= dict.fromkeys(metric.name for metric in metrics)
        for name in self._entries:
            validation.validate_choice("metric in margin", name, used_names)
        return result

    def _select_parameters(self, metrics: Iterable[Metric]) -> dict[str, float]:
        parameters = {}
        for metric in metrics:
            value, kind = self._entries.get(metric.name, (metric.default_margin, ""))
            if value is not None:
                is_absolute = kind == "absolute" if kind else metric.is_fraction
                parameters[get_margin_key(metric.name, is_absolute)] = value
        return parameters
