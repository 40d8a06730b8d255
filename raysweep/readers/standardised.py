"""Standardisation of a table's columns and numeric target to mean 0 and variance 1."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.hashing.version import get_id_version
from raysweep.readers.assembly import NamedMatrix, assemble_matrix
from raysweep.readers.formats import translate_errors
from raysweep.readers.frame import FrameSource
from raysweep.readers.matrix_operations import (
    compress_matrix,
    compute_frequencies,
    find_varying_columns,
    standardise_columns,
)
from raysweep.readers.options import ReadOptions
from raysweep.readers.reader import FileCacheKey, make_cache_key, open_target_source, read_matrix
from raysweep.readers.selection import format_names
from raysweep.readers.source import TableSource
from raysweep.readers.transposed import TransposedSource


@dataclass(frozen=True, eq=False)
class StandardisedTable:
    """A table that is ready for sampling. Its arrays are read-only.

    Attributes:
        values: The N × p predictors, each with mean 0 and variance 1.
        digest: A hash of the unscaled predictors and target, independent of names and format.
        notes: Messages for the user about what was read, encoded and excluded.
        column_names: The name of each predictor; an indicator is named `column=category`.
        target: None, or N values: ±1 if `has_classes`, else with mean 0 and variance 1.
        target_name: The name of the target, if there is one.
        has_classes: Whether the target holds class labels.
    """

    values: Array
    digest: str
    notes: tuple[str, ...]
    column_names: list[str]
    target: Array | None
    target_name: str | None
    has_classes: bool
    _row_names: pa.Array = field(repr=False)
    _imputed_bits: Array | None = field(repr=False)

    @cached_property
    def row_names(self) -> list[str]:
        """The id of each row, or else its number among the rows of the file, from 1."""
        return [str(name).strip() for name in self._row_names.to_pylist()]

    @cached_property
    def frequencies(self) -> Array:
        """The fraction of each column's rows that are observed and differ from its mode."""
        return compute_frequencies(self.values, self._imputed_bits)


def read_standardised_table(path: str | Path, options: ReadOptions) -> StandardisedTable:
    """Read and standardise the non-constant columns of a file, cached until a file changes."""
    target_key = None if options.target_path is None else make_cache_key(options.target_path)
    return _read_cached_table(make_cache_key(path), options, (target_key, get_id_version()))


@lru_cache(maxsize=4)
def _read_cached_table(
    key: FileCacheKey, options: ReadOptions, dependencies: object
) -> StandardisedTable:
    """Read a file; `dependencies` only extends the key of the cache."""
    return _standardise_matrix(read_matrix(key.path, options), options)


def standardise_data(data: Any, options: ReadOptions, target: Any = None) -> StandardisedTable:
    """Standardise a copy of in-memory data, as `read_standardised_table` does a file.

    Args:
        data: A DataFrame or a 2-D array. NaN, None and masked entries are missing.
        options: The options; `options.target` names a column of `data`.
        target: The target as an array, matched by position, or as a Series, matched by index.
    """
    if target is not None and options.has_target:
        raise InputError("target is an array, so neither a target column nor target_path applies.")
    with translate_errors("the data"):
        source: TableSource = FrameSource(data, "the data", options, ndim=2)
        if options.transpose:
            source = TransposedSource(source)
        target_source = (
            open_target_source(options)
            if target is None
            else FrameSource(target, "the target", ReadOptions(), ndim=1)
        )
    return _standardise_matrix(assemble_matrix(source, target_source), options)


def _standardise_matrix(matrix: NamedMatrix, options: ReadOptions) -> StandardisedTable:
    values, notes, imputed_bits = matrix.values, matrix.notes, matrix.imputed_bits
    minima, maxima = values.min(axis=0), values.max(axis=0)
    is_used = find_varying_columns(minima, maxima)
    if not is_used.any():
        raise InputError(f"No column of {matrix.label} varies over its {len(values):,} row(s).")
    if constant_names := list(compress(matrix.names, ~is_used)):
        notes += (f"Excluded as constant: {format_names(constant_names)}.",)
    if threshold := options.min_frequency:
        frequencies = compute_frequencies(values, imputed_bits)
        if rare_names := list(compress(matrix.names, is_used & (frequencies < threshold))):
            notes += (f"Excluded by min_frequency={threshold:g}: {format_names(rare_names)}.",)
        is_used &= frequencies >= threshold
        if not is_used.any():
            raise InputError(
                f"min_frequency={threshold:g} excludes every column of {matrix.label}; the "
                f"greatest frequency is {frequencies.max():.3g}."
            )
    if not is_used.all():
        values = compress_matrix(values, is_used)
        if imputed_bits is not None:
            mask = np.unpackbits(imputed_bits, axis=1, count=len(is_used))
            imputed_bits = np.packbits(mask.compress(is_used, axis=1), axis=1)
    names = list(compress(matrix.names, is_used))
    summary = f"Read {len(values):,} rows of {len(names):,} columns: {format_names(names, 3)}."
    values += 0.0  # Converts -0.0 to 0.0, so that equal numbers have equal bytes.
    target = matrix.target
    digest = (
        compute_fingerprint(values)
        if target is None
        else compute_fingerprint(values, target.values)
    )
    standardise_columns(values, minima[is_used], maxima[is_used])
    values.flags.writeable = False
    if target is not None:
        if not target.has_classes:
            column = target.values[:, None]
            standardise_columns(column, column.min(axis=0), column.max(axis=0))
        target.values.flags.writeable = False
    return StandardisedTable(
        values,
        digest,
        (summary, *notes),
        names,
        None if target is None else target.values,
        None if target is None else target.name,
        target is not None and target.has_classes,
        matrix.row_names,
        imputed_bits,
    )
