"""Excel workbooks. A sheet is converted to CSV, so that its layout is detected as a text file's."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pandas as pd

from raysweep import validation
from raysweep.errors import InputError
from raysweep.readers.options import ReadOptions
from raysweep.readers.text import TextSource

MAX_WORKBOOK_BYTES = 100 * 10**6


class ExcelSource(TextSource):
    """The sheet `options.sheet` of an .xlsx file, or its first visible sheet."""

    line_noun = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        if (byte_count := path.stat().st_size) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{path} has {byte_count / 1e6:,.0f} MB; the limit for a workbook is "
                f"{MAX_WORKBOOK_BYTES / 1e6:g} MB. Save the sheet as CSV."
            )
        try:
            cells, sheet, sheet_count = _read_sheet(path, options.sheet)
        except (BadZipFile, KeyError, ParseError) as error:
            raise InputError(f"Cannot read {path} as an .xlsx workbook: {error}.") from None
        decimal = options.decimal or "."
        fields = cells.map(lambda cell: _format_cell(cell, decimal))
        self.content = fields.to_csv(header=False, index=False).encode()
        if sheet_count > 1:
            hint = options.format_hint("Move the table to the first sheet", "sheet=NAME")
            self.selection_hint = f"The sheet read is {sheet!r}, one of {sheet_count}. {hint}"
        try:
            super().__init__(path, replace(options, separator=",", encoding="utf-8"))
        except InputError as error:
            raise InputError(f"{error} {self.selection_hint}".strip()) from None
        if sheet_count > 1:
            self.notes += (f"Used the sheet {sheet!r}, one of {sheet_count}.",)

    def _get_byte_count(self) -> int:
        return len(self.content)

    @contextmanager
    def _open_bytes(self) -> Iterator[BinaryIO]:
        yield io.BytesIO(self.content)


def _read_sheet(path: Path, name: str | None) -> tuple[pd.DataFrame, str, int]:
    """Return the cells and the name of a sheet, and the number of visible sheets."""
    with warnings.catch_warnings():
        # openpyxl warns about styles and extensions that it would drop if it saved the workbook.
        warnings.filterwarnings("ignore", module="openpyxl")
        with pd.ExcelFile(path, engine="openpyxl") as workbook:
            visible = [s.title for s in workbook.book.worksheets if s.sheet_state == "visible"]
            names = list(map(str, workbook.sheet_names))
            name = validation.validate_choice("sheet", name or (visible or names)[0], names)
            cells = pd.read_excel(workbook, name, header=None, dtype=object, na_filter=False)
    return cells, name, len(visible)


def _format_cell(cell: object, decimal: str) -> str:
    """Return a cell as one line of text, so that line numbers equal the sheet's row numbers."""
    if isinstance(cell, float):
        return str(cell).replace(".", decimal)
    return " ".join(str(cell).splitlines())
