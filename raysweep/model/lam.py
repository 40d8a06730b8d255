"""Parsing of the `lam` argument into a grid of λ values."""

from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError

MAX_LAM_COUNT = 1000


def parse_lam_grid(lam: Any) -> Array:
    """Parse a number, a list, `log:LOW:HIGH:COUNT` or `lin:LOW:HIGH:COUNT`, without sorting."""
    grid = _parse_range(lam) if isinstance(lam, str) else _parse_values(lam)
    if len(out_of_range := grid[(grid > 1e30) | ((grid > 0) & (grid < 1e-30))]):
        raise InputError(f"lam must be 0, or between 1e-30 and 1e30; got {out_of_range[0]:g}.")
    return grid


def _parse_values(lam: Any) -> Array:
    is_float_array = type(lam) is np.ndarray and lam.dtype == float and lam.size
    if is_float_array and 0 <= lam.min() <= lam.max() < np.inf:
        grid = lam.ravel()  # Checking each value in Python would take longer than a small fit.
    else:
        values = np.ravel(lam).tolist() if hasattr(lam, "__array__") else lam
        values = list(lam) if isinstance(lam, range) else values
        grid = np.array(validation.validate_numbers("lam", values, 0))
    validation.validate_integer("The number of values in lam", len(grid), 1, MAX_LAM_COUNT)
    return grid + 0.0  # Converts -0.0 to 0.0.


def _parse_range(text: str) -> Array:
    try:
        kind, *fields = text.split(":")
        low, high, count = map(float, fields)
        make_grid: Any = {"log": np.geomspace, "lin": np.linspace}[kind]
    except (ValueError, KeyError):
        raise InputError(
            f"lam must be a number, a list, log:LOW:HIGH:COUNT or lin:LOW:HIGH:COUNT; got {text!r}."
        ) from None
    validation.validate_numbers(f"Each end of lam={text}", [low, high], 0, strict=kind == "log")
    grid = make_grid(
        low, high, validation.validate_integer(f"COUNT in lam={text}", count, 1, MAX_LAM_COUNT)
    )
    # Rounded, so that a cell's id does not depend on the last bit of the platform's exp().
    return np.array([float(f"{value:.12g}") for value in grid])
