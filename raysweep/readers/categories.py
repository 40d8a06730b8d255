"""Conversion of text columns to category codes, and of category codes to indicator columns."""

import re
from collections import defaultdict

import numpy as np

from raysweep.arrays import Array
from raysweep.readers.fields import has_undecoded_bytes, is_missing, is_number_like, normalise_text
from raysweep.readers.options import ReadOptions
from raysweep.readers.source import TextFields

MAX_CATEGORIES = 20
"""The maximum number of values of a text column that is one-hot encoded without `categorical`."""
_NUMBER_WITH_SEPARATORS = re.compile(r"[-+−]?\d[\d.,'\s]*")


class ColumnError(Exception):
    """A column is unusable because of the field in row `row`."""

    def __init__(self, row: int, cause: str, hint: str) -> None:
        self.row, self.cause, self.hint = row, cause, hint


def encode_categories(
    column: Array,
    text: TextFields | None,
    options: ReadOptions,
    *,
    is_declared: bool,
    max_count: int | None,
) -> list[str] | None:
    """Overwrite `column` with the index of each row's category, and return the sorted categories.

    Return None, and leave `column` unchanged, if it is numeric. Raise ColumnError if it is neither.

    Args:
        column: The numbers of a column, with NaN where a field is missing or in `text`.
        text: The non-numeric fields of the column.
        options: The options, for hints.
        is_declared: Whether the column is known to be categorical, so that every distinct number
            or spelling is a category.
        max_count: The maximum number of categories, unless `is_declared`; None is no limit.
    """
    rows, codes, spellings = np.empty(0, int), np.empty(0, int), []
    if text is not None:
        encoded = text.fields.dictionary_encode()
        rows, codes = text.rows, encoded.indices.to_numpy()
        spellings = [" ".join(field.split()) for field in encoded.dictionary.to_pylist()]
    # "None" is a missing value among numbers, but a category among text values.
    is_present = np.array([not is_missing(spelling) for spelling in spellings], bool)
    if not is_present.any() and not is_declared:
        return None

    def make_error(spelling: str, cause: str, hint: str) -> ColumnError:
        row = int(rows[np.argmax(codes == spellings.index(spelling))])
        return ColumnError(row, f"{spelling[:40]!r} {cause}", hint)

    if undecoded := next(filter(has_undecoded_bytes, spellings), None):
        cause = f"is not {options.encoding} text"
        raise make_error(undecoded, cause, options.format_encoding_hint())
    number_rows = np.flatnonzero(~np.isnan(column))
    groups = defaultdict(set)
    for spelling in spellings:
        groups[normalise_text(spelling)].add(spelling)
    if not is_declared:
        declare = "categorical=[…]"
        is_numeric = len(number_rows) or 2 * sum(map(is_number_like, groups)) > len(groups)
        if is_numeric or max_count == 0:
            spelling = spellings[int(is_present.argmax())]
            raise make_error(spelling, "is not a number", _format_number_hint(spelling, options))
        if max_count is not None and len(groups) > min(max_count, max(2, len(rows) // 2)):
            cause = f"is one of {len(groups):,} text values, too many to encode as categories"
            raise make_error(spellings[0], cause, options.format_hint("Merge the values", declare))
        for key, group in groups.items():
            # "Male" and "male" are one category, but the genotypes "AA" and "aa" are two.
            if len(group) > 1 and len(set(key)) == 1:
                hint = options.format_hint("Spell equal values alike", declare)
                raise make_error(min(group), f"and {max(group)!r} may be one category or two", hint)
    keys = [(normalise_text(spelling), spelling if is_declared else "") for spelling in spellings]
    labels = dict(zip(reversed(keys), reversed(spellings), strict=True))
    numbers, column[number_rows] = np.unique(column[number_rows], return_inverse=True)
    indices = {key: index for index, key in enumerate(sorted(labels), len(numbers))}
    column[rows] = np.array([indices[key] for key in keys])[codes]
    return [*map(format_number, numbers), *(labels[key] for key in indices)]


def _format_number_hint(field: str, options: ReadOptions) -> str:
    if _NUMBER_WITH_SEPARATORS.fullmatch(field):
        edit = "Save the numbers with one decimal mark and no thousands separators"
        return options.format_hint(edit, "decimal=point (or comma)")
    edit = "Correct a value that is not a number, or write NA if it is missing"
    return options.format_hint(edit, "categorical=[…] if the column holds categories")


def format_number(number: float) -> str:
    return f"{number:.15g}"


def expand_categories(
    values: Array, names: list[str], categories: dict[int, list[str]], column_count: int
) -> tuple[Array, list[str]]:
    """Replace each column of category codes by its indicator columns, in a new array.

    Two categories give one indicator, of the second. A missing code is missing in each indicator.
    """
    result = np.empty((len(values), column_count))
    result_names: list[str] = []
    start = 0
    for j in [*sorted(categories), len(names)]:
        result[:, len(result_names) : len(result_names) + j - start] = values[:, start:j]
        result_names += names[start:j]
        start = j + 1
        if j in categories:
            codes = list_indicator_codes(categories[j])
            indicators = result[:, len(result_names) : len(result_names) + len(codes)]
            indicators[:] = values[:, j, None] == np.array(codes)
            indicators[np.isnan(values[:, j])] = np.nan
            result_names += [f"{names[j]}={categories[j][code]}" for code in codes]
    return result, result_names


def list_indicator_codes(categories: list[str]) -> range:
    return range(len(categories) == 2, len(categories))
