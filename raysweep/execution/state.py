"""The scheduler's state: the required, completed and scheduled replicates of each cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from raysweep.execution.eta import CostModel
from raysweep.execution.tasks import CellBatchResult, build_header
from raysweep.simulation.batch import MAX_INITIAL_FAILURES
from raysweep.simulation.cell import Cell
from raysweep.simulation.plan import Plan
from raysweep.store.ranges import RangeSet


class CellProgress:
    """The replicates of one cell.

    Attributes:
        completed: The replicates that were stored without failure or computed in this run.
        scheduled: `completed` and the replicates of the running batches.
        comparisons: The comparisons in which the cell is the design or the twin.
    """

    def __init__(self, cell: Cell, stored: RangeSet) -> None:
        self.cell, self.header = cell, build_header(cell)
        self.completed = self.scheduled = stored
        self.comparisons: list[PendingComparison] = []
        self._running_batches: list[RangeSet] = []
        self._initial_failures: set[int] = set()
        self._metric_sum, self._metric_count, self._computed_count = 0.0, 0, 0

    @property
    def is_aborted(self) -> bool:
        return len(self._initial_failures) == MAX_INITIAL_FAILURES

    @property
    def target_count(self) -> int:
        return max(comparison.get_target_count(self) for comparison in self.comparisons)

    def start_batch(self, indices: RangeSet) -> None:
        self._running_batches.append(indices)
        self.scheduled |= indices

    def finish_batch(self, indices: RangeSet, result: CellBatchResult) -> None:
        """Record the result of the batch `indices`, and unschedule any replicates that it omits."""
        self._running_batches.remove(indices)
        self._initial_failures |= result.initial_failures
        self._metric_sum += result.metric_sum
        self._metric_count += result.metric_count
        self._computed_count += len(result.indices)
        self.completed |= result.indices
        if result.indices != indices:
            self.reset_completed(self.completed)

    def reset_completed(self, completed: RangeSet) -> None:
        self.completed = completed
        batches = completed, *self._running_batches
        self.scheduled = RangeSet.from_intervals(
            bounds for indices in batches for bounds in indices.intervals
        )

    def compute_running_mean(self, metric: str) -> dict[str, float]:
        """Return this run's mean of `metric`, marked as partial if some replicates have no fit."""
        if not (count := self._metric_count):
            return {}
        if count < self._computed_count:
            return {f"{metric}_partial": self._metric_sum / count, f"{metric}_count": count}
        return {metric: self._metric_sum / count}


@dataclass(eq=False)
class PendingComparison:
    """A requested cell and its twin, to be analysed at each replicate count in `checkpoints`."""

    design: CellProgress
    twin: CellProgress
    checkpoints: Sequence[int]

    def get_target_count(self, progress: CellProgress) -> int:
        is_aborted = progress.is_aborted or self.design.is_aborted
        return MAX_INITIAL_FAILURES if is_aborted else self.checkpoints[0]

    def count_completed_pairs(self) -> int:
        """Return the number of leading replicates that both cells have, up to the checkpoint."""
        stop, sides = self.get_target_count(self.twin), (self.design, self.twin)
        return min(next(side.completed.iter_missing(stop), range(stop, 0)).start for side in sides)

    def is_complete(self) -> bool:
        """Return whether both cells have all replicates of the current checkpoint."""
        sides = self.design, self.twin
        return not any(side.completed.count_missing(self.get_target_count(side)) for side in sides)


class SchedulerState:
    """The progress of all cells of a plan.

    Attributes:
        cells: The progress of each cell, by cell id.
        groups: The cells that share a model, and therefore their draws, by model id.
        active_groups: The groups that may have unscheduled replicates.
        unscheduled_seconds: The estimated time of those replicates, which sizes the batches.
    """

    def __init__(self, plan: Plan, stored: Mapping[str, RangeSet], checkpoints: list[int]) -> None:
        self.cells = {key: CellProgress(cell, stored[key]) for key, cell in plan.cells.items()}
        self.groups: dict[str, list[CellProgress]] = {}
        for progress in self.cells.values():
            self.groups.setdefault(progress.cell.model.id, []).append(progress)
        self.comparisons = [
            PendingComparison(self.cells[cell.id], self.cells[cell.twin.id], checkpoints)
            for cell in plan.requested_cells
        ]
        for comparison in self.comparisons:
            for progress in {comparison.design, comparison.twin}:
                progress.comparisons.append(comparison)
        self.active_groups = dict(self.groups)
        self.cost_model, self.unscheduled_seconds = CostModel(), 0.0

    def activate_cell(self, progress: CellProgress) -> None:
        """Note that a cell has new replicates to schedule."""
        self.active_groups[progress.cell.model.id] = self.groups[progress.cell.model.id]
        seconds = self.cost_model.estimate_seconds([progress.cell])
        self.unscheduled_seconds += seconds * progress.scheduled.count_missing(
            progress.target_count
        )

    def recount_work(self) -> tuple[int, int, float]:
        """Update `unscheduled_seconds`; return the completed and total counts and the time left."""
        completed_count = total_count = 0
        missing_seconds = self.unscheduled_seconds = 0.0
        for progress in self.cells.values():
            total_count += (target_count := progress.target_count)
            if missing_count := progress.completed.count_missing(target_count):
                seconds = self.cost_model.estimate_seconds([progress.cell])
                missing_seconds += seconds * missing_count
                self.unscheduled_seconds += seconds * progress.scheduled.count_missing(target_count)
            completed_count += target_count - missing_count
        return completed_count, total_count, missing_seconds
