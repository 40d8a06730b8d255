"""A cell that waits for a larger node is requested at once, and does not block the others."""

from concurrent.futures import Future

import pytest
from support import run_tiny_study

from raysweep.execution import memory
from raysweep.execution.executor import InlineExecutor
from raysweep.simulation.cell import Cell
from raysweep.study import pipeline

LARGE_N, SMALL_BYTES, LARGE_BYTES = 30, 2**28, 2**33


class GrowingCluster(InlineExecutor):
    """Holds the large tasks, and gains a node for them after `small_task_count` small ones."""

    capacity, max_reservation_bytes = 4, memory.round_reservation(SMALL_BYTES)

    def __init__(self, small_task_count):
        self.remaining_count, self.held_tasks = small_task_count, []
        self.held_count_at_growth = None

    def submit(self, task):
        if task.memory_bytes > self.max_reservation_bytes:
            self.held_tasks.append((task, Future()))
            assert len(self.held_tasks) < self.capacity, "The large tasks block the small ones."
            return self.held_tasks[-1][1]
        self.remaining_count -= 1
        if self.remaining_count == 0:
            self.max_reservation_bytes = float("inf")
            self.held_count_at_growth = len(self.held_tasks)
            for held_task, future in self.held_tasks:
                future.set_result(super().submit(held_task).result())
        return super().submit(task)


@pytest.mark.parametrize("sizes", [[LARGE_N, 20], [20, LARGE_N]])
def test_large_cell_takes_half_of_capacity(sizes, tmp_path, monkeypatch):
    cluster = GrowingCluster(small_task_count=8)
    estimate = property(lambda cell: LARGE_BYTES if cell.model.n == LARGE_N else SMALL_BYTES)
    monkeypatch.setattr(Cell, "estimated_bytes", estimate)
    monkeypatch.setattr(pipeline, "open_executor", lambda *_: cluster)
    overrides = f"n={sizes}", "design=gaussian", "replicates=16", "ray.batch=2"
    assert run_tiny_study(tmp_path, *overrides).computed_count == 32
    assert cluster.held_count_at_growth == 2
