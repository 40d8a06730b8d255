"""Validation of single values. Each error names the argument, its value and the valid values."""

import difflib
import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError


def _is_finite_number(value: Any) -> bool:
    is_number = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    return is_number and math.isfinite(value)


def validate_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return `value` as a finite float between `low` and `high`, which `strict` excludes."""
    if _is_finite_number(value) and (low < value < high or (not strict and low <= value <= high)):
        return float(value)
    relations = ("above", "below") if strict else ("at least", "at most")
    bounds = [f"{r} {x:g}" for r, x in zip(relations, (low, high), strict=True) if math.isfinite(x)]
    expected = "a number" + (", " + " and ".join(bounds) if bounds else "")
    raise InputError(f"{name} must be {expected}; got {value!r}.")


def validate_integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an int from `low` to `high`."""
    if _is_finite_number(value) and value == int(value) and low <= value <= high:
        return int(value)
    expected = f"from {low} to {high:,}" if math.isfinite(high) else f"of at least {low}"
    raise InputError(f"{name} must be a whole number {expected}; got {value!r}.")


def validate_bool(name: str, value: Any) -> bool:
    if isinstance(value, bool):
        return value
    raise InputError(f"{name} must be true or false; got {value!r}.")


def to_tuple(value: Any) -> tuple[Any, ...]:
    """Return the items of a list or an array, or a tuple that holds a single value."""
    return tuple(value) if isinstance(value, list | tuple | np.ndarray) else (value,)


def validate_numbers(
    name: str, values: Any, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> tuple[float, ...]:
    """Return one or more finite floats between `low` and `high`, which `strict` excludes."""
    if not (items := to_tuple(values)):
        raise InputError(f"{name} must hold at least one number; got an empty list.")
    return tuple(validate_number(name, item, low, high, strict=strict) for item in items)


def validate_proportions(
    name: str, values: Any, items_name: str, items: Sequence[Any]
) -> tuple[float, ...]:
    """Return fractions that sum to 1, one for each of `items`, the value of `items_name`."""
    fractions = validate_numbers(name, values, 0, 1)
    if len(fractions) != len(items):
        raise InputError(f"{name} has {len(fractions)} entries but {items_name} has {len(items)}.")
    if abs((total := sum(fractions)) - 1) > 1e-6:
        raise InputError(f"{name} must sum to 1; got {list(fractions)}, with sum {total:g}.")
    return fractions


def validate_choice(name: str, value: Any, choices: Iterable[str]) -> str:
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return value
    raise InputError(f"Unknown {name} {value!r}. {format_choices(str(value), choices)}")


def format_choices(value: str, choices: Iterable[str]) -> str:
    """Return a hint that names the choice most similar to `value`, if any, and lists them all."""
    choices = list(choices)
    matches = difflib.get_close_matches(value.lower(), choices, n=1)
    hint = f"Did you mean {matches[0]!r}? " if matches else ""
    return f"{hint}Valid choices: {', '.join(choices) or 'none'}."


def validate_array(name: str, values: Any, *allowed_ndims: int) -> Array:
    """Return a non-empty, C-ordered array of finite float64 whose ndim is in `allowed_ndims`."""
    if hasattr(values, "tocsr"):
        raise InputError(f"{name} is a sparse matrix, but must be dense. Use its toarray().")
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        # np.asarray would drop the mask of a masked array, or of masked rows in a list.
        masked = None if type(values) is np.ndarray else np.ma.asarray(values, dtype=np.float64)
        array = np.asarray(values if masked is None else masked, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a dense array of real numbers: {error}") from None
    if masked is not None and np.ma.is_masked(masked):
        index = np.argwhere(np.ma.getmaskarray(masked))[0].tolist()
        raise InputError(f"{name} must have no missing values; it is masked at index {index}.")
    if array.ndim not in allowed_ndims or array.size == 0:
        expected = " or ".join(map(str, allowed_ndims))
        raise InputError(
            f"{name} must be non-empty, of {expected} dimension(s); got {array.shape}."
        )
    # A finite sum proves that every entry is finite, at a third of the cost of testing each.
    with np.errstate(over="ignore", invalid="ignore"):
        if not math.isfinite(array.sum()) and not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0].tolist()
            raise InputError(f"{name} must be finite; got {array[*index]} at index {index}.")
    return array
