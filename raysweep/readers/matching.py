"""Matching of the rows of a table to the rows of a separate target, by id or by position."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.readers.fields import is_integer, is_missing, normalise_text
from raysweep.readers.id_columns import (
    JOINED_PLINK_ID,
    is_counter,
    is_id_like,
    is_index_name,
    is_pedigree_attribute,
)
from raysweep.readers.source import TableSource

_INTEGRAL_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")
_SCIENTIFIC_INTEGER = re.compile(r"\d(\.\d+)?e\+0?[5-9]")


def find_key_columns(
    table: TableSource, target: TableSource, target_column: int, table_ids: Collection[int]
) -> tuple[set[int], set[int]]:
    """Return the indices of the id columns of `table` and of `target`.

    Besides the usual ids, these are columns of distinct values that can only be meant as a key.
    Ignoring them would match rows by position, although the files may be in different orders.
    """
    table_ids, target_ids = set(table_ids), target.find_id_columns() - {target_column}
    table_names = [table.names[j] for j in table_ids] + list(table.row_ids)
    target_names = [target.names[j] for j in target_ids] + list(target.row_ids)
    if {*map(_normalise_name, table_names)} & {*map(_normalise_name, target_names)} - {""}:
        return table_ids, target_ids
    others = [j for j in range(len(target.names)) if j != target_column]
    if table.has_header and target.has_header:
        indices = {_normalise_name(name): j for j, name in enumerate(table.names)}
        for j in others:
            name = _normalise_name(target.names[j])
            if name and name in indices and is_id_like(target.read_head(j)):
                return table_ids | {indices[name]}, target_ids | {j}
    if table_names and all(map(is_index_name, target_names)):
        candidates = [j for j in others if j not in target_ids][:1]
        target_ids.update(j for j in candidates if is_id_like(target.read_head(j)))
    return table_ids, target_ids


def select_row_names(source: TableSource) -> pa.Array | None:
    """Return the id that best distinguishes the rows, if there is one."""
    names = _rank_id_names(source)
    return source.row_ids[names[0]] if names else None


def match_rows(
    table: TableSource, row_count: int, target: TableSource, target_row_count: int
) -> tuple[Array, str]:
    """Return the index in `target` of each row of `table`, or −1, and a note for the user."""
    left, right = _RowIds(table), _RowIds(target)
    left.add_joined_plink_id(right)
    if not left.columns or not right.columns:
        if row_count != target_row_count:
            raise InputError(
                f"{table.label} has {row_count:,} rows but {target.label} has "
                f"{target_row_count:,}, and they have no ids to match rows by. Give both a column "
                "named id, or the same rows in the same order, with NA for a missing target."
            )
        left.validate_row_order(right)
        right.validate_row_order(left)
        return np.arange(row_count), f"Matched the rows of {target.label} by position."
    left_names, right_names = _select_key_names(left, right)
    left_keys, right_keys = left.get_keys(left_names), right.get_keys(right_names)
    description = " and ".join(left.format_name(name) for name in left_names)
    if left_names != right_names:
        description += f", as {right.format_name(right_names[0])}"
    note = f"Matched the rows of {target.label} by {description}"
    if left_keys == right_keys:
        return np.arange(row_count), f"{note}."
    shared = set(left_keys) & set(right_keys) - {None}
    if not shared:
        raise InputError(
            f"No id of {table.label}, such as {left.format_id(left_names, 0)}, occurs in "
            f"{target.label}, which has ids such as {right.format_id(right_names, 0)}. Use the "
            "same ids in both, or remove the ids to match rows by position."
        )
    left.validate_unique_keys(left_names, left_keys, shared)
    right.validate_unique_keys(right_names, right_keys, shared)
    indices = {key: i for i, key in enumerate(right_keys) if key is not None}
    rows = np.array([indices.get(key or (), -1) for key in left_keys])
    if unmatched_count := row_count - len(shared):
        example = left.format_id(left_names, int(rows.argmin()))
        note += f"; excluded {unmatched_count:,} row(s) whose id it lacks, such as {example}"
    if unused_count := target_row_count - len(shared):
        note += f"; {unused_count:,} of its rows have an id that the table lacks"
    return rows, f"{note}."


class _RowIds:
    """The normalised ids of a source.

    Attributes:
        columns: The ids by normalised name, best first, with "" for a missing id.
        has_row_numbers: Whether the source has an unnamed index that only counts its rows. Such
            an index is not in `columns`, since it says nothing about the rows of another table.
    """

    def __init__(self, source: TableSource) -> None:
        self.source, self.has_row_numbers = source, False
        self.columns: dict[str, list[str]] = {}
        self.original_names: dict[str, str] = {}
        for name in _rank_id_names(source):
            ids = list(map(_normalise_id, source.row_ids[name].to_pylist()))
            is_unnamed = is_index_name(name) or (not source.has_header and name == "1")
            if is_unnamed and is_counter(ids):
                self.has_row_numbers = True
            elif (key := _normalise_name(name)) not in self.columns:
                self.columns[key], self.original_names[key] = ids, name

    def add_joined_plink_id(self, other: "_RowIds") -> None:
        """Give `other` the id FID_IID, if this source has it, as a .traw file does."""
        name = _normalise_name(JOINED_PLINK_ID)
        if name in self.columns and {"fid", "iid"} <= other.columns.keys():
            fids, iids = (other.source.row_ids[other.original_names[key]] for key in ("fid", "iid"))
            joined = pc.binary_join_element_wise(fids, iids, "_")
            other.source.row_ids[JOINED_PLINK_ID] = joined
            other.columns[name] = list(map(_normalise_id, joined.to_pylist()))
            other.original_names[name] = JOINED_PLINK_ID

    def get_keys(self, names: list[str]) -> list[tuple[str, ...] | None]:
        """Return each row's ids under `names`, or None if all are missing."""
        keys = zip(*(self.columns[name] for name in names), strict=True)
        return [key if any(key) else None for key in keys]

    def is_unique(self, names: list[str]) -> bool:
        keys = self.get_keys(names)
        return len(set(keys)) == len(keys)

    def is_integer_index(self, name: str) -> bool:
        return not name and all(map(is_integer, self.columns[name]))

    def format_name(self, name: str) -> str:
        return repr(self.original_names[name]) if name else "row name"

    def format_id(self, names: list[str], row: int) -> str:
        ids = (self.source.row_ids[self.original_names[name]][row].as_py() for name in names)
        return repr(" ".join(ids)[:40])

    def validate_unique_keys(self, names: list[str], keys: list[Any], shared: set[Any]) -> None:
        repeated = [key for key, count in Counter(keys).items() if count > 1 and key in shared]
        if repeated:
            first = keys.index(repeated[0])
            rows = first, keys.index(repeated[0], first + 1)
            raise InputError(
                f"{self.source.label} has {len(repeated):,} duplicate id(s), such as "
                f"{self.format_id(names, first)} in "
                f"{' and '.join(map(self.source.format_row_location, rows))}, so the target "
                "cannot be matched by id. Keep one row for each id."
            )

    def validate_row_order(self, other: "_RowIds") -> None:
        """Reject ids that could be the row numbers of `other` in another order."""
        if not other.has_row_numbers:
            return
        for name, ids in self.columns.items():
            if all(map(is_integer, ids)):
                ordered = sorted(ids, key=int)
                if ids != ordered and is_counter(ordered):
                    raise _make_ambiguity_error(self, name, other)


