"""Selection of columns by name."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Sequence

from raysweep.errors import InputError
from raysweep.readers.fields import has_undecoded_bytes, normalise_text
from raysweep.readers.source import TableSource


def format_names(names: Sequence[str], limit: int = 8) -> str:
    """Format the first `limit` column names, followed by the number of remaining ones."""
    text = ", ".join(repr(name[:40]) if name else "the unnamed column" for name in names[:limit])
    return text if len(names) <= limit else f"{text} and {len(names) - limit:,} more"


def select_predictors(
    source: TableSource, id_columns: set[int], target_columns: Collection[int]
) -> tuple[list[int], list[int]]:
    """Return the indices of the columns to use, and of those that are excluded as ids."""
    dropped = {*find_columns(source, "drop", source.options.drop), *target_columns}
    requested = find_columns(source, "columns", source.options.columns or ())
    id_columns = set() if requested else id_columns - dropped
    excluded = id_columns | dropped
    columns = [j for j in requested or range(len(source.names)) if j not in excluded]
    if not columns:
        names = format_names([source.names[j] for j in sorted(excluded)])
        raise InputError(f"{source.label} has no column of numbers left. Excluded: {names}.")
    return columns, sorted(id_columns)


def find_columns(source: TableSource, option: str, names: Sequence[str]) -> list[int]:
    """Return the indices of all columns with one of `names`, which is the value of `option`.

    A name that matches no column exactly is compared without regard to case and spacing.
    """
    if not names:
        return []
    indices_by_name = defaultdict(list)
    for j, name in enumerate(source.names):
        indices_by_name[name].append(j)
    indices = []
    for name in names:
        matches = indices_by_name.get(name) or find_similar_columns(source, name)
        if not matches:
            raise _make_unknown_name_error(source, option, name)
        indices += matches
    return list(dict.fromkeys(indices))


def find_similar_columns(source: TableSource, name: str) -> list[int]:
    """Return the indices of the columns that are named `name`, ignoring case and spacing."""
    key = normalise_text(name)
    return [j for j, other in enumerate(source.names) if normalise_text(other) == key]


def _make_unknown_name_error(source: TableSource, option: str, name: str) -> InputError:
    matches = difflib.get_close_matches(name, source.names[:10_000], n=1)
    hint = f"Did you mean {matches[0]!r}? " if matches else ""
    if not name.isascii() and any(map(has_undecoded_bytes, source.names)):
        hint = f"Its header is not {source.options.encoding} text. "
        hint += source.options.format_encoding_hint() + " "
    elif not source.has_header:
        hint = "It has no header, so its columns are numbered. "
    return InputError(
        f"{option} names {name!r}, which is not a column of {source.label}. "
        f"{hint}Its columns are {format_names(source.names)}. {source.selection_hint}".strip()
    )
