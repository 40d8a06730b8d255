"""Detection of the titles, the header and the first data row of a text file."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from raysweep.errors import InputError
from raysweep.readers.fields import is_integer, is_missing, is_number, is_number_like, is_text
from raysweep.readers.id_columns import count_names, is_counter, is_id_name, is_row_name_column
from raysweep.readers.lines import TextRecord
from raysweep.readers.numeric_header import is_numeric_header
from raysweep.readers.options import ReadOptions

_COMMENT = re.compile(r"\s*#(?![A-Z/0]+[!?]|N/A)")
_FRACTION = re.compile(r"(?<!\S)[-−－]?\d+[.,．]\d+(?!\S)")
_DIGITS = re.compile(r"\d+")
_MAX_INSPECTED_COLUMNS = 500


@dataclass(frozen=True)
class TextLayout:
    """The records above the table, the header if there is one, and the first data rows."""

    titles: list[TextRecord]
    names: list[str] | None
    rows: list[TextRecord]
    column_count: int


def detect_layout(path: Path, records: list[TextRecord], options: ReadOptions) -> TextLayout:
    """Return the layout of the first `records` of a file, or raise InputError if ambiguous."""
    body = [record.fields for record in records[len(records) // 2 :]]
    has_numbers = any(is_number_like(field) for row in body for field in row)
    if has_numbers or not any(is_text(field) for row in body for field in row[len(row) > 1 :]):
        return LayoutDetector(path, records, options).detect_layout()
    return _detect_text_only_layout(path, records, options)


def _detect_text_only_layout(
    path: Path, records: list[TextRecord], options: ReadOptions
) -> TextLayout:
    """Return the layout of a table without numbers, such as one of ids and classes.

    The first record of full width is the header, unless one of its fields recurs as a category.
    """
    body = [record.fields for record in records[len(records) // 2 :]]
    width = max(len(_trim_fields(row)) for row in body)
    start = next(
        i
        for i, record in enumerate(records)
        if len(_trim_fields(record.fields)) >= width
        and (i >= len(records) // 2 or not _COMMENT.match(record.text) or record.text[1:4] == "IID")
    )
    first, *rows = records[start:]
    if not rows:
        raise InputError(f"{path} holds no rows of numbers.")
    names = [first.fields[0].lstrip("#"), *_trim_fields(first.fields)[1:]]
    is_data = any(a == b != "" for row in rows for a, b in zip(names, row.fields, strict=False))
    if is_data and start and options.header is not False:
        # R's write.table has no name for the column of row names.
        header, ids = records[start - 1].fields, [record.fields[0] for record in records[start:]]
        if len(header) == width - 1 and all(header) and is_row_name_column(ids):
            return TextLayout(records[: start - 1], ["", *header], records[start:], width)
    if is_data if options.header is None else not options.header:
        return TextLayout(records[:start], None, records[start:], width)
    return TextLayout(records[:start], names, rows, len(names))


class LayoutDetector:
    """Infers the layout from the first `records` of a file, whose second half is taken as data.

    Attributes:
        field_count: The most common number of fields in a data row.
        width: The number of columns: `field_count` without trailing empty fields.
        numeric_columns: The indices of the columns that contain mostly numbers.
        has_text_ids: Whether the first column is not numeric.
        has_row_names: Whether the first column can be a column of row names.
        paragraph_ends: The numbers of the lines that are followed by an extra blank line.
    """

    def __init__(self, path: Path, records: list[TextRecord], options: ReadOptions) -> None:
        self.path, self.records, self.options = path, records, options
        rows = [record.fields for record in records if any(map(is_number_like, record.fields))]
        if not rows:
            raise InputError(f"{path} holds no rows of numbers.")
        rows = rows[len(rows) // 2 :]
        self.field_count = Counter(map(len, rows)).most_common(1)[0][0]
        rows = [row for row in rows if len(row) == self.field_count]
        self.width = max(len(_trim_fields(row)) for row in rows)
        inspected_count = min(self.width, _MAX_INSPECTED_COLUMNS)
        columns = list(zip(*(row[:inspected_count] for row in rows), strict=True))
        self.numeric_columns = [j for j, column in enumerate(columns) if _is_numeric(column)]
        self.has_text_ids = 0 not in self.numeric_columns
        has_integer_ids = all(map(is_integer, columns[0])) and len(set(columns[0])) == len(rows)
        self.has_row_names = self.width > 1 and (self.has_text_ids or has_integer_ids)
        # Distances are compared with the minimum, because some files are double-spaced.
        distances = {a.line_number: b.line_number - a.line_number for a, b in pairwise(records)}
        min_distance = min(distances.values(), default=1)
        self.paragraph_ends = {n for n, distance in distances.items() if distance > min_distance}

    def detect_layout(self) -> TextLayout:
        """Return the layout, or raise InputError if it is ambiguous."""
        records = self.records
        start = next((i for i, r in enumerate(records) if self._has_numbers(r)), len(records) - 1)
        start = self._skip_numbered_titles(start)
        header_index = self._find_text_header(records[:start])
        if self.options.header is False:
            if header_index is not None and not _COMMENT.match(records[header_index].text):
                start = header_index
            return TextLayout(records[:start], None, records[start:], self.width)
        if self.options.header:
            header_index = start if header_index is None else header_index
        elif header_index is None or self._is_possible_title(header_index, start):
            header_index = start if self._is_header(*records[start:]) else header_index
        if header_index is None:
            self._validate_last_title(start)
            return TextLayout(records[:start], None, records[start:], self.width)
        header, *rows = records[header_index:]
        if not rows:
            raise InputError(f"{self.path} holds no rows of numbers below its header.")
        names = self._parse_names(header)
        if len(names) == self.width - 1:
            self._validate_short_header(header, rows)
            names = ["", *names]
        if header_index < start and len(self.numeric_columns) == 1 and self.options.header is None:
            # In a single numeric column, a malformed first number would be taken as the name.
            name = names[self.numeric_columns[0]]
            if (is_number_like(name) or _FRACTION.search(name)) and not is_number(name):
                raise self._make_ambiguity_error(header)
        names += [""] * (self.width - len(names))
        return TextLayout(records[:header_index], names, rows, len(names))

    def _is_possible_title(self, header_index: int, start: int) -> bool:
        """Return whether the header candidate could instead be a title above a numeric header."""
        record = self.records[header_index]
        is_above_index = len(record.fields) == 1 and not self.records[start].fields[0]
        is_separate = record.line_number in self.paragraph_ends or is_above_index
        return header_index + 1 >= start and is_separate

    def _has_numbers(self, record: TextRecord) -> bool:
        """Return whether `record` is a data row or a numeric header, as opposed to text."""
        fields = record.fields
        has_table_width = len(_trim_fields(fields)) <= self.width <= len(fields)
        if _COMMENT.match(record.text) and not (has_table_width and self.has_text_ids):
            return False
        if not has_table_width and is_text(fields[0]):
            # This is a title, unless it is a data row with too few or too many fields.
            values = _trim_fields(fields)[1:]
            is_row_like = self.has_text_ids and bool(values) and all(map(is_number, values))
            return is_row_like and record.line_number not in self.paragraph_ends
        values = [fields[j] for j in self.numeric_columns if j < len(fields)]
        is_all_missing = fields == [""] or all(value and is_missing(value) for value in values)
        return (has_table_width and is_all_missing) or any(map(is_number, values))

    def _skip_numbered_titles(self, start: int) -> int:
        """Return the index of the first data row, if `start` is a title such as "Table 1"."""
        is_title_like = is_text(self.records[start].fields[0])
        if not is_title_like or self._find_text_header(self.records[:start]) is not None:
            return start
        for i, record in enumerate(self.records[start:-1], start):
            fields = _trim_fields(record.fields)
            if 0 <= self.width - len(fields) <= 1 and not any(map(is_number_like, fields)):
                return i + 1 if all(map(is_text, fields[1:])) else start
            values = (fields[j] for j in self.numeric_columns)
            is_data_row = len(fields) == self.width and all(map(is_number, values))
            if is_data_row or not fields or not is_text(fields[0]):
                break
        return start

    def _parse_names(self, record: TextRecord) -> list[str]:
        """Return the column names that `record` gives as a header, without a comment marker."""
        names = _trim_fields(record.fields)
        if len(record.fields) == self.field_count:
            names = record.fields[: max(len(names), self.width)]
        if _COMMENT.match(record.text) and names and (names[0] != "#" or len(names) > self.width):
            first_name = names[0].lstrip("# ")
            return [first_name, *names[1:]] if first_name else names[1:]
        return names

    def _find_text_header(self, candidates: list[TextRecord]) -> int | None:
        """Return the index of the best header among the records above the first numbers."""
        ranks = {}
        for i, record in enumerate(candidates):
            names, is_last = self._parse_names(record), i + 1 == len(candidates)
            if len(names) > self.field_count or not any(map(is_text, names)):
                continue
            if _COMMENT.match(record.text) and (not is_last or len(names) < self.width):
                continue
            is_attached = is_last or record.line_number not in self.paragraph_ends
            if len(names) >= self.width and all(names[1:]):
                ranks[i] = (is_attached, 2, -i)
            elif len(names) == self.width - 1 and all(names) and self.has_row_names:
                ranks[i] = (is_attached, 1, i)
            elif len(names) >= self.width and any(map(is_text, names[1:])):
                ranks[i] = (is_attached, 0, i)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _validate_short_header(self, header: TextRecord, rows: list[TextRecord]) -> None:
        """Reject a header that lacks one name, as R's does, if it could also be a title."""
        if self.options.header or '"' in header.text or self.has_text_ids:
            return
        if not is_counter([row.fields[0] for row in rows]):
            setting = f"header=true (or skip={header.line_number})"
            raise InputError(
                f"{self.path}, line {header.line_number}: {header.text.strip()[:40]!r} may be a "
                "title, or a header with no name for a first column of ids. "
                + self.options.format_hint("Delete the line or name that column id", setting)
            )

    def _validate_last_title(self, start: int) -> None:
        """Reject a title directly above the data that could be a header of the wrong length."""
        if not start:
            return
        title, row = self.records[start - 1 : start + 1]
        names = _trim_fields(title.fields)
        is_prose = " ".join(names) == title.text.strip() or _COMMENT.match(title.text)
        if len(names) > 1 and not is_prose and title.line_number + 1 == row.line_number:
            raise InputError(
                f"{self.path}, line {title.line_number}: {len(names)} names, but line "
                f"{row.line_number} has {len(row.fields)} fields. "
                + self.options.format_hint("Give each column one name", f"skip={title.line_number}")
            )

    def _is_header(self, record: TextRecord, *following: TextRecord) -> bool:
        """Return whether `record` is a header although it contains numbers."""
        fields, rows = record.fields, [r.fields for r in following if len(r.fields) >= self.width]
        if not rows:
            return False
        is_quoted = record.text.count('"') >= 2 * len(_trim_fields(fields))
        is_next_quoted = following[0].text.count('"') >= 2 * self.width
        if is_quoted and not is_next_quoted and "," not in "".join(fields):
            return True
        ids = [row[0] for row in rows]
        if len(fields) == self.field_count - 1 and self.width > 1:
            return self.has_text_ids or is_counter(ids)
        # If the ids follow one pattern, such as s1, s2, …, a record that matches it is a data row.
        patterns = {_DIGITS.sub("#", row_id) for row_id in ids}
        has_serial_ids = self.has_text_ids and len(patterns) == 1 and ids[0] not in patterns
        if len(fields) < self.width or (has_serial_ids and _DIGITS.sub("#", fields[0]) in patterns):
            return False
        if self.width > 1 and is_id_name(fields[0]) and not is_id_name(ids[0]):
            return True
        number_indices = [j for j in self.numeric_columns if is_number(fields[j])]
        values = [fields[j] for j in number_indices]
        if not fields[0] and self.width > 1:
            has_ids = is_row_name_column(ids) or is_counter(ids)
            if has_ids or (self.has_row_names and is_counter(values)):
                return True
            if self.has_row_names and len(set(values)) == len(values) > 2:
                raise self._make_ambiguity_error(record)
        text_count = count_names(fields[j] for j in self.numeric_columns)
        if text_count > len(values):
            return True
        columns = [[row[j] for row in rows if is_number(row[j])] for j in number_indices]
        is_header = is_numeric_header(values, columns)
        is_suspect = text_count or (has_serial_ids and all(map(is_integer, values)))
        if is_header is None and not text_count and self._has_recurring_text(fields, rows):
            return False
        if is_header is None or (not is_header and is_suspect):
            raise self._make_ambiguity_error(record)
        return is_header

    def _has_recurring_text(self, fields: list[str], rows: list[list[str]]) -> bool:
        """Return whether a text field recurs in its column, apart from digits, as data does."""
        return any(
            _DIGITS.sub("#", field) in {_DIGITS.sub("#", row[j]) for row in rows}
            for j, field in enumerate(fields[: min(self.width, _MAX_INSPECTED_COLUMNS)])
            if is_text(field)
        )

    def _make_ambiguity_error(self, record: TextRecord) -> InputError:
        edit = "Make the first line a header of names that start with a letter"
        return InputError(
            f"{self.path}, line {record.line_number}: {record.text.strip()[:40]!r} may be a header "
            f"or the first data row. {self.options.format_hint(edit, 'header=true (or false)')}"
        )


def _is_numeric(column: tuple[str, ...]) -> bool:
    number_count = sum(map(is_number_like, column))
    return number_count > 0 and 2 * number_count >= sum(map(is_text, column))


def _trim_fields(fields: list[str]) -> list[str]:
    """Return `fields` without the empty ones that trailing separators produce."""
    end = len(fields)
    while end and not fields[end - 1]:
        end -= 1
    return fields[:end]
