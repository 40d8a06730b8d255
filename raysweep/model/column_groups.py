"""Partitions of the columns into groups of adjacent ones, for penalties and signals."""

from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError

GroupSize: TypeAlias = int | tuple[int, ...]
"""The number of columns in a group, or a tuple of numbers that the groups cycle through."""


def validate_group_size(value: Any) -> GroupSize:
    """Return `value` as an int if all groups have one size, and otherwise as a tuple of ints."""
    validation.validate_numbers("group_size", value)
    items = validation.to_tuple(value)
    sizes = tuple(validation.validate_integer("group_size", item, 1, 10**9) for item in items)
    return sizes if len(set(sizes)) > 1 else sizes[0]


def check_group_size(key: str, group_size: GroupSize, p: int) -> None:
    """Raise InputError if `group_size`, the value of `key`, has a group of over `p` columns."""
    if (largest := max(validation.to_tuple(group_size))) > p:
        raise InputError(f"{key} asks for a group of {largest:,} columns, but p is only {p:,}.")


@lru_cache(maxsize=64)
def compute_group_edges(group_size: GroupSize, p: int) -> Array:
    """Return the first column of each group, followed by `p`, which truncates the last group."""
    sizes = np.array(group_size, dtype=np.int64, ndmin=1)
    ends = np.cumsum(np.tile(sizes, -(-p // sizes.sum())))
    return np.concatenate([[0], ends[ends < p], [p]])


def find_nonzero_groups(mask: Array, group_size: GroupSize) -> Array:
    """Return whether `mask` is true anywhere in each group, along its last axis."""
    if group_size == 1:
        return mask
    starts = compute_group_edges(group_size, mask.shape[-1])[:-1]
    return np.logical_or.reduceat(mask, starts, axis=-1)


def list_groups_by_size(edges: Array) -> list[Array]:
    """Return, for each distinct size, the column indices of its groups, with one row per group."""
    sizes = np.diff(edges)
    return [edges[:-1][sizes == size, None] + np.arange(size) for size in np.unique(sizes)]
