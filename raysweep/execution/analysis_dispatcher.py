"""Calls the analysis callback for each comparison whose replicates and predictions are stored."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raysweep.execution.event_loop import EventLoop
from raysweep.execution.executor import Task
from raysweep.execution.prediction_cache import list_theory_cells
from raysweep.execution.stall_monitor import format_cell
from raysweep.execution.state import PendingComparison, SchedulerState
from raysweep.execution.tasks import SMALL_TASK_BYTES, run_analysis
from raysweep.metrics.base import CellMetric
from raysweep.simulation.cell import Cell
from raysweep.store.replicate_store import MissingReplicatesError, ReplicateStore
from raysweep.theory.prediction import NoTheory, Prediction

MAX_MISSING_PART_RETRIES = 5
"""How often a cell's replicates are recomputed after they disappear from the store."""


class AnalysisRequest(NamedTuple):
    """The argument of the analysis callback.

    Attributes:
        cell: A requested cell.
        design_count: The number of its replicates to analyse.
        twin_count: The number of its twin's replicates to analyse.
        predictions: The twin's prediction, followed by the design's if it has a theory of its own.
        is_aborted: Whether the cell stopped because its first replicates all failed.
        is_last_checkpoint: Whether no further replicates can be requested.
        metrics: The result of `describe_metrics`, if it has been computed in advance.
    """

    cell: Cell
    design_count: int
    twin_count: int
    predictions: list[Prediction | NoTheory]
    is_aborted: bool
    is_last_checkpoint: bool
    metrics: list[CellMetric] | None = None

    def describe_metrics(self) -> list[CellMetric]:
        """Return the declarations of the cell's metrics, with their predictions."""
        predictions = [item if isinstance(item, Prediction) else None for item in self.predictions]
        theory, own_theory = (*predictions, None)[:2]
        return self.metrics or self.cell.describe_metrics(theory, own_theory)


@dataclass
class AnalysisDispatcher:
    """Advances each comparison through its checkpoints until `analyse` returns a result.

    While Ray is in use, an analysis is a task. It runs on the driver if its worker cannot read the
    parts, because only the driver repairs and reports a damaged store.

    Attributes:
        predictions: The available predictions by theory id. The mapping grows during the run.
        analyse: Returns the result for a cell, or None to request the next checkpoint. It must
            be picklable.
        on_analysed: Receives the cell id and the result.
        analyses: The results so far, by cell id.
    """

    loop: EventLoop
    state: SchedulerState
    store: ReplicateStore
    predictions: Mapping[str, Prediction | NoTheory]
    analyse: Callable[[ReplicateStore, AnalysisRequest], Any]
    on_analysed: Callable[[str, Any], None]
    analyses: dict[str, Any] = field(default_factory=dict)
    _submitted: set[PendingComparison] = field(default_factory=set)
    _blocked: dict[str, list[PendingComparison]] = field(default_factory=lambda: defaultdict(list))
    _retry_counts: Counter[str] = field(default_factory=Counter)
    _queue: deque[tuple[PendingComparison, AnalysisRequest]] = field(default_factory=deque)

    def submit_if_ready(self, comparisons: Iterable[PendingComparison]) -> None:
        for comparison in comparisons:
            if comparison not in self._submitted and comparison.is_complete():
                self._queue_analysis(comparison)

    def submit_analyses(self) -> None:
        """Start the queued analyses, as far as the executor has capacity."""
        loop = self.loop
        while self._queue:
            if (output := loop.get_shared_output()) is None:
                self._analyse_on_driver(*self._queue.popleft())
                continue
            if not loop.has_capacity():
                return
            executor, (comparison, request) = loop.get_executor(), self._queue.popleft()
            # A table's null risk needs its values, which are not pickled with the cell.
            if any(cell.model.design.is_finite_table for cell in (request.cell, request.cell.twin)):
                request = request._replace(metrics=request.describe_metrics())
            shared_input = executor.put_input((self.analyse, request))
            description = f"the analysis of {format_cell(request.cell)}"
            task = Task(run_analysis, shared_input, (output,), SMALL_TASK_BYTES, description)
            loop.in_flight_count += 1
            loop.call_when_done(executor.submit(task), self._finish_task, comparison, request)

    def on_prediction_saved(self, theory_id: str) -> None:
        self.submit_if_ready(self._blocked.pop(theory_id, ()))

    def list_provisional_requests(self) -> list[AnalysisRequest]:
        """Return a request for the pairs of replicates so far of each unfinished comparison.

        It only reads immutable values, so any thread may call it.
        """
        requests, pending = [], NoTheory("The prediction is still being computed.")
        for comparison in self.state.comparisons:
            cell = comparison.design.cell
            if cell.id not in self.analyses and (count := comparison.count_completed_pairs()):
                theory_ids = [theory_cell.theory_id for theory_cell in list_theory_cells(cell)]
                predictions = [self.predictions.get(key, pending) for key in theory_ids]
                requests.append(AnalysisRequest(cell, count, count, predictions, False, False))
        return requests

    def _queue_analysis(self, comparison: PendingComparison) -> None:
        design = comparison.design
        theory_ids = [cell.theory_id for cell in list_theory_cells(design.cell)]
        if missing_ids := [key for key in theory_ids if key not in self.predictions]:
            self._blocked[missing_ids[0]].append(comparison)
        else:
            self._submitted.add(comparison)
            request = AnalysisRequest(
                design.cell,
                design_count=comparison.get_target_count(design),
                twin_count=comparison.get_target_count(comparison.twin),
                predictions=[self.predictions[key] for key in theory_ids],
                is_aborted=design.is_aborted,
                is_last_checkpoint=len(comparison.checkpoints) == 1,
            )
            self._queue.append((comparison, request))

    def _analyse_on_driver(self, comparison: PendingComparison, request: AnalysisRequest) -> None:
        if not self.loop.is_stopping:
            future = self.loop.run_on_driver(lambda: [self.analyse(self.store, request)])
            self.loop.call_when_done(future, self._finish_analysis, comparison)

    def _finish_task(
        self, comparison: PendingComparison, request: AnalysisRequest, future: Future
    ) -> None:
        self.loop.in_flight_count -= 1
        if future.result():
            self._finish_analysis(comparison, future)
        else:
            self._analyse_on_driver(comparison, request)

    def _finish_analysis(self, comparison: PendingComparison, future: Future) -> None:
        try:
            if (analysis := future.result()[0]) is not None:
                self.analyses[comparison.design.cell.id] = analysis
                self.on_analysed(comparison.design.cell.id, analysis)
                return
            comparison.checkpoints = comparison.checkpoints[1:]
        except MissingReplicatesError as error:
            self._retry_counts[error.cell_id] += 1
            if self._retry_counts[error.cell_id] > MAX_MISSING_PART_RETRIES:
                raise
            stored = self.store.scan_completed([error.cell_id], comparison.checkpoints[-1])
            self.state.cells[error.cell_id].reset_completed(stored[error.cell_id])
        self._submitted.remove(comparison)
        self.state.activate_cell(comparison.design)
        self.state.activate_cell(comparison.twin)
        self.submit_if_ready([comparison])
