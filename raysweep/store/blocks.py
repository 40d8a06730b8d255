"""The assignment of replicate numbers to part files. It is part of the storage format."""

import math
from dataclasses import dataclass

_BLOCK_NANOSECONDS = 300_000_000, 4_000_000_000
"""The nominal computing times of the first block and of the largest."""


@dataclass(frozen=True)
class BlockLayout:
    """Blocks of replicate numbers, whose size doubles from `min_size` up to `max_size`.

    Small initial blocks distribute a short study over the workers; large ones limit the file count.
    """

    min_size: int
    max_size: int

    @classmethod
    def from_sizes(cls, n: int, p: int, lam_count: int) -> "BlockLayout":
        nanoseconds = 200_000 + 5_000 * lam_count + 10 * n * p + n * p * min(n, p) // 16
        size_limit = min(4096, 131_072 // lam_count)
        sizes = (min(budget // nanoseconds, size_limit) for budget in _BLOCK_NANOSECONDS)
        return cls(*map(_floor_to_power_of_two, sizes))

    def get_block(self, number: int) -> range:
        """Return the block that contains the replicate `number`."""
        size = min(max(_floor_to_power_of_two(number // 2), self.min_size), self.max_size)
        start = number - number % size
        return range(start, start + size)

    def list_blocks(self, numbers: range) -> list[range]:
        """Return the blocks that overlap `numbers`."""
        blocks, number = [], numbers.start
        while number < numbers.stop:
            blocks.append(self.get_block(number))
            number = blocks[-1].stop
        return blocks


def _floor_to_power_of_two(value: int) -> int:
    return 2 ** int(math.log2(max(value, 1)))
