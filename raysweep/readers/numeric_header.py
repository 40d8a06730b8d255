"""Detection of a header that consists of numbers, such as years or pandas' column numbers."""

import re

from raysweep.readers.fields import is_integer
from raysweep.readers.id_columns import is_counter

_INTEGRAL_FLOAT = re.compile(r"-?\d+[.,]0")


def is_numeric_header(values: list[str], columns: list[list[str]]) -> bool | None:
    """Return whether the numbers `values` are the names of `columns`, or None if ambiguous."""
    fields = [field for column in columns for field in column]
    if not fields or not all(value[-1].isdigit() for value in values):
        return False
    float_count = sum(bool(column) and not any(map(is_integer, column)) for column in columns)
    if values[0] == "0" and is_counter(values):
        # pandas numbers unnamed columns from 0, and writes an integral float as 1.0, never as 1.
        is_pandas_like = len(values) >= 3 or any(map(_INTEGRAL_FLOAT.fullmatch, fields))
        if len(values) >= 10 or (float_count and is_pandas_like):
            return True
        is_mixed_column = len(values) == 1 and not float_count and not all(map(is_integer, fields))
        return False if is_mixed_column else None
    if len(set(values)) < len(values) or len(values) < 2:
        return False
    if all(map(is_integer, values)) and 2 * float_count > len(values) and len(fields) > 4:
        return None
    # Names such as years and wavelengths are monotonic, and far from the values of their columns.
    numbers = list(map(_parse_float, values))
    is_monotonic = numbers in (sorted(set(numbers)), sorted(set(numbers), reverse=True))
    has_outliers = 2 * sum(map(_is_outlier, numbers, columns)) > len(values)
    is_long_counter = len(values) >= 10 and is_counter(values)
    return None if is_long_counter or (is_monotonic and has_outliers) else False


def _is_outlier(number: float, column: list[str]) -> bool:
    """Return whether `number` lies outside the range of `column` by more than that range."""
    values = [_parse_float(field) for field in column if field[-1].isdigit()]
    if len(values) < 5:
        return False
    low, high = min(values), max(values)
    return low < high and not low - (high - low) <= number <= high + (high - low)


def _parse_float(field: str) -> float:
    return float(field.replace(",", ".").replace("−", "-"))
