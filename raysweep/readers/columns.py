"""Validation of the columns of a source, with one error that reports every unusable column."""

from collections.abc import Sequence

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.readers.categories import ColumnError, encode_categories
from raysweep.readers.selection import format_names
from raysweep.readers.source import RawColumns, TableSource

_MAX_DETAILED_ERRORS = 20
_MAX_LISTED_NAMES = 100


class ColumnValidator:
    """Collects the errors in the columns of `source`.

    Attributes:
        errors: The first error of each unusable column, by its index in `source`.
        target_column: The index of a column that must not be suggested for `drop`.
    """

    def __init__(self, source: TableSource, declared_columns: set[int]) -> None:
        self.source = source
        self.declared_columns = declared_columns | source.categorical_columns
        self.errors: dict[int, ColumnError] = {}
        self.target_column: int | None = None

    def encode_text(
        self, raw: RawColumns, columns: Sequence[int], rows: Array | None, max_count: int | None
    ) -> dict[int, list[str]]:
        """Convert categorical columns to codes, and return their categories by index in `raw`.

        `columns` and `rows` are the indices in the source of those of `raw`; None is all rows.
        """
        categories = {}
        for k, j in enumerate(columns):
            is_declared = j in self.declared_columns
            if k not in raw.text and not is_declared:
                continue
            try:
                if labels := encode_categories(
                    raw.values[:, k],
                    raw.text.get(k),
                    self.source.options,
                    is_declared=is_declared,
                    max_count=max_count,
                ):
                    categories[k] = labels
            except ColumnError as error:
                error.row = error.row if rows is None else int(rows[error.row])
                error.hint = self.source.format_text_hint(error.row) or error.hint
                self.errors[j] = error.with_traceback(None)
        return categories

    def validate_finite(
        self, values: Array, columns: Sequence[int], rows: Array | None, *, allow_missing: bool
    ) -> None:
        """Record an error for each column with an infinite value or, optionally, a missing one."""
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(values.sum()):
                return
        checks: list[tuple[np.ufunc, str, str]] = [
            (np.isinf, "the value is infinite", "Correct an infinite value.")
        ]
        if not allow_missing:
            edit = "Fill in or delete the missing values"
            hint = self.source.options.format_hint(edit, "missing=mean")
            checks.append((np.isnan, "a value is missing", hint))
        for predicate, cause, hint in checks:
            mask = predicate(values)
            if not mask.any():
                continue
            counts, first_rows = mask.sum(axis=0), mask.argmax(axis=0)
            first_rows = first_rows if rows is None else rows[first_rows]
            for k in np.flatnonzero(counts).tolist():
                error = ColumnError(int(first_rows[k]), f"{cause} ({counts[k]:,} in total)", hint)
                self.errors.setdefault(columns[k], error)

    def raise_errors(self) -> None:
        """Raise one InputError that lists all recorded errors, if there are any."""
        if not self.errors:
            return
        source, names = self.source, [self.source.names[j] for j in self.errors]
        lines = [
            f"{source.format_row_location(error.row)}, column {name!r}: {error.cause}."
            for name, error in zip(names[:_MAX_DETAILED_ERRORS], self.errors.values(), strict=False)
        ]
        hints = list(dict.fromkeys(error.hint for error in self.errors.values()))
        droppable = [source.names[j] for j in self.errors if j != self.target_column]
        if source.options.config_key and 0 < len(droppable) <= _MAX_LISTED_NAMES:
            listed = ",".join(map(repr, [*source.options.drop, *droppable]))
            pronoun = "this column" if len(droppable) == 1 else "these columns"
            hints.append(f"To exclude {pronoun}, set {source.options.config_key}.drop=[{listed}].")
        if len(lines) == 1:
            raise InputError(f"{source.label}, {lines[0]} {' '.join(hints)}")
        if remaining := names[_MAX_DETAILED_ERRORS:]:
            lines.append(f"and {format_names(remaining, _MAX_LISTED_NAMES)}.")
        header = f"{source.label} has {len(names):,} unusable columns:"
        raise InputError("\n".join([header, *(f"  {line}" for line in lines), *hints]))