def _select_key_names(left: _RowIds, right: _RowIds) -> tuple[list[str], list[str]]:
    """Return the names of the ids to compare: those that both have, or else the best of each."""
    shared = [name for name in left.columns if name in right.columns]
    left_name, right_name = next(iter(left.columns)), next(iter(right.columns))
    if shared and not (shared == [""] and len(left.columns) > 1 and len(right.columns) > 1):
        named = [name for name in shared if name] or shared
        for names in named[:1], named:
            if left.is_unique(names) and right.is_unique(names):
                return names, names
        # A shared id of groups, such as site_id, must not replace the ids of the rows.
        if left_name in shared or right_name in shared:
            return named, named
    # The index that pandas or R writes after rows were removed overlaps integer ids by accident.
    if set(left.columns[left_name]) != set(right.columns[right_name]):
        for ids, name, other in (left, left_name, right), (right, right_name, left):
            if ids.is_integer_index(name):
                raise _make_ambiguity_error(ids, name, other)
    return [left_name], [right_name]


def _make_ambiguity_error(ids: _RowIds, name: str, other: _RowIds) -> InputError:
    return InputError(
        f"The integers in the {ids.format_name(name)} column of {ids.source.label} may be ids or "
        f"former row numbers, so its rows cannot be matched to those of {other.source.label}. "
        "Give the ids the same name in both, or remove the target's index to match by position."
    )


def _rank_id_names(source: TableSource) -> list[str]:
    """Return the names of the ids: PLINK's IID, then named ones by their number of values."""

    def get_rank(name: str) -> tuple[bool, bool, int]:
        ids = source.row_ids[name]
        is_position = is_index_name(name) and all(map(is_integer, ids[:100].to_pylist()))
        return name.upper() != "IID", is_position, -pc.count_distinct(ids).as_py()

    names = [name for name in source.row_ids if not is_pedigree_attribute(name)]
    return sorted(names, key=get_rank) if len(names) > 1 else names


def _normalise_name(name: str) -> str:
    return "" if is_index_name(name) else normalise_text(name)


def _normalise_id(field: str) -> str:
    """Return one spelling for the ids 7, 007 and 7.0, and for text in any case."""
    field = normalise_text(field)
    if match := _INTEGRAL_NUMBER.fullmatch(field):
        return match[1]
    if _SCIENTIFIC_INTEGER.fullmatch(field):
        return f"{float(field):.0f}"
    return "" if is_missing(field) else field
