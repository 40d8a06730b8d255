"""Classification of the fields of a text file, and their conversion to numbers."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysweep.arrays import Array

_MISSING_TOKENS = {"", "na", "n/a", "nan", "-nan", "<na>", "#n/a", "null", "none", ".", "?"}
_BOOLEAN_DIGITS = {"false": "0", "true": "1"}
_NUMBER_REGEX = r"[-+−]?(?:[0-9]+{mark}?[0-9]*|{mark}[0-9]+)(?:[eE][-+−]?[0-9]+)?"
_ANY_NUMBER = re.compile(_NUMBER_REGEX.format(mark="[.,]") + "|(?i:true|false|[-+]?inf(?:inity)?)")
_FORMATTED_NUMBER = re.compile(r"[-+−–($€£<>~'\s]*[.,]?\d[\d.,'\s]*[^\d_:]{0,4}|#[A-Z/0]+[!?]")
_UNDECODED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_THOUSANDS_MARK_BY_DECIMAL = {".": ",", ",": "."}


def is_missing(field: str) -> bool:
    return field.lower() in _MISSING_TOKENS


def is_number(field: str) -> bool:
    """Return whether `field` is a number, with either decimal mark."""
    return bool(_ANY_NUMBER.fullmatch(field))


def is_integer(field: str) -> bool:
    return field.isascii() and field.removeprefix("-").isdigit()


def is_text(field: str) -> bool:
    return not is_number(field) and not is_missing(field)


def is_number_like(field: str) -> bool:
    """Return whether `field` is a number, possibly with a unit, currency or digit grouping."""
    return is_number(field) or bool(_FORMATTED_NUMBER.fullmatch(field))


def has_undecoded_bytes(field: str) -> bool:
    """Return whether `field` has an escape that the error handler "backslashreplace" inserts."""
    return bool(_UNDECODED_BYTE.search(field))


def normalise_text(field: str) -> str:
    """Return a key that is equal for text that differs in case, spacing or a final period."""
    return unicodedata.normalize("NFKC", " ".join(field.split())).casefold().removesuffix(".")


def match_fields(fields: pa.Array, pattern: str) -> Array:
    """Return a mask of the fields that fully match `pattern`, ignoring surrounding whitespace."""
    matches = pc.match_substring_regex(fields, rf"^\s*(?:{pattern})\s*$")
    return matches.to_numpy(zero_copy_only=False)


def find_marked_numbers(fields: pa.Array, mark: str) -> tuple[Array, Array]:
    """Return masks of the numbers in which `mark` is a decimal mark, or ambiguous as in 1,234."""
    if not pc.any(pc.match_substring(fields, mark)).as_py():
        return np.zeros(len(fields), bool), np.zeros(len(fields), bool)
    is_marked = match_fields(fields, rf"[-+−]?\d*[{mark}]\d*(?:[eE][-+−]?\d+)?")
    is_marked &= match_fields(fields, r".*\d.*")
    is_ambiguous = match_fields(fields, rf"[-+−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}")
    return is_marked & ~is_ambiguous, is_ambiguous


def remove_thousands_separators(fields: pa.Array, decimal: str) -> pa.Array:
    separator = f"[{_THOUSANDS_MARK_BY_DECIMAL[decimal]}' \u00a0\u202f]"
    pattern = rf"[-+−]?[1-9]\d{{0,2}}(?:{separator}\d{{3}})+(?:[{decimal}]\d*)?"
    is_grouped = match_fields(fields, pattern)
    if not is_grouped.any():
        return fields
    return pc.if_else(is_grouped, pc.replace_substring_regex(fields, separator, ""), fields)


def parse_numbers(fields: pa.Array, decimal: str) -> tuple[Array, Array]:
    """Return float64 values, with NaN for missing values and text, and the indices of the text.

    "None" is returned as text, because only its column tells whether it is a category.
    """
    if decimal == ".":
        try:
            return fields.cast(pa.float64()).to_numpy(), np.empty(0, int)
        except pa.ArrowInvalid:
            pass  # The fields need normalising first, which is several times slower.
    fields = pc.ascii_lower(pc.utf8_trim_whitespace(fields))
    fields = pc.if_else(pc.is_in(fields, pa.array(_MISSING_TOKENS - {"none"})), "nan", fields)
    for token, digit in _BOOLEAN_DIGITS.items():
        fields = pc.if_else(pc.equal(fields, token), digit, fields)
    pattern = _NUMBER_REGEX.format(mark=f"[{decimal}]") + "|nan|[-+]?inf(?:inity)?"
    is_valid = match_fields(fields, pattern)
    if not is_valid.all():
        fields = pc.if_else(is_valid, fields, "nan")
    fields = pc.replace_substring(pc.replace_substring(fields, "−", "-"), decimal, ".")
    return fields.cast(pa.float64()).to_numpy(), np.flatnonzero(~is_valid)
