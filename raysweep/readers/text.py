"""Delimited text, converted in blocks of fields so that wide tables are as fast as long ones."""

import gzip
import io
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.version import get_id_version
from raysweep.readers import fields as parsing
from raysweep.readers.layout import detect_layout
from raysweep.readers.lines import TextRecord, detect_separator, split_records
from raysweep.readers.options import ReadOptions
from raysweep.readers.source import (
    HEAD_ROW_COUNT,
    RawColumns,
    TableSource,
    group_text_fields,
    make_default_names,
)

MAX_FILE_BYTES = 10 * 10**9
MAX_LINE_LENGTH = 10**8
MAX_TEXT_FIELD_COUNT = 50_000_000
BLOCK_FIELD_COUNT = 100_000

_SEPARATOR_DIRECTIVE = re.compile(r'"?sep=(.)"?[,;\t]*\n')
_SUMMARY_LABEL = re.compile(r"(?i)(grand )?totals?:?|sum|mean|average")
_GEO_METADATA = re.compile(r'(?i)"?!(series|sample)_')
_TRANSPOSED_FORMAT = re.compile(r'(?i)"?(!series_|ID_REF\b|CHR\W+SNP\W+C\)M)')
"""The start of a line that only a GEO series matrix or a PLINK .traw file has."""


