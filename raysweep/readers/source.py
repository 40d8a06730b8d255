"""The interface of a table format, and the limit on the size of a table."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.readers.id_columns import detect_id_columns
from raysweep.readers.options import ReadOptions

MAX_ENTRIES = 500_000_000
"""The maximum number of values that are read from one file: 4 GB in memory."""
HEAD_ROW_COUNT = 200
"""The number of leading rows that are used to detect the layout and the id columns."""
BLOCK_ENTRIES = 4_000_000
"""The number of values that a binary format converts at once, which bounds temporary memory."""


class TextFields(NamedTuple):
    """The non-numeric fields of one column, and their ascending row indices."""

    rows: Array
    fields: pa.Array


@dataclass(eq=False)
class RawColumns:
    """Columns as a source stores them.

    Attributes:
        values: A new C-ordered float64 array, with NaN for a missing or non-numeric field.
        text: The non-numeric fields, by the index of their column in `values`.
    """

    values: Array
    text: dict[int, TextFields] = field(default_factory=dict)


class TableSource(ABC):
    """An opened table whose column names are known and whose values have not been read yet.

    Attributes:
        label: The path of the file, or a description of in-memory data, for messages.
        has_header: Whether `names` come from the table, as opposed to `make_default_names`.
        categorical_columns: The indices of the columns whose type is categorical.
        selection_hint: A sentence on how to select another table of the file, if it has several.
        row_ids: The ids of the rows, as arrays of strings, by the name of the id. An index that
            has no name is under "". `read_columns` adds its `id_columns`.
    """

    names: Sequence[str]
    notes: tuple[str, ...] = ()
    has_header = True
    selection_hint = ""
    categorical_columns: frozenset[int] = frozenset()

    def __init__(self, label: object, options: ReadOptions) -> None:
        self.label, self.options = str(label), options
        self.row_ids: dict[str, pa.Array] = {}

    @abstractmethod
    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        """Read the columns with the indices `columns`, and add `id_columns` to `row_ids`."""

    def read_head(self, column: int) -> list[str]:
        """Return the first fields of a column, or none if the format has no id columns."""
        return []

    def find_id_columns(self) -> set[int]:
        """Return the indices of the columns that identify rows and hold no measurements."""
        header = self.names if self.has_header else None
        return detect_id_columns(header, len(self.names), self.read_head)

    def format_row_location(self, index: int) -> str:
        """Return the location in the file of row `index` of the array, for error messages."""
        return f"row {index + 1}"

    def format_text_hint(self, row: int) -> str | None:
        """Return a hint if the format explains why row `row` has non-numeric fields."""
        return None

    def validate_size(self, row_count: int, column_count: int) -> None:
        if row_count * column_count > MAX_ENTRIES:
            raise InputError(
                f"{self.label} holds about {row_count:,} × {column_count:,} numbers; the limit is "
                f"{MAX_ENTRIES:,}. "
                + self.options.format_hint("Save fewer rows or columns", "columns=[…]")
            )


def make_default_names(column_count: int) -> list[str]:
    """Return the column names of a file without a header: "1", "2", …"""
    return [str(j + 1) for j in range(column_count)]


def group_text_fields(rows: Array, columns: Array, fields: pa.Array) -> dict[int, TextFields]:
    """Group `fields`, which have the coordinates `rows` and `columns`, by column."""
    order = np.lexsort((rows, columns))
    rows, fields = rows[order], fields.take(order)
    indices, starts = np.unique(columns[order], return_index=True)
    ends = [*starts[1:], len(rows)]
    return {
        int(j): TextFields(rows[start:end], fields[start:end])
        for j, start, end in zip(indices, starts, ends, strict=False)
    }
