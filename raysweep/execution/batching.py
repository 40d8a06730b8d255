"""Pure functions that select the next batch from the target counts and the scheduled replicates.

Cells are identified by their index within a group that shares one model.
"""

import math
from collections.abc import Mapping

from raysweep.store.blocks import BlockLayout
from raysweep.store.ranges import RangeSet

MIN_BATCH_SECONDS, MAX_BATCH_SECONDS = 0.2, 4.0
"""The minimum amortizes the task overhead, and the maximum bounds the work lost to a failure."""
DRIVER_SECONDS_PER_BATCH = 0.008
"""An upper estimate of the driver's CPU time for one batch."""
MAX_CLUSTER_BATCH_SECONDS = 16.0
"""The maximum in a cluster so large that the driver would otherwise be the bottleneck."""
MAX_BATCH_ROWS = 2**17
MAX_BATCH_CELLS = 8
"""More cells would gain little from sharing a draw, and would split their parts among batches."""


def find_first_gaps(
    target_counts: Mapping[int, int], scheduled: Mapping[int, RangeSet]
) -> dict[int, range]:
    """Return the first range of unscheduled replicates of each cell that has one."""
    gaps = {
        cell: next(scheduled[cell].iter_missing(count), None)
        for cell, count in target_counts.items()
    }
    return {cell: gap for cell, gap in gaps.items() if gap}


def select_cells(gaps: Mapping[int, range]) -> list[int]:
    """Return the cells whose gap starts at the lowest replicate index."""
    start = min(gap.start for gap in gaps.values())
    return [cell for cell, gap in gaps.items() if gap.start == start][:MAX_BATCH_CELLS]


def select_range(gaps: Mapping[int, range], size: int, layout: BlockLayout | None) -> range:
    """Return about `size` consecutive replicates, from the lowest unscheduled index on.

    The range ends at a block boundary of `layout` if one is near, because a part that is computed
    by several batches has to be merged.
    """
    start = min(gap.start for gap in gaps.values())
    # Stop where another cell's gap starts, so that it shares the draws of the next batch.
    max_stop = min(gap.stop if gap.start == start else gap.start for gap in gaps.values())
    stop = start + size
    if layout is not None and stop < max_stop:
        block = layout.get_block(stop)
        edge = min((block.start, block.stop), key=lambda edge: (edge <= start, abs(edge - stop)))
        stop = edge if edge - start <= 2 * size else stop
    return range(start, min(stop, max_stop))


def extend_with_gaps(
    first_range: range, size: int, scheduled: RangeSet, target_count: int
) -> RangeSet:
    """Return `first_range` and the later gaps of `scheduled` that fit into `size` replicates.

    Failed replicates are scattered, and one batch for each would rewrite a part for each.
    """
    bounds, capacity = [(first_range.start, first_range.stop)], size - len(first_range)
    for gap in scheduled.iter_missing(target_count):
        if gap.start > first_range.stop:
            if (capacity := capacity - len(gap)) < 0:
                break
            bounds.append((gap.start, gap.stop))
    return RangeSet(tuple(bounds))


def compute_batch_size(seconds: float, row_count: int, work_seconds: float, slot_count: int) -> int:
    """Return the number of replicates in a batch.

    Batches shrink towards the end of a run, so that the workers finish together. They are longer
    in a large cluster, where the driver would otherwise be the bottleneck.

    Args:
        seconds: The time of one replicate.
        row_count: The number of stored rows of one replicate.
        work_seconds: The total time of the replicates that are not scheduled yet.
        slot_count: The number of concurrent tasks.
    """
    driver_bound = min(
        slot_count * DRIVER_SECONDS_PER_BATCH,
        math.sqrt(work_seconds * DRIVER_SECONDS_PER_BATCH),
        MAX_CLUSTER_BATCH_SECONDS,
    )
    balanced_seconds = min(work_seconds / (2 * slot_count), MAX_BATCH_SECONDS)
    batch_seconds = max(balanced_seconds, MIN_BATCH_SECONDS, driver_bound)
    return max(1, min(round(batch_seconds / seconds), MAX_BATCH_ROWS // row_count))
