"""In-memory data: a pandas DataFrame, a Series or an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from raysweep.errors import InputError
from raysweep.readers.fields import parse_numbers
from raysweep.readers.options import ReadOptions
from raysweep.readers.source import (
    BLOCK_ENTRIES,
    HEAD_ROW_COUNT,
    RawColumns,
    TableSource,
    TextFields,
    make_default_names,
)


class FrameSource(TableSource):
    """A read-only view of `data`, which must have `ndim` dimensions unless it is a DataFrame."""

    def __init__(self, data: Any, label: str, options: ReadOptions, ndim: int) -> None:
        super().__init__(label, options)
        if isinstance(data, pd.Series) and ndim == 1:
            self.has_header = data.name is not None
            data = data.to_frame()
        self.is_array = not isinstance(data, pd.DataFrame)
        self.frame = _convert_array(data, label, ndim) if self.is_array else data
        if self.frame.empty:
            raise InputError(f"{label} is empty; its shape is {self.frame.shape}.")
        self.has_header &= not self.is_array
        self.names = (
            [str(name).strip() for name in self.frame.columns]
            if self.has_header
            else make_default_names(self.frame.shape[1])
        )
        self.dtypes = list(self.frame.dtypes)
        self.categorical_columns = frozenset(
            j for j, dtype in enumerate(self.dtypes) if isinstance(dtype, pd.CategoricalDtype)
        )
        if not self.is_array:
            index = self.frame.index
            for level, name in enumerate(index.names):
                key = str(name or (f"level {level}" if index.nlevels > 1 else ""))
                self.row_ids[key] = convert_to_strings(index.get_level_values(level))

    def read_head(self, column: int) -> list[str]:
        if self.is_array and self.dtypes[column].kind in "biuf":
            return []  # As in a .npy file, no column of a numeric array is an id.
        return [str(value) for value in self.frame.iloc[:HEAD_ROW_COUNT, column]]

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        self.validate_size(len(self.frame), len(columns))
        result, indices = RawColumns(np.empty((len(self.frame), len(columns)))), np.array(columns)
        is_numeric = np.array([self.dtypes[j].kind in "biuf" for j in columns])
        numeric, step = np.flatnonzero(is_numeric), max(1, BLOCK_ENTRIES // len(self.frame))
        for start in range(0, len(numeric), step):
            block = numeric[start : start + step]
            result.values[:, block] = self.frame.iloc[:, indices[block]].astype(float).to_numpy()
        for j in np.flatnonzero(~is_numeric).tolist():
            store_strings(result, j, convert_to_strings(self.frame.iloc[:, columns[j]]))
        for j in id_columns:
            self.row_ids[self.names[j]] = convert_to_strings(self.frame.iloc[:, j])
        return result


def _convert_array(data: Any, label: str, ndim: int) -> pd.DataFrame:
    """Return a DataFrame in which masked entries are NaN, without copying an unmasked array."""
    if hasattr(data, "tocsr"):
        raise InputError(f"{label} is a sparse matrix, but must be dense. Use its toarray().")
    expected = "a Series or a 1-D array" if ndim == 1 else "a DataFrame or a 2-D array"
    try:
        array = np.ma.asarray(data)
    except ValueError as error:
        raise InputError(f"{label} must be {expected}: {error}") from None
    if ndim == 1 and array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.dtype.kind in "cV" or (ndim == 1 and array.shape[1] != 1):
        raise InputError(
            f"{label} must be {expected} of real numbers or text; got {type(data).__name__} of "
            f"dtype {array.dtype} and shape {array.shape}."
        )
    frame = pd.DataFrame(np.asarray(array), copy=False)
    return frame.mask(np.ma.getmaskarray(array)) if np.ma.is_masked(array) else frame


def convert_to_strings(column: Any) -> pa.Array:
    """Convert a pandas or Arrow column to strings, with an empty string for a missing value."""
    if isinstance(column, pa.ChunkedArray):
        column = column.to_pandas(integer_object_nulls=True)
    strings = pa.array(pd.Series(column).astype("string").fillna(""), pa.string())
    return strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings


def store_strings(columns: RawColumns, index: int, strings: pa.Array) -> None:
    """Parse `strings` as the fields of a text file, and store them as column `index`."""
    columns.values[:, index], rows = parse_numbers(strings, ".")
    if len(rows):
        columns.text[index] = TextFields(rows, strings.take(rows))