class TextSource(TableSource):
    """Delimited or space-aligned text, optionally compressed with gzip.

    Attributes:
        start_line: The number of the first line after `skip` and Excel's `sep=` directive.
        line_numbers: The line number of each data row that has been read.
        is_decimal_known: Whether `decimal` is final, because it is an option or was detected.
        ambiguity_error: The error to raise if no later field determines the decimal mark.
    """

    line_noun = "line"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self.path = path
        self.byte_count = self._get_byte_count()
        if self.byte_count > MAX_FILE_BYTES:
            raise InputError(
                f"{path} has {self.byte_count / 1e9:,.1f} GB; the limit for text is "
                f"{MAX_FILE_BYTES / 1e9:g} GB. Save fewer rows or columns."
            )
        self.start_line = options.skip + 1
        head = dict(enumerate(self._read_first_lines(), self.start_line))
        self._validate_format(head)
        separator = options.separator
        if directive := _SEPARATOR_DIRECTIVE.fullmatch(head.get(self.start_line, "")):
            del head[self.start_line]
            self.start_line += 1
            separator = separator or directive[1]
        self.separator = separator or detect_separator(path, list(head.items()), options)
        records = []
        with self._open_lines() as (lines, _):
            for number, fields in split_records(path, lines, self.separator, self.start_line):
                if number not in head:
                    break
                records.append(TextRecord(number, [f.strip() for f in fields], head[number]))
        self.layout = detect_layout(path, records, options)
        self.has_header = self.layout.names is not None
        self.names = self.layout.names or make_default_names(self.layout.column_count)
        if titles := self.layout.titles:
            first, last = titles[0].line_number, titles[-1].line_number
            location = self.line_noun + (f" {first}" if first == last else f"s {first} to {last}")
            self.notes = (f"Skipped {location} above the table: {titles[0].text.strip()[:40]!r}.",)
        self.line_numbers = array("q")
        self.decimal = options.decimal
        self.is_decimal_known = options.decimal is not None
        self.ambiguity_error: InputError | None = None

    def _get_byte_count(self) -> int:
        return self.path.stat().st_size

    def _open_bytes(self) -> AbstractContextManager[BinaryIO]:
        return self.path.open("rb")

    @contextmanager
    def _open_lines(self) -> Iterator[tuple[Iterator[str], BinaryIO]]:
        """Yield the lines from `start_line` on, and the raw file, to measure progress."""
        is_compressed, encoding = self.path.suffix.lower() == ".gz", self.options.encoding
        # Undecodable bytes stay distinct, and are an error only in a value that is used.
        with (
            self._open_bytes() as file,
            gzip.open(file) if is_compressed else file as stream,
            io.TextIOWrapper(stream, encoding, "backslashreplace") as text,
        ):
            yield islice(self._iter_lines(text), self.start_line - 1, None), file

    def _iter_lines(self, text: io.TextIOBase) -> Iterator[str]:
        line = text.readline(MAX_LINE_LENGTH).removeprefix("\ufeff")
        while line:
            if len(line) >= MAX_LINE_LENGTH - 1:
                raise InputError(f"{self.path} has a line of over {MAX_LINE_LENGTH:,} characters.")
            yield "\n" if self.options.transpose and _GEO_METADATA.match(line) else line
            line = text.readline(MAX_LINE_LENGTH)

    def _validate_format(self, head: dict[int, str]) -> None:
        """Reject binary data, and a format with one variable per row unless `transpose` is set."""
        if get_id_version() == 1:
            return  # A stored study must be replayed from the values that it was computed from.
        for number, line in head.items():
            if line.count("\0") > 1:
                raise InputError(
                    f"{self.path} is not {self.options.encoding} text, and its suffix is not "
                    f".xlsx, .parquet, .npy or .bed. {self.options.format_encoding_hint()}"
                )
            if (
                self.options.config_key
                and not self.options.transpose
                and (match := _TRANSPOSED_FORMAT.match(line))
            ):
                raise InputError(
                    f"{self.path}, {self.line_noun} {number}: {match[1]!r} marks a file with one "
                    "variable per row and one sample per column. Set "
                    f"{self.options.config_key}.transpose=true. If the rows are already samples, "
                    "rename the first column to id."
                )

    def _read_first_lines(self) -> list[str]:
        head, row_count, character_count = [], 0, 0
        with self._open_lines() as (lines, _):
            for line in lines:
                head.append(line)
                row_count += bool(line.strip(" \t\n,;"))
                character_count += min(len(line), 100_000)
                if row_count == HEAD_ROW_COUNT or character_count > 1_000_000:
                    break
        return head

    def read_head(self, column: int) -> list[str]:
        width = self.layout.column_count
        return [record.fields[column] for record in self.layout.rows if len(record.fields) >= width]

    def format_row_location(self, index: int) -> str:
        return f"{self.line_noun} {self.line_numbers[index]}"

    def format_text_hint(self, row: int) -> str | None:
        first_row = self.layout.rows[0]
        if row > 0 or any(map(parsing.is_number_like, first_row.fields)):
            return None
        edit = "Correct the value, or keep a single line of names above the numbers"
        return self.options.format_hint(edit, f"skip={first_row.line_number - 1}")

    def read_columns(self, columns: list[int], id_columns: Sequence[int] = ()) -> RawColumns:
        width, values = self.layout.column_count, array("d")
        indices = None if columns == list(range(width)) else np.array(columns)
        id_chunks: dict[int, list[pa.Array]] = {j: [] for j in id_columns}
        text_offsets, text_chunks = array("q"), []
        has_text = np.zeros(len(columns), bool)
        with self._open_lines() as (lines, file):
            for block in self._iter_blocks(lines):
                fields = pa.array(block, pa.string())
                for j, chunks in id_chunks.items():
                    chunks.append(fields.take(np.arange(j, len(block), width)))
                if indices is not None:
                    row_offsets = np.arange(0, len(block), width)
                    fields = fields.take((row_offsets[:, None] + indices).ravel())
                numbers, offsets = self._parse_block(fields, columns, has_text)
                if len(offsets):
                    has_text[offsets % len(columns)] = True
                    text_offsets.frombytes((offsets + len(values)).astype(np.int64).tobytes())
                    text_chunks.append(fields.take(offsets))
                    self._validate_text_count(len(text_offsets), text_chunks[0])
                values.frombytes(numbers.tobytes())
                # The unread part is underestimated, so that a table within the limit is accepted.
                growth_factor = 1 + 0.8 * (self.byte_count / file.tell() - 1)
                self.validate_size(round(len(self.line_numbers) * growth_factor), len(columns))
        self._reject_summary_row(block[-width:])
        if self.ambiguity_error:
            raise self.ambiguity_error
        self.row_ids |= {self.names[j]: pa.concat_arrays(chunks) for j, chunks in id_chunks.items()}
        result = RawColumns(np.frombuffer(values).reshape(-1, len(columns)))
        if text_chunks:
            coordinates = np.divmod(np.frombuffer(text_offsets, np.int64), len(columns))
            result.text = group_text_fields(*coordinates, pa.concat_arrays(text_chunks))
        return result

    def _validate_text_count(self, count: int, examples: pa.Array) -> None:
        if count > MAX_TEXT_FIELD_COUNT:
            raise InputError(
                f"{self.label} has over {MAX_TEXT_FIELD_COUNT:,} fields that are not numbers, such "
                f"as {examples[0].as_py()[:40]!r}. Convert them to numbers or remove their columns."
            )

    def _iter_blocks(self, lines: Iterator[str]) -> Iterator[list[str]]:
        """Yield flat lists of the fields of complete data rows, and record their line numbers."""
        width, first_data_line = self.layout.column_count, self.layout.rows[0].line_number
        block: list[str] = []
        for number, fields in split_records(self.path, lines, self.separator, self.start_line):
            if number < first_data_line:
                continue
            if len(fields) != width:
                if len(fields) < width or any(map(str.strip, fields[width:])):
                    raise InputError(
                        f"{self.label}, {self.line_noun} {number}: {len(fields)} field(s), "
                        f"starting with {fields[0][:40]!r}, but the table has {width}. "
                        "Correct or delete it."
                    )
                del fields[width:]
            self.line_numbers.append(number)
            block += fields
            if len(block) >= BLOCK_FIELD_COUNT:
                yield block
                block = []
        if block:
            yield block

    def _reject_summary_row(self, last_row: list[str]) -> None:
        for j, label in enumerate(map(str.strip, last_row[:2])):
            # In a labelled covariance matrix, the last variable may be named "total".
            is_label = _SUMMARY_LABEL.fullmatch(label) and label not in self.names
            is_category = label.lower() == "average" and label in self.read_head(j)[:-1]
            if is_label and not is_category:
                raise InputError(
                    f"{self.label}, {self.format_row_location(-1)}: the row {label!r} may "
                    "summarise the other rows. Delete it or, if it is a sample, rename it."
                )

    def _parse_block(
        self, fields: pa.Array, columns: list[int], has_text: Array
    ) -> tuple[Array, Array]:
        """Return the numbers in the most recently read rows, and the indices of the other fields.

        `fields` has the given `columns`, of which those in the mask `has_text` had text before.
        """
        if self.options.decimal:
            fields = parsing.remove_thousands_separators(fields, self.options.decimal)
        index = None if self.is_decimal_known else self._detect_decimal(fields, len(columns))
        if index is not None and not self.ambiguity_error:
            row, j = divmod(index - len(fields), len(columns))
            edit = "Save the numbers without thousands separators and with other than 3 decimals"
            self.ambiguity_error = InputError(
                f"{self.label}, {self.format_row_location(row)}, column "
                f"{self.names[columns[j]]!r}: {fields[index].as_py().strip()[:40]!r} may have a "
                "decimal mark or a thousands separator. "
                + self.options.format_hint(edit, "decimal=point (or comma)")
            )
        if not has_text.any():
            return parsing.parse_numbers(fields, self.decimal or ".")
        # Text columns are parsed separately, so that the others are still converted by one cast.
        numbers, offsets = np.empty(len(fields)), []
        mask = np.tile(has_text, len(fields) // len(columns))
        for indices in np.flatnonzero(mask), np.flatnonzero(~mask):
            numbers[indices], text = parsing.parse_numbers(
                fields.take(indices), self.decimal or "."
            )
            offsets.append(indices[text])
        return numbers, np.concatenate(offsets)

    def _detect_decimal(self, fields: pa.Array, width: int) -> int | None:
        """Update `decimal` from `fields`, and return the index of an ambiguous field, if any."""
        masks = {mark: parsing.find_marked_numbers(fields, mark) for mark in self.decimal or ".,"}
        mark = max(masks, key=lambda mark: (masks[mark][0].sum(), masks[mark][1].sum()))
        is_decimal, is_ambiguous = masks[mark]
        if not is_decimal.any() and not is_ambiguous.any():
            return None
        self.decimal = mark
        self.is_decimal_known = bool(is_decimal.any()) or mark == "."
        if mark == "." and self.separator != "," and not is_decimal.any():
            # A point can separate thousands only where commas could be decimal marks: in a file
            # with semicolons, or in a column that also has integers below 1,000.
            is_small = parsing.match_fields(fields, r"-?[1-9]\d{1,2}").reshape(-1, width)
            is_mixed = (is_small.any(axis=0) & is_ambiguous.reshape(-1, width).any(axis=0)).any()
            has_semicolons = self.separator == ";" and self.layout.column_count > 1
            self.is_decimal_known = not is_mixed and not has_semicolons
        if self.is_decimal_known:
            self.ambiguity_error = None
            return None
        return int(is_ambiguous.argmax())
