"""Assembly of a matrix of finite predictors, and its target, from one or two sources."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
import pyarrow as pa

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.readers import matching
from raysweep.readers.categories import MAX_CATEGORIES, expand_categories, list_indicator_codes
from raysweep.readers.columns import ColumnValidator
from raysweep.readers.formats import translate_errors
from raysweep.readers.matrix_operations import compress_matrix, impute_means
from raysweep.readers.selection import (
    find_columns,
    find_similar_columns,
    format_names,
    select_predictors,
)
from raysweep.readers.source import RawColumns, TableSource, TextFields
from raysweep.readers.target import (
    Target,
    build_target,
    find_target_column,
    has_plink_ids,
    mask_plink_missing_codes,
)


@dataclass(frozen=True, eq=False)
class NamedMatrix:
    """The unscaled predictors and target of the rows that have a target.

    Attributes:
        label: The path of the file, or a description of in-memory data.
        values: A new C-ordered array of finite float64.
        names: The name of each column.
        notes: Messages about the target, and about excluded, encoded or imputed data.
        row_names: The id of each row, or else its number in the source.
        imputed_bits: The mask of imputed entries, packed along each row, if there are any.
    """

    label: str
    values: Array
    names: list[str]
    notes: tuple[str, ...]
    row_names: pa.Array
    imputed_bits: Array | None
    target: Target | None


def assemble_matrix(
    source: TableSource,
    target_source: TableSource | None = None,
    max_categories: int = MAX_CATEGORIES,
) -> NamedMatrix:
    """Read the predictors from `source`, and the target from `target_source` or `source`."""
    return _MatrixAssembler(source, target_source).build_matrix(max_categories)


class _MatrixAssembler:
    """Selects the columns of one or two sources, and then reads them once.

    Attributes:
        target_source: The source that holds the target, which may be `source`.
        target_column: The index of the target in `target_source`, or None without a target.
        columns: The indices of the predictors in `source`.
        rows: The indices in `source` of the rows that are used, or None for all.
    """

    def __init__(self, source: TableSource, target_source: TableSource | None) -> None:
        self.source, self.options = source, source.options
        self.target_source = target_source or source
        self.has_separate_target = target_source is not None
        self.target_column: int | None = None
        self.rows: Array | None = None
        self.notes: list[str] = []
        with translate_errors(source.label):
            self.id_columns = source.find_id_columns()
        excluded = []
        if target_source is not None:
            with translate_errors(target_source.label):
                excluded = self._select_separate_target(target_source)
        elif self.options.target is not None:
            self.target_column = find_target_column(source, self.options.target)
            excluded = [self.target_column]
            self.id_columns.discard(self.target_column)
        elif self.options.positive is not None:
            raise InputError("positive needs a target. Set target to the outcome column.")
        self.columns, self.excluded_ids = select_predictors(source, self.id_columns, excluded)
        names = self.options.categorical
        if target_source is not None:
            names = tuple(name for name in names if name != self.options.target)
        self.validator = ColumnValidator(source, set(find_columns(source, "categorical", names)))

    def _select_separate_target(self, target_source: TableSource) -> list[int]:
        """Select the target and the ids, and return the columns of `source` with its name."""
        row_id_names = self.source.row_ids.keys()
        if "IID" in row_id_names and not target_source.has_header and len(target_source.names) > 2:
            # PLINK's phenotype files need no header.
            target_source.names = ["FID", "IID", *target_source.names[2:]]
            target_source.has_header = True
        column = self.target_column = find_target_column(target_source, self.options.target)
        self.id_columns, self.target_id_columns = matching.find_key_columns(
            self.source, target_source, column, self.id_columns
        )
        name = target_source.names[column]
        if not (self.source.has_header and target_source.has_header) or name.isdigit():
            return []
        namesakes = find_similar_columns(self.source, name)
        if namesakes:
            self.notes.append(f"Excluded the table's own column {name!r}, as it is the target.")
        return namesakes

    def build_matrix(self, max_categories: int) -> NamedMatrix:
        source, columns = self.source, self.columns
        target_columns = [] if self.has_separate_target else [self.target_column]
        raw = _read_columns(
            source, [*columns, *(j for j in target_columns if j is not None)], self.id_columns
        )
        row_count = len(raw.values)
        target_values = categories = None
        if self.target_column is not None:
            target_values, categories, context = self._read_target(raw, self.target_column)
            if np.isnan(target_values).all():
                self.validator.raise_errors()
                raise InputError(f"No row of {source.label} has a target. {context}")
            raw, target_values = self._select_rows(raw, target_values)
        encodings = self.validator.encode_text(raw, columns, self.rows, max_categories)
        allow_missing = self.options.missing == "mean"
        self.validator.validate_finite(raw.values, columns, self.rows, allow_missing=allow_missing)
        self.validator.raise_errors()
        values, names = self._expand_categories(raw.values, encodings)
        target = None
        if target_values is not None:
            name = self._get_target_name()
            target = build_target(name, target_values, categories, self.options, context)
            self.notes.insert(0, target.note)
            if self.has_separate_target:
                values, names = self._exclude_target_copies(values, names, target_values)
        self.notes += source.notes
        if self.excluded_ids:
            id_names = format_names([source.names[j] for j in self.excluded_ids])
            self.notes.append(f"Excluded as ids: {id_names}.")
        imputed_bits = self._impute_missing_values(values) if allow_missing else None
        row_names = matching.select_row_names(source)
        if row_names is None:
            row_names = pa.array(np.arange(1, row_count + 1, dtype=np.int32))
        if self.rows is not None:
            row_names = row_names.take(self.rows)
        notes = tuple(self.notes)
        return NamedMatrix(source.label, values, names, notes, row_names, imputed_bits, target)

    def _get_target_name(self) -> str:
        assert self.target_column is not None
        if self.has_separate_target and len(self.target_source.names) == 1:
            return self.target_source.names[0] if self.target_source.has_header else "target"
        return self.target_source.names[self.target_column]

    def _read_target(self, raw: RawColumns, column: int) -> tuple[Array, list[str] | None, str]:
        """Return the target of each row of `raw`, its categories, and the notes on its rows."""
        source, validator, notes = self.target_source, self.validator, []
        if self.has_separate_target:
            is_declared = self.options.target in self.options.categorical
            validator = ColumnValidator(source, {column} if is_declared else set())
            target = _read_columns(source, [column], self.target_id_columns)
        else:
            text = raw.text.pop(len(self.columns), None)
            target = RawColumns(raw.values[:, -1:].copy(), {} if text is None else {0: text})
        validator.target_column, codes = column, ""
        values = target.values[:, 0]
        if has_plink_ids(source):
            codes = mask_plink_missing_codes(values, source.names[column].upper())
        categories = validator.encode_text(target, [column], None, None).get(0)
        validator.validate_finite(target.values, [column], None, allow_missing=True)
        is_missing = np.isnan(values)
        if self.has_separate_target:
            validator.raise_errors()
            rows, note = matching.match_rows(self.source, len(raw.values), source, len(values))
            values = np.where(rows < 0, np.nan, values[rows])
            is_missing = is_missing[rows[rows >= 0]]
            notes += [note, *(f"In {source.label}: {text}" for text in source.notes)]
        if is_missing.any():
            detail = f", which PLINK codes as {codes}" if codes else ""
            notes.append(f"Excluded {is_missing.sum():,} row(s) with a missing target{detail}.")
        self.notes += notes
        return values, categories, " ".join(notes)

    def _select_rows(self, raw: RawColumns, target: Array) -> tuple[RawColumns, Array]:
        """Return the predictors and the target of the rows that have a target."""
        is_used = ~np.isnan(target)
        if is_used.all() and self.has_separate_target:
            return raw, target
        self.rows = np.flatnonzero(is_used)
        is_predictor = np.arange(raw.values.shape[1]) < len(self.columns)
        result = RawColumns(compress_matrix(raw.values, is_predictor, is_used))
        new_indices = np.cumsum(is_used) - 1
        for j, (rows, fields) in raw.text.items():
            if (mask := is_used[rows]).any():
                result.text[j] = TextFields(new_indices[rows[mask]], fields.filter(mask))
        return result, target[is_used]

    def _expand_categories(
        self, values: Array, categories: dict[int, list[str]]
    ) -> tuple[Array, list[str]]:
        names = [self.source.names[j] for j in self.columns]
        if not categories:
            return values, names
        counts = [len(list_indicator_codes(labels)) for labels in categories.values()]
        column_count = len(names) + sum(counts) - len(counts)
        self.source.validate_size(len(values), column_count)
        items = [f"{names[j]!r} ({format_names(labels, 3)})" for j, labels in categories.items()]
        remainder = f" and {len(items) - 8:,} more" if len(items) > 8 else ""
        self.notes.append(
            f"One-hot encoded as {sum(counts):,} column(s): {', '.join(items[:8])}{remainder}."
        )
        return expand_categories(values, names, categories, column_count)

    def _exclude_target_copies(
        self, values: Array, names: list[str], target: Array
    ) -> tuple[Array, list[str]]:
        """Remove the columns that equal a separate target, which was taken from one of them."""
        is_copy = (values[:16] == target[:16, None]).all(axis=0)
        for j in np.flatnonzero(is_copy):
            is_copy[j] = np.array_equal(values[:, j], target)
        if not is_copy.any():
            return values, names
        copy_names = format_names(list(compress(names, is_copy)))
        if is_copy.all():
            raise InputError(f"{self.source.label} has no column besides the target: {copy_names}.")
        self.notes.append(f"Excluded as equal to the target: {copy_names}.")
        return compress_matrix(values, ~is_copy), list(compress(names, ~is_copy))

    def _impute_missing_values(self, values: Array) -> Array | None:
        """Replace each NaN by its column's mean, and return the packed mask of the NaNs."""
        is_missing = np.isnan(values)
        if not (count := np.count_nonzero(is_missing)):
            return None
        impute_means(values, is_missing)
        self.notes.append(f"Filled {count:,} missing value(s) with their column's mean.")
        return np.packbits(is_missing, axis=1)


def _read_columns(source: TableSource, columns: list[int], id_columns: set[int]) -> RawColumns:
    with translate_errors(source.label):
        raw = source.read_columns(columns, sorted(id_columns))
    if not len(raw.values):
        raise InputError(f"{source.label} holds no rows of numbers.")
    return raw
