"""Submits batches of replicates as tasks, and stores their results."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from raysweep.execution import batching, memory, tasks
from raysweep.execution.event_loop import EventLoop
from raysweep.execution.executor import Task
from raysweep.execution.prediction_cache import PopulationFactory
from raysweep.execution.stall_monitor import format_cell
from raysweep.execution.state import CellProgress, SchedulerState
from raysweep.execution.writer import BatchWriter
from raysweep.store.ranges import RangeSet
from raysweep.store.replicate_store import get_block_layout


def _find_gaps(group: list[CellProgress]) -> dict[int, range]:
    """Return the first unscheduled replicates of each cell, by its index in `group`."""
    target_counts = dict(enumerate(progress.target_count for progress in group))
    scheduled = dict(enumerate(progress.scheduled for progress in group))
    return batching.find_first_gaps(target_counts, scheduled)


@dataclass
class BatchDispatcher:
    """Turns the unscheduled replicates in `state` into tasks.

    Attributes:
        leading_metrics: The metric whose running mean is computed, by cell id.
        batch_size: A fixed number of replicates per batch, or None to derive it from timings.
        on_stored: Receives the cells and the result of each batch after it has been stored.
    """

    loop: EventLoop
    state: SchedulerState
    writer: BatchWriter
    get_population: PopulationFactory
    leading_metrics: Mapping[str, str]
    batch_size: int | None
    on_stored: Callable[[list[CellProgress], tasks.BatchResult], None]
    _shared_inputs: dict[str, Any] = field(default_factory=dict)
    _reservations: dict[str, int] = field(default_factory=dict)
    _in_flight_counts: Counter[str] = field(default_factory=Counter)

    def submit_batches(self) -> None:
        """Submit batches until the executor is full or every required replicate is scheduled."""
        while self.state.active_groups and self.loop.has_capacity():
            is_waiting_for_node = self.loop.max_reservation_bytes < math.inf
            model_id = next(iter(self.state.active_groups))
            if is_waiting_for_node:
                model_id = self._select_model_by_size()
            group = self.state.active_groups[model_id]
            if gaps := _find_gaps(group):
                if not is_waiting_for_node:
                    group, gaps = self._select_lagging_group(group, gaps)
                self._submit_batch(group, gaps)
            else:
                del self.state.active_groups[model_id]
                self._shared_inputs.pop(model_id, None)

    def _select_model_by_size(self) -> str:
        """Return an active model, while some models fit on no node.

        Their batches take half of the capacity, so that the autoscaler sees them from the start,
        and the other models are computed meanwhile.
        """
        self._reservations = self._reservations or {
            key: memory.round_reservation(max(member.cell.estimated_bytes for member in group))
            for key, group in self.state.groups.items()
        }
        limit = self.loop.max_reservation_bytes
        oversized_ids = {key for key, size in self._reservations.items() if size > limit}
        waiting_count = sum(self._in_flight_counts[key] for key in oversized_ids)
        is_oversized_next = 2 * waiting_count < self.loop.get_executor().capacity
        model_ids = self.state.active_groups
        return max(model_ids, key=lambda key: (key in oversized_ids) == is_oversized_next)

    def _select_lagging_group(
        self, group: list[CellProgress], gaps: dict[int, range]
    ) -> tuple[list[CellProgress], dict[int, range]]:
        """Return `group` or the group of its twins, whichever is further behind, with its gaps.

        A design and its twin advance together, so that their gap can be shown during the run.
        """
        pairs = (pair for member in group for pair in member.comparisons if pair.design is member)
        candidates = [(group, gaps)]
        for model_id in dict.fromkeys(pair.twin.cell.model.id for pair in pairs):
            twins = self.state.active_groups.get(model_id)
            if twins and twins is not group and (twin_gaps := _find_gaps(twins)):
                candidates.append((twins, twin_gaps))
        return min(candidates, key=lambda item: min(gap.start for gap in item[1].values()))

    def _submit_batch(self, group: list[CellProgress], gaps: dict[int, range]) -> None:
        executor, model = self.loop.get_executor(), group[0].cell.model
        if model.id not in self._shared_inputs:
            shared_input = self.get_population(model), [progress.cell for progress in group]
            self._shared_inputs[model.id] = executor.put_input(shared_input)
        cell_indices = batching.select_cells(gaps)
        members = [group[index] for index in cell_indices]
        indices = self._schedule_replicates(members, gaps)
        metrics = {index: self.leading_metrics.get(group[index].cell.id) for index in cell_indices}
        largest_cell = max(
            (member.cell for member in members), key=lambda cell: cell.estimated_bytes
        )
        first, last = indices.intervals[0][0], indices.intervals[-1][1] - 1
        description = f"replicates {first} to {last} of {format_cell(largest_cell)}"
        shared_input = self._shared_inputs[model.id]
        seconds = len(indices) * self.state.cost_model.estimate_seconds([m.cell for m in members])
        seconds = min(seconds, batching.MAX_CLUSTER_BATCH_SECONDS)
        arguments = metrics, indices.intervals, seconds, self.loop.get_shared_output()
        task = Task(
            tasks.run_batch, shared_input, arguments, largest_cell.estimated_bytes, description
        )
        self.loop.in_flight_count += 1
        self._in_flight_counts[model.id] += 1
        self.loop.call_when_done(executor.submit(task), self._write_batch, members, indices)

    def _schedule_replicates(self, members: list[CellProgress], gaps: dict[int, range]) -> RangeSet:
        """Select the replicate indices of the next batch of `members`, and mark them scheduled."""
        state, cells = self.state, [member.cell for member in members]
        seconds = state.cost_model.estimate_seconds(cells)
        row_count = sum(len(cell.lam) for cell in cells)
        size = self.batch_size or batching.compute_batch_size(
            seconds, row_count, state.unscheduled_seconds, self.loop.slot_count
        )
        layout = None if self.batch_size else get_block_layout(members[0].header)
        first_range = batching.select_range(gaps, size, layout)
        scheduled = RangeSet.from_intervals(
            bounds for member in members for bounds in member.scheduled.intervals
        )
        target_count = min(member.target_count for member in members)
        indices = batching.extend_with_gaps(first_range, size, scheduled, target_count)
        state.unscheduled_seconds = max(state.unscheduled_seconds - seconds * len(indices), 0)
        for member in members:
            member.start_batch(indices)
        return indices

    def _write_batch(self, members: list[CellProgress], indices: RangeSet, future: Future) -> None:
        result: tasks.BatchResult = future.result()
        self.state.cost_model.record_seconds([m.cell for m in members], result.replicate_seconds)
        write_future = self.writer.submit([member.header for member in members], result)
        self.loop.call_when_done(write_future, self._finish_batch, members, indices)

    def _finish_batch(self, members: list[CellProgress], indices: RangeSet, future: Future) -> None:
        result: tasks.BatchResult = future.result()
        # Capacity is released after the write, so that a slow store cannot fill the memory.
        self.loop.in_flight_count -= 1
        self._in_flight_counts[members[0].cell.model.id] -= 1
        for member, cell_result in zip(members, result.cells, strict=True):
            member.finish_batch(indices, cell_result)
            if cell_result.indices != indices:
                self.state.activate_cell(member)
        self.on_stored(members, result)
