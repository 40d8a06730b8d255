"""Detect keys that the user set, but that would not have the expected effect."""

from collections.abc import Mapping, Sequence
from typing import Any

from raysweep import validation
from raysweep.config.keys import (
    GROUPS,
    SIZE_KEYS,
    TARGET,
    FlatConfig,
    flatten_config,
    parse_option_key,
)
from raysweep.config.margins import validate_scalar_margin_used
from raysweep.config.registry import ConfigRegistry
from raysweep.errors import InputError
from raysweep.metrics.cross_validation import CvError
from raysweep.metrics.intervals import IntervalMetric
from raysweep.model.channel import LABEL_NAMES
from raysweep.model.lam import parse_lam_grid
from raysweep.report.names import NON_LOSS_NAMES
from raysweep.simulation.plan import Plan

_LAW_BY_PARAMETER = {"df": "student_t", "density": "sparse"}


def validate_keys_used(user_values: FlatConfig, cells: Sequence[FlatConfig], plan: Plan) -> None:
    """Raise InputError for a key of `user_values` that is in none of `cells`' parameters."""
    validate_scalar_margin_used(user_values, plan)
    cases = [flatten_config(case) for case in user_values.get("cases") or ()]
    for key in user_values:
        if f"grid.{key}" in user_values or (cases and all(key in case for case in cases)):
            raise InputError(f"{key} is given twice: as a value, and in the grid or the cases.")
        if requirement := _find_unmet_requirement(key.removeprefix("grid."), cells):
            raise InputError(f"{key} has no effect, since no cell has {requirement}.")
        has_intervals = any(
            isinstance(metric, IntervalMetric)
            for metric in plan.requested_cells[0].optional_metrics
        )
        if key.removeprefix("grid.") == "confidence" and not has_intervals:
            raise InputError(f"{key} has no effect without metrics=[coverage].")
        has_folds = any(isinstance(m, CvError) for m in plan.requested_cells[0].optional_metrics)
        if key.removeprefix("grid.") == "folds" and not has_folds:
            raise InputError(f"{key} has no effect without tune=cv or metrics=[cv].")
        is_unpenalized = key == "lam" and all(cell["penalty"] == "none" for cell in cells)
        if is_unpenalized and parse_lam_grid(user_values[key] or 0).any():
            raise InputError("lam has no effect, since penalty=none is fitted at lam=0 only.")
        is_unused = key.startswith("grid.noise.") and all(
            c.model.has_class_labels for c in plan.requested_cells
        )
        if is_unused and all(cell["signal.snr"] is None for cell in cells):
            raise InputError(f"{key} has no effect: class labels have no noise.")


def _find_unmet_requirement(key: str, cells: Sequence[FlatConfig]) -> str | None:
    """Return the setting that `key` needs in order to have an effect, if no cell has it."""
    parent, _, leaf = key.rpartition(".")
    if (option := parse_option_key(key)) and leaf != TARGET and all(key not in c for c in cells):
        return "=".join(option)
    if key.split(".")[0] in ("labels", "signal", "noise") and all(
        c["labels"] == "real" for c in cells
    ):
        return "simulated labels; remove the target to simulate them"
    if parent == "signal" and all(cell["signal.nonzeros"] is None for cell in cells):
        return "coefficients β0; with teacher=inputs, the true score has variance 1"
    if parent == "noise" and all(
        c["labels"] not in LABEL_NAMES and not c["signal.snr"] for c in cells
    ):
        return "labels=linear; add the noise in your labels function"
    if key in ("loss", "penalty") and all(cell["loss"] in NON_LOSS_NAMES for cell in cells):
        return "estimator=penalized"
    if key == "penalty" and all(cell["estimator"] != "penalized" for cell in cells):
        return "estimator=penalized"
    if key == "path_name" and not any(c["loss"] in NON_LOSS_NAMES and c[key] for c in cells):
        return "an estimator of yours that depends on lam"
    if parent in ("noise", "design.iid") and (required_law := _LAW_BY_PARAMETER.get(leaf)):
        laws = [law for cell in cells for law in validation.to_tuple(cell.get(f"{parent}.law"))]
        return None if required_law in laws else f"{parent}.law={required_law}"
    if key == "noise.outlier_scale" and not any(cell["noise.outlier_rate"] for cell in cells):
        return "a noise.outlier_rate"
    return None


def add_sweep_hint(
    error: InputError, user_values: Mapping[str, Any], registry: ConfigRegistry
) -> InputError:
    """If `error` concerns a list given for a scalar key, append how to sweep that key."""
    for key, value in user_values.items():
        if not isinstance(value, list) or key in (*GROUPS, *SIZE_KEYS, "lam", "noise.law"):
            continue
        default = registry.defaults.get(key, [])
        if (option := parse_option_key(key)) and option[1] in registry.list_files(option[0]):
            default = registry.get_file(*option).content.get(key.split(".", 2)[-1], [])
        takes_list = isinstance(default, list) or key.endswith(
            ("block_size", "group_size", "sizes", "columns")
        )
        if not takes_list and key in str(error).replace(",", " ").split():
            return InputError(f"{error} To sweep it, write +grid.{key}=[…].")
    return error
