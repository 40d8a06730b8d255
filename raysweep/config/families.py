"""Families: the sequences of cells along which n grows, and whose gaps are extrapolated."""

import json
from collections.abc import Iterable, Sequence

from raysweep.config.grid import Grid
from raysweep.config.keys import GROUPS, FlatConfig

MIN_FAMILY_SIZE = 3

Member = tuple[str, FlatConfig]
"""A cell's id, and the parameters of one grid point that leads to it."""


def find_size_families(grid: Grid, members: Sequence[Member]) -> list[list[str]]:
    """Return the ids, sorted by n, of three or more cells with one ratio and the same settings.

    Keys that depend on n may differ: those that refer to another key, and, where no family is
    found otherwise, those that `cases` sets together with n.
    """
    keys = [key for key in dict.fromkeys([*grid.varying_keys, "ratio"]) if key not in ("n", "p")]
    moving_keys = {key for case in grid.cases if "n" in case for key in case} - {*GROUPS, "ratio"}
    families = []
    for group in _group_members(members, [key for key in keys if key not in moving_keys]):
        candidates = _group_members(group, keys)
        if all(len(candidate) < MIN_FAMILY_SIZE for candidate in candidates):
            candidates = [group]
        for candidate in candidates:
            sizes = {cell_id: parameters["n"] for cell_id, parameters in candidate}
            if len(set(sizes.values())) == len(sizes) >= MIN_FAMILY_SIZE:
                families.append(tuple(sorted(sizes, key=sizes.__getitem__)))
    return list(map(list, dict.fromkeys(families)))


def _group_members(members: Iterable[Member], keys: Sequence[str]) -> list[list[Member]]:
    groups: dict[str, list[Member]] = {}
    for member in members:
        values = [member[1].get(key) for key in keys]
        groups.setdefault(json.dumps(values), []).append(member)
    return list(groups.values())
