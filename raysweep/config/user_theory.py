"""The key `theory`: a user's formulas, evaluated on the λ grid of each cell."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.config.keys import FlatConfig, get_subtree, parse_option_key
from raysweep.errors import InputError
from raysweep.model.model import Model
from raysweep.plugins.loading import get_object_name, instantiate_target, wrap_user_errors
from raysweep.plugins.signatures import find_named_parameters
from raysweep.simulation.cell import Cell


class UserTheory:
    """The entries of `theory` in `config`. `objects` holds the functions that `run` received."""

    def __init__(self, config: FlatConfig, objects: Mapping[str, Any]) -> None:
        self._formulas = {
            metric: _resolve_formula(f"theory.{metric}", objects.get(str(entry), entry))
            for metric, entry in get_subtree(config, "theory").items()
            if entry is not None
        }

    def compute_curves(self, cell: Cell, used: FlatConfig) -> dict[str, Array]:
        """Return the curves that apply to `cell` by metric, and record their names in `used`."""
        curves = {}
        for metric in (name for name in self._formulas if name in cell.metric_names):
            if callable(formula := self._formulas[metric]):
                curve, name = (
                    _evaluate_formula(formula, metric, cell, used),
                    get_object_name(formula),
                )
            else:
                curve, name = np.full(len(cell.lam), formula), f"{formula:g}"
            if not np.isnan(curve).all():
                curves[metric], used[f"theory.{metric}"] = curve, name
        return curves

    def validate_usage(self, cells: Iterable[Cell]) -> None:
        """Raise InputError for an entry that gives a curve to none of `cells`."""
        names: dict[str, None] = {}
        predicted_names: set[str] = set()
        for cell in cells:
            names |= dict.fromkeys(cell.metric_names)
            predicted_names |= cell.user_theory.keys()
        for metric in self._formulas:
            validation.validate_choice("metric in theory", metric, names)
            if metric not in predicted_names:
                raise InputError(
                    f"The theory {get_object_name(self._formulas[metric])} for {metric} returned "
                    "None in every cell. It must return a number."
                )


def _resolve_formula(key: str, entry: Any) -> Callable[..., Any] | float:
    formula = instantiate_target(key, entry)
    if callable(formula):
        return formula
    try:
        return validation.validate_number(key, formula)
    except InputError:
        raise InputError(
            f"{key} must be a finite number, a function or MODULE.FUNCTION; got {entry!r}."
        ) from None


def _evaluate_formula(formula: Any, metric: str, cell: Cell, used: FlatConfig) -> Array:
    """Return the formula's value at each λ, with NaN where it returns None."""
    subject = f"The theory {get_object_name(formula)} for {metric}"
    arguments = _list_arguments(cell.model, used)
    names = find_named_parameters(subject, formula, (), ["lam", *arguments, *_ARRAY_FACTORIES])
    keywords = {name: arguments[name] for name in names if name in arguments}
    keywords |= {name: get(cell.model) for name, get in _ARRAY_FACTORIES.items() if name in names}
    curve = np.empty(len(cell.lam))
    for index, lam in enumerate(cell.lam):
        description = f"{subject}, called with lam = {lam:g}, n = {used['n']} and p = {used['p']},"
        with wrap_user_errors(description), np.errstate(all="ignore"):
            value = formula(**keywords, **{"lam": lam} if "lam" in names else {})
        curve[index] = math.nan if value is None else _convert_value(value, description)
    return curve


def _convert_value(value: Any, description: str) -> float:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    if not (is_array or isinstance(value, str) or np.iscomplexobj(value)):
        with suppress(TypeError, ValueError):
            if not math.isnan(number := float(value)):
                return number
    got = f"an array of shape {value.shape}" if is_array else str(value)[:50]
    raise InputError(
        f"{description} returned {got}. It must return one number, or None where it does not apply."
    )


def _list_arguments(model: Model, used: FlatConfig) -> dict[str, Any]:
    """Return the cell's parameters under their keys, with underscores in place of dots.

    An option's parameter is also listed under its last component, if that is unambiguous.
    """
    short_names = {key: key.rpartition(".")[2] for key in used if parse_option_key(key)}
    counts = Counter(short_names.values())
    arguments = {name: used[key] for key, name in short_names.items() if counts[name] == 1}
    arguments |= {key.replace(".", "_"): value for key, value in used.items()}
    arguments["ratio"] = model.p / model.n  # The key `ratio` precedes the rounding of p.
    return {
        name: value
        for name, value in arguments.items()
        if name not in ("lam", *_ARRAY_FACTORIES) and not name.startswith("theory_")
    }


_ARRAY_FACTORIES: dict[str, Callable[[Model], Array | None]] = {
    "beta": lambda model: model.create_population().beta.copy() if model.design.has_beta else None,
    "covariance": lambda model: model.create_population().sigma.matrix.copy(),
}
