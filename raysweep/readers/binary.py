"""Binary formats that store their shape: NumPy's .npy and Parquet."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from raysweep.errors import InputError
from raysweep.readers.frame import convert_to_strings, store_strings
from raysweep.readers.options import ReadOptions
from raysweep.readers.source import (
    BLOCK_ENTRIES,
    HEAD_ROW_COUNT,
    RawColumns,
    TableSource,
    make_default_names,
)


class NpySource(TableSource):
    """A matrix, or a vector as one column."""

    has_header = False

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        array = np.lib.format.open_memmap(path, mode="r")
        if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
            raise InputError(
                f"{path} must hold a vector or a matrix of real numbers; got {array.dtype} of "
                f"shape {array.shape}."
            )
        self.array = array if array.ndim == 2 else array[:, None]
        if options.columns is None:
            self.validate_size(len(array), self.array.shape[1] - len(options.drop))
        self.names = make_default_names(self.array.shape[1])

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        self.validate_size(len(self.array), len(columns))
        values, indices = np.empty((len(self.array), len(columns))), np.array(columns)
        step = max(1, BLOCK_ENTRIES // len(columns))
        for i in range(0, len(values), step):
            values[i : i + step] = self.array[i : i + step, indices]
        return RawColumns(values)


class ParquetSource(TableSource):
    """One Parquet file."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from pyarrow.parquet import ParquetFile

        super().__init__(path, options)
        # The default limits on the size of the footer reject very wide tables.
        limits = {"thrift_string_size_limit": 2**31 - 1, "thrift_container_size_limit": 2**31 - 1}
        self.file = ParquetFile(path, pre_buffer=False, **limits)
        self.schema = self.file.schema_arrow
        self.names = self.schema.names
        if len(set(self.names)) < len(self.names):
            raise InputError(f"{path} has several columns of the same name. Rename them.")

    def read_head(self, column: int) -> list[str]:
        batch = next(self.file.iter_batches(HEAD_ROW_COUNT, columns=[self.names[column]]), None)
        return [] if batch is None else [str(value) for value in batch[0].to_pylist()]

    def find_id_columns(self) -> set[int]:
        index_names = (self.schema.pandas_metadata or {}).get("index_columns", ())
        index_columns = {j for j, name in enumerate(self.names) if name in index_names}
        return index_columns | super().find_id_columns()

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        row_count = self.file.metadata.num_rows
        self.validate_size(row_count, len(columns))
        names = [self.names[j] for j in columns]
        result = RawColumns(np.empty((row_count, len(columns))))
        step = min(max(1, BLOCK_ENTRIES // max(row_count, 1)), 1000)
        for start in range(0, len(names), step):
            block = self.file.read(names[start : start + step], use_threads=False).columns
            numbers = [
                column.cast(pa.float64(), safe=False).to_numpy()
                if _is_numeric(column.type)
                else np.empty(row_count)
                for column in block
            ]
            result.values[:, start : start + step] = np.array(numbers).T
            for j, column in enumerate(block, start):
                if not _is_numeric(column.type):
                    store_strings(result, j, convert_to_strings(column))
        for name in (self.names[j] for j in id_columns):
            self.row_ids[name] = convert_to_strings(self.file.read([name], use_threads=False)[0])
        return result


def _is_numeric(dtype: pa.DataType) -> bool:
    types = pa.types
    predicates = types.is_floating, types.is_integer, types.is_boolean, types.is_decimal
    return any(predicate(dtype) for predicate in predicates)
