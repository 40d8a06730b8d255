"""Splitting of a text file into records, and detection of the field separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from raysweep.errors import InputError
from raysweep.readers.fields import is_integer, is_number, is_number_like
from raysweep.readers.id_columns import is_counter
from raysweep.readers.options import ReadOptions

_DECIMAL_COMMA = re.compile(r"(?<!\S)[-+−]?\d+(?:\.\d{3})*,\d+(?:[eE][-+]?\d+)?(?!\S)")
_NOT_INTEGER_PAIR = re.compile(r",0\d|-0,|,\d+[eE]")
"""Text that occurs in a number with a decimal comma, but not in two comma-separated integers."""


class TextRecord(NamedTuple):
    """The fields of one record, with the number and the raw text of its last line."""

    line_number: int
    fields: list[str]
    text: str


def split_records(
    path: Path, lines: Iterable[str], separator: str, first_line_number: int
) -> Iterator[tuple[int, list[str]]]:
    """Yield the last line number and the fields of each non-empty record."""
    if separator == " ":
        lines = (line.replace("\t", " ").lstrip(" ") for line in lines)
    stripped_lines = (line.rstrip(" \n") + "\n" for line in lines)
    reader = csv.reader(stripped_lines, delimiter=separator, skipinitialspace=True, strict=True)
    next_line_number = first_line_number
    try:
        for fields in reader:
            next_line_number = first_line_number + reader.line_num
            # A single empty field, written "", is a missing value in a file with one column.
            if any(fields) or len(fields) == 1:
                yield next_line_number - 1, fields
    except csv.Error as error:
        raise InputError(
            f"{path}, line {next_line_number}: {error}. Close or remove the quotation marks there."
        ) from None


def detect_separator(path: Path, lines: list[tuple[int, str]], options: ReadOptions) -> str:
    """Return the separator that yields the most numbers from `lines`, pairs of number and text."""
    lines = [(number, line.strip(" \n")) for number, line in lines if line.strip(" \t\n,;|")]
    body = [line[:10_000] for _, line in lines[len(lines) // 2 :]][-20:]
    scores = {}
    for separator in "\t;|,":
        rows = [next(csv.reader([line], delimiter=separator)) for line in body]
        if 2 * sum(len(row) > 1 for row in rows) >= len(rows):
            fields = [field.strip() for row in rows for field in row]
            is_numeric = [is_number_like(field) for field in fields if field]
            scores[separator] = is_numeric.count(True), -is_numeric.count(False)
    separator = max(scores, key=scores.__getitem__, default=" ")
    if separator == "\t" and all(is_number(token) for line in body for token in line.split()):
        # The columns may be aligned with a mix of tabs and spaces.
        return " " if any(re.search(r"\d +[-\d]", line) for line in body) else separator
    if separator == " " or (separator == "," and _has_decimal_commas(path, lines, options)):
        # The name of a single column may contain spaces, so ";" is used to leave it unsplit.
        return " " if 2 * sum(len(line.split()) > 1 for line in body) > len(body) else ";"
    return separator


def _has_decimal_commas(path: Path, lines: list[tuple[int, str]], options: ReadOptions) -> bool:
    """Return whether lines such as 1,5 are one number, or raise InputError if that is ambiguous."""
    start = next((i for i, (_, line) in enumerate(lines) if _DECIMAL_COMMA.search(line)), None)
    if start is None:
        return False
    body = [line for _, line in lines[start:]]
    if any("," in _DECIMAL_COMMA.sub("", line) for line in body):
        return False
    if options.decimal:
        return options.decimal == ","
    header = lines[start - 1][1] if start else ""
    if re.search(r",\S", header):
        return False
    has_one_name = header and "," not in header and lines[start - 1][0] + 1 == lines[start][0]
    has_counter = len(body) > 2 and is_counter([line.partition(",")[0] for line in body])
    has_non_pair = any(_NOT_INTEGER_PAIR.search(line) or is_integer(line) for line in body)
    if (has_one_name and not has_counter) or has_non_pair:
        return True
    edit = "Put a name for each column in the first line (x for one, x,y for two)"
    raise InputError(
        f"{path}, line {lines[start][0]}: the comma in {body[0][:40]!r} may be a decimal mark or "
        f"separate two columns. {options.format_hint(edit, 'decimal=comma (or point)')}"
    )
