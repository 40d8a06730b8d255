"""Sets of replicate numbers, represented as intervals."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array


@dataclass(frozen=True)
class RangeSet:
    """A set of integers, as half-open `intervals` that are ascending and not adjacent."""

    intervals: tuple[tuple[int, int], ...] = ()

    @classmethod
    def from_intervals(cls, intervals: Iterable[tuple[int, int]]) -> "RangeSet":
        merged: list[tuple[int, int]] = []
        for start, stop in sorted((start, stop) for start, stop in intervals if start < stop):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(stop, merged[-1][1])
            else:
                merged.append((start, stop))
        return cls(tuple(merged))

    @classmethod
    def from_numbers(cls, numbers: Array) -> "RangeSet":
        """Create the set of `numbers`, which must be ascending."""
        groups = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
        return cls(tuple((int(group[0]), int(group[-1]) + 1) for group in groups if len(group)))

    def __len__(self) -> int:
        return sum(stop - start for start, stop in self.intervals)

    def __or__(self, other: "RangeSet") -> "RangeSet":
        return RangeSet.from_intervals(self.intervals + other.intervals)

    def iter_missing(self, stop: int) -> Iterator[range]:
        """Yield the ranges of numbers below `stop` that are not in the set."""
        position = 0
        for start, end in (*self.intervals, (stop, stop)):
            if position < min(start, stop):
                yield range(position, min(start, stop))
            position = end

    def count_missing(self, stop: int) -> int:
        """Count the numbers below `stop` that are not in the set."""
        return sum(map(len, self.iter_missing(stop)))
