"""Tables with one variable per row, such as GEO's series matrices and PLINK's .traw files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raysweep.errors import InputError
from raysweep.readers.fields import is_number
from raysweep.readers.id_columns import JOINED_PLINK_ID, is_id_like, is_index_name
from raysweep.readers.selection import format_names
from raysweep.readers.source import (
    HEAD_ROW_COUNT,
    RawColumns,
    TableSource,
    group_text_fields,
    make_default_names,
)

_TRAW_NAMES = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]


class TransposedSource(TableSource):
    """The transpose of `source`, which is read at once because its rows hold the names.

    `drop` may name columns of `source`, which are samples or annotations, as well as variables.
    """

    def __init__(self, source: TableSource) -> None:
        dropped = {j for j, name in enumerate(source.names) if name in source.options.drop}
        drop = set(source.options.drop) - set(source.names)
        super().__init__(source.label, replace(source.options, drop=tuple(sorted(drop))))
        is_traw = [name.upper() for name in source.names[: len(_TRAW_NAMES)]] == _TRAW_NAMES
        annotations = list(range(len(_TRAW_NAMES))) if is_traw else _find_annotations(source)
        excluded = dropped.union(annotations)
        samples = [j for j in range(len(source.names)) if j not in excluded]
        if not samples:
            raise InputError(f"{source.label} has no column of numbers to transpose.")
        named = [j for j in annotations if not is_index_name(source.names[j])]
        name_columns = [_TRAW_NAMES.index("SNP")] if is_traw else (named or annotations)[:1]
        self.raw = source.read_columns(samples, name_columns)
        self.sample_names = [source.names[j] for j in samples]
        key = source.names[name_columns[0]] if name_columns else next(iter(source.row_ids), None)
        self.has_header = key is not None
        self.names = (
            make_default_names(len(self.raw.values))
            if key is None
            else [name.strip() for name in source.row_ids[key].to_pylist()]
        )
        if source.has_header:
            self.row_ids[JOINED_PLINK_ID if is_traw else ""] = pa.array(self.sample_names)
        self.notes = (*source.notes, "Transposed: each column of the file is a sample.")
        if annotations:
            names = format_names([source.names[j] for j in annotations])
            self.notes += (f"Excluded as annotations of the variables: {names}.",)
        self.text = {}
        if text := self.raw.text:
            self.text = group_text_fields(
                np.repeat(list(text), [len(item.rows) for item in text.values()]),
                np.concatenate([item.rows for item in text.values()]),
                pa.concat_arrays([item.fields for item in text.values()]),
            )

    def _format_variable(self, column: int) -> list[str]:
        strings = [f"{value:.17g}" for value in self.raw.values[column].tolist()]
        if text := self.text.get(column):
            for row, field in zip(text.rows, text.fields.to_pylist(), strict=True):
                strings[row] = field
        return strings

    def read_head(self, column: int) -> list[str]:
        return self._format_variable(column)[:HEAD_ROW_COUNT] if self.has_header else []

    def format_row_location(self, index: int) -> str:
        return f"sample {self.sample_names[index]!r}"

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        values = np.empty((len(self.sample_names), len(columns)))
        for row, sample in zip(values, self.raw.values.T, strict=True):
            row[:] = sample[columns]
        self.row_ids |= {self.names[j]: pa.array(self._format_variable(j)) for j in id_columns}
        text = {k: self.text[j] for k, j in enumerate(columns) if j in self.text}
        return RawColumns(values, text)


def _find_annotations(source: TableSource) -> list[int]:
    """Return the indices of the columns that describe the variables: ids and leading text."""
    indices = source.find_id_columns()
    for j in range(len(source.names)):
        head = source.read_head(j)
        # Integer names, such as Entrez gene ids, are distinct where the samples' values are not.
        is_name = j == 0 and len(source.names) > 1 and len(head) >= 10 and is_id_like(head)
        is_name = is_name and source.has_header and not is_id_like(source.read_head(1))
        is_text = any(head) and not any(map(is_number, head))
        if not (j in indices or is_name or is_text):
            break
        indices.add(j)
    return sorted(indices)
