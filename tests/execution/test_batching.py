"""The selection and size of batches, the worker count and the remaining time."""

import os
import sys

import numpy as np
import pytest
from support import TINY, Process, build_first_cell

from raysweep.execution import batching, tasks
from raysweep.execution.eta import EtaEstimator
from raysweep.execution.executor import count_local_workers
from raysweep.store.blocks import BlockLayout
from raysweep.store.ranges import RangeSet


@pytest.mark.parametrize("seed", range(30))
def test_batches_cover_missing_replicates_once(seed):
    rng = np.random.default_rng(seed)
    target_counts = dict(enumerate(rng.integers(0, 300, 12).tolist()))
    is_stored = {cell: rng.random(300) < rng.choice([0, 0.5, 0.98]) for cell in target_counts}
    compute_counts = {cell: stored.astype(int) for cell, stored in is_stored.items()}
    scheduled = {
        cell: RangeSet.from_numbers(np.flatnonzero(stored)) for cell, stored in is_stored.items()
    }
    while gaps := batching.find_first_gaps(target_counts, scheduled):
        size, layout = int(rng.integers(1, 60)), BlockLayout(4, 32) if seed % 2 else None
        cells, first_range = batching.select_cells(gaps), batching.select_range(gaps, size, layout)
        all_scheduled = RangeSet.from_intervals(
            bounds for cell in cells for bounds in scheduled[cell].intervals
        )
        indices = batching.extend_with_gaps(
            first_range, size, all_scheduled, min(target_counts[cell] for cell in cells)
        )
        assert 1 <= len(indices) <= 2 * size and len(cells) <= batching.MAX_BATCH_CELLS
        for cell in cells:
            scheduled[cell] |= indices
            for start, stop in indices.intervals:
                compute_counts[cell][start:stop] += 1
    for cell, count in target_counts.items():
        assert (compute_counts[cell][:count] == 1).all() and (
            compute_counts[cell][count:] == is_stored[cell][count:]
        ).all()


def test_select_range_ends_at_nearby_block():
    layout = BlockLayout(16, 16)
    assert batching.select_range({0: range(100)}, 30, layout) == range(32)
    assert batching.select_range({0: range(100)}, 3, layout) == range(3)
    assert batching.select_range({0: range(100), 1: range(10, 100)}, 30, layout) == range(10)


def test_batch_size_follows_cost_and_remaining_work():
    assert batching.compute_batch_size(0.01, 30, 3600, 2) == batching.MAX_BATCH_SECONDS / 0.01
    assert batching.compute_batch_size(0.01, 30, 0.1, 2) == batching.MIN_BATCH_SECONDS / 0.01
    assert (
        batching.compute_batch_size(0.01, 30, 10**6, 1000) == 2 * batching.MAX_BATCH_SECONDS / 0.01
    )
    assert batching.compute_batch_size(60, 30, 3600, 2) == 1
    assert batching.compute_batch_size(1e-6, 1024, 3600, 2) == batching.MAX_BATCH_ROWS // 1024


@pytest.mark.slow
def test_worker_count_respects_affinity_and_slurm(monkeypatch, tmp_path):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    assert count_local_workers(10**6) == count_local_workers(None) <= os.cpu_count()
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from raysweep.execution.executor import count_local_workers;"
        "print(count_local_workers(None))"
    )
    if hasattr(os, "sched_setaffinity"):
        with Process(sys.executable, "-c", script, cwd=tmp_path) as pinned:
            assert pinned.wait_for_exit() == "1\n"
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_local_workers(None) == 1


@pytest.mark.parametrize("utilization", [1, 0.25])
def test_eta_follows_utilization(utilization):
    estimator = EtaEstimator()
    assert estimator.estimate_seconds(100, 2, now=1000) is None
    for second in range(1, 600):
        estimator.record_work(2 * utilization)
        seconds_left = estimator.estimate_seconds(100, 2, now=1000 + second)
    assert seconds_left == pytest.approx(50 / utilization, rel=0.05)


def test_long_batch_is_split_without_changing_its_parts():
    cell = build_first_cell(TINY)
    arguments = (cell.model.create_population(), [cell]), {0: None}, [(0, 11), (13, 15)]
    (short,), (long,) = (tasks.run_batch(*arguments, seconds, None).cells for seconds in (1, 16))
    assert long.indices.intervals == ((0, 11), (13, 15))
    assert bytes(long.parts[0].content) == bytes(short.parts[0].content)
