"""The target: its column, PLINK's missing codes, and its conversion to classes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.readers.categories import format_number
from raysweep.readers.fields import normalise_text, parse_numbers
from raysweep.readers.id_columns import is_index_name
from raysweep.readers.matrix_operations import find_varying_columns
from raysweep.readers.options import ReadOptions
from raysweep.readers.plink import PHENOTYPE_NAME
from raysweep.readers.selection import find_columns, format_names
from raysweep.readers.source import TableSource


@dataclass(frozen=True, eq=False)
class Target:
    """Class labels ±1 or unscaled numbers, with a description for the user."""

    name: str
    values: Array
    has_classes: bool
    note: str


def find_target_column(source: TableSource, name: str | None) -> int:
    """Return the index of the column `name` or, if that is None, of the only one besides ids."""
    if name is not None:
        columns = find_columns(source, "target", [name])
        if len(columns) > 1:
            raise InputError(
                f"target names {name!r}, but {source.label} has {len(columns)} columns of that "
                "name. Rename all but one."
            )
        return columns[0]
    id_columns = source.find_id_columns() if len(source.names) > 1 else set()
    columns = [
        j for j, other in enumerate(source.names) if j not in id_columns or other == PHENOTYPE_NAME
    ]
    if len(columns) != 1:
        names = [other for other in source.names if not is_index_name(other)]
        raise InputError(
            f"{source.label} has the columns {format_names(names)}. Set target to one of them."
        )
    return columns[0]


def has_plink_ids(source: TableSource) -> bool:
    """Return whether the ids that have been read from `source` mark it as a PLINK file."""
    return "IID" in source.row_ids or {"FID", "IID"} <= set(map(str.upper, source.row_ids))


def mask_plink_missing_codes(values: Array, name: str) -> str:
    """Replace PLINK's missing codes by NaN, and return those that occur, for messages.

    −9 is always missing. So is 0 in a case/control phenotype, whose other values are 1 and 2.
    Other programs code a phenotype file as 0 and 1, so there 0 is missing only if 2 occurs.
    """
    observed = set(np.unique(values[~np.isnan(values)]).tolist())
    is_case_control = observed <= {-9, 0, 1, 2} and (2 in observed or name == PHENOTYPE_NAME)
    codes = sorted(observed & ({-9, 0} if is_case_control else {-9}))
    values[np.isin(values, codes)] = np.nan
    return " and ".join(map(format_number, codes))


def build_target(
    name: str, values: Array, categories: list[str] | None, options: ReadOptions, context: str
) -> Target:
    """Convert the finite `values`, which are indices of `categories` if there are any.

    `context` is a sentence about the excluded rows, for an error message.
    """
    distinct = np.unique(values)

    def format_values(selected: Array) -> str:
        if categories:
            return format_names([categories[int(code)] for code in selected])
        labels = ", ".join(map(format_number, selected[:8]))
        return labels if len(selected) <= 8 else f"{labels} and {len(selected) - 8:,} more"

    if not find_varying_columns(distinct[0], distinct[-1]):
        message = f"The target {name!r} has only the value {format_values(distinct[:1])}. {context}"
        raise InputError(message.strip())
    if options.positive is None and len(distinct) > 2:
        if categories:
            setting = f"positive=[{categories[int(distinct[-1])]!r}] or other values of class +1"
            raise InputError(
                f"The target {name!r} has {len(distinct):,} categories: {format_values(distinct)}. "
                + options.format_hint("Recode it to two classes", setting)
            )
        note = (
            f"The target is {name!r}, with {len(distinct):,} values from {distinct[0]:g} to "
            f"{distinct[-1]:g}, centred and scaled by its standard deviation."
        )
        return Target(name, values + 0.0, False, note)
    is_positive = np.zeros(len(distinct), bool)
    is_positive[-1] = options.positive is None
    for label in options.positive or ():
        matches = np.isin(distinct, _find_codes(label, categories))
        if not matches.any():
            raise InputError(
                f"positive names {label!r}, which is not a value of the target {name!r}. Its "
                f"values are {format_values(distinct)}."
            )
        is_positive |= matches
    if is_positive.all():
        raise InputError(f"positive names every value of the target {name!r}, so no row is −1.")
    labels = np.where(np.isin(values, distinct[is_positive]), 1.0, -1.0)
    note = (
        f"The target is {name!r}: +1 is {format_values(distinct[is_positive])} "
        f"({np.sum(labels > 0):,} rows), and −1 is {format_values(distinct[~is_positive])} "
        f"({np.sum(labels < 0):,} rows)."
    )
    return Target(name, labels, True, note)


def _find_codes(label: str, categories: list[str] | None) -> list[float]:
    """Return the values of the target that `label`, an item of `positive`, denotes."""
    number = float(parse_numbers(pa.array([label]), ".")[0][0])
    if categories is None:
        return [number]
    if label in categories:
        return [categories.index(label)]
    keys = {normalise_text(label), format_number(number)}
    return [code for code, other in enumerate(categories) if normalise_text(other) in keys]
