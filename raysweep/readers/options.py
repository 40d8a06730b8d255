"""The options that control how a file is read."""

import io
from dataclasses import dataclass
from typing import Any

from raysweep import validation
from raysweep.errors import InputError

_SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
_DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class ReadOptions:
    """Validated options of a reader. `header`, `separator` and `decimal` are detected if None.

    Args:
        columns: The names of the columns to read, in this order; None reads all but the ids.
        drop: The names of columns to exclude.
        missing: `refuse` raises an error for a missing value; `mean` imputes the column's mean.
        header: Whether a text file has a header.
        separator: The field separator of a text file, as a character or by name (`tab`, …).
        decimal: The decimal mark of a text file, as a character or by name (`point`, `comma`).
        skip: The number of lines to ignore at the start of a text file.
        target: The name of the outcome column.
        target_path: Another file that holds the outcome.
        positive: The values of the target that form the class +1.
        transpose: Whether the file has one variable per row and one sample per column.
        encoding: The encoding of a text file.
        min_frequency: The least fraction of a column's rows that must differ from its mode.
        categorical: The names of columns in which every distinct number or text is a category.
        sheet: The name of a workbook's sheet; None is the first visible one.
        config_key: The config node under which users can set these options, if there is one.
    """

    columns: tuple[str, ...] | None = None
    drop: tuple[str, ...] = ()
    missing: str = "refuse"
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    skip: int = 0
    target: str | None = None
    target_path: str | None = None
    positive: tuple[str, ...] | None = None
    transpose: bool = False
    encoding: str = "utf-8"
    min_frequency: float = 0.0
    categorical: tuple[str, ...] = ()
    sheet: str | None = None
    config_key: str | None = None

    def __post_init__(self) -> None:
        # The instance is frozen, so the normalised values are written to its dictionary.
        vars(self).update(
            columns=_parse_names(self.columns),
            drop=_parse_names(self.drop) or (),
            separator=_parse_character("separator", self.separator, _SEPARATORS),
            decimal=_parse_character("decimal", self.decimal, _DECIMAL_MARKS),
            skip=validation.validate_integer("skip", self.skip, 0),
            target=None if self.target is None else str(self.target),
            target_path=None if self.target_path is None else str(self.target_path),
            categorical=_parse_names(self.categorical) or (),
            sheet=None if self.sheet is None else str(self.sheet),
            encoding=str(self.encoding),
            positive=_parse_names(self.positive),
            transpose=validation.validate_bool("transpose", self.transpose),
            min_frequency=validation.validate_number("min_frequency", self.min_frequency, 0, 1),
        )
        if self.positive == ():
            raise InputError("positive must name at least one value; got an empty list.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(
                f"encoding must be a text encoding, such as utf-8, cp1252 or utf-16; got "
                f"{self.encoding!r}."
            ) from None
        if self.columns == ():
            raise InputError("columns must name at least one column; got an empty list.")
        validation.validate_choice("missing", self.missing, ("refuse", "mean"))
        if self.header is not None:
            validation.validate_bool("header", self.header)

    @property
    def has_target(self) -> bool:
        return self.target is not None or self.target_path is not None

    def format_encoding_hint(self) -> str:
        return self.format_hint("Save the file as UTF-8", "encoding, such as cp1252 or utf-16")

    def format_hint(self, edit: str, setting: str) -> str:
        """Return a sentence that suggests `edit` and, if users can set options, `setting`."""
        return f"{edit}, or set {self.config_key}.{setting}." if self.config_key else f"{edit}."


def _parse_names(names: Any) -> tuple[str, ...] | None:
    return None if names is None else tuple(map(str, validation.to_tuple(names)))


def _parse_character(option: str, value: str | None, characters: dict[str, str]) -> str | None:
    if value is None or value in characters.values():
        return value
    return characters[validation.validate_choice(option, value, characters)]
