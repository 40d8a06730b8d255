"""Detection of id columns: sample ids, row names, pandas' index and PLINK's pedigree."""

import re
from collections.abc import Callable, Iterable, Sequence

from raysweep.readers.fields import is_number, is_number_like, is_text

_INDEX_NAME = re.compile(r"Unnamed: \d+|__index_level_\d+__|\.\.\.1")
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?ids?|id[ _.-].*|[efis]id|index|names?|row([ _.]?(names?|id))?"
    r"|(sample|subject|patient|participant|individual)[ _.-]?(id|name|no|number)?)"
    r"|.*[a-z]I[Dd]"
)
_COUNTER_NAME = re.compile(r"(?i:|x|#|n[or]\.?|number|obs)")
_INTEGER_ID = re.compile(r"-?\d+([.,]0+)?|\d([.,]\d+)?[eE]\+\d?[5-9]")
"""pandas writes the id 7 as 7.0 if another id is missing, and R writes 100000 as 1e+05."""
_PEDIGREE_ATTRIBUTES = {"PAT", "MAT", "SEX", "PHENOTYPE", "PHENO1"}
_PEDIGREE_NAMES = {"FID", "IID", "SID", *_PEDIGREE_ATTRIBUTES}
JOINED_PLINK_ID = "FID_IID"
"""The name of the sample ids in the header of a .traw file."""


def is_pedigree_attribute(name: str) -> bool:
    """Return whether a column is part of PLINK's pedigree, but does not identify the sample."""
    return name.upper() in _PEDIGREE_ATTRIBUTES


def is_index_name(name: str) -> bool:
    """Return whether `name` is what pandas or R call a column of row names that had no name."""
    return name in ("", "X") or bool(_INDEX_NAME.fullmatch(name))


def is_id_name(name: str) -> bool:
    return bool(_INDEX_NAME.fullmatch(name) or _ID_NAME.fullmatch(name))


def count_names(fields: Iterable[str]) -> int:
    """Count the fields that are text, other than malformed or formatted numbers."""
    return sum(is_text(field) and not is_number_like(field) for field in fields)


def is_row_name_column(fields: Sequence[str]) -> bool:
    """Return whether the fields are distinct, and more than half of them are names."""
    return 2 * count_names(fields) > len(fields) == len(set(fields))


def is_counter(fields: Sequence[str]) -> bool:
    """Return whether the fields are 0, 1, 2, … or 1, 2, 3, …"""
    return any(all(field == str(i) for i, field in enumerate(fields, start)) for start in (0, 1))


def _has_fractions(fields: Sequence[str]) -> bool:
    """Return whether a column has non-integers, which make it a measurement despite its name."""
    return any(is_number(field) and not _INTEGER_ID.fullmatch(field) for field in fields)


def is_id_like(fields: Sequence[str]) -> bool:
    """Return whether the fields are text or integers, and nearly all distinct."""
    return len(set(fields)) > 0.9 * len(fields) and not _has_fractions(fields)


def detect_id_columns(
    names: Sequence[str] | None, column_count: int, read_head: Callable[[int], Sequence[str]]
) -> set[int]:
    """Return the indices of the columns that identify rows.

    Args:
        names: The header, or None if there is none.
        column_count: The number of columns.
        read_head: A function from a column's index to its first fields.
    """
    indices = set()
    upper_names = [name.upper() for name in names or ()]
    pedigree_names = _PEDIGREE_NAMES if {"IID", "PAT", "MAT"} <= set(upper_names) else ()
    for j, name in enumerate(names or ()):
        is_index = (j == 0 and not name) or _INDEX_NAME.fullmatch(name)
        is_id = _ID_NAME.fullmatch(name) and not _has_fractions(read_head(j))
        if is_index or is_id or upper_names[j] in pedigree_names:
            indices.add(j)
    if column_count > 1:
        fields = read_head(0)
        is_candidate = len(fields) >= 10 and (names is None or _COUNTER_NAME.fullmatch(names[0]))
        if is_row_name_column(fields) or (is_candidate and is_counter(fields)):
            indices.add(0)
    return indices
