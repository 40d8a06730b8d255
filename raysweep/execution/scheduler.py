"""The main loop: computes and stores what is missing, until every requested cell is analysed."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, Protocol, TypeVar

from raysweep.execution.analysis_dispatcher import AnalysisDispatcher, AnalysisRequest
from raysweep.execution.batch_dispatcher import BatchDispatcher
from raysweep.execution.eta import EtaEstimator
from raysweep.execution.event_loop import EventLoop
from raysweep.execution.prediction_cache import PredictionCache
from raysweep.execution.prediction_dispatcher import PredictionDispatcher
from raysweep.execution.state import CellProgress, SchedulerState
from raysweep.execution.tasks import BatchResult
from raysweep.execution.writer import BatchWriter
from raysweep.model.model import Model
from raysweep.simulation.plan import Plan
from raysweep.store.ranges import RangeSet
from raysweep.store.replicate_store import ReplicateStore
from raysweep.theory.prediction import NoTheory, Prediction

PROGRESS_INTERVAL_SECONDS = 0.2

AnalysisT = TypeVar("AnalysisT")


class ProgressCallback(Protocol):
    def on_progress(self, completed: int, total: int, seconds_left: float | None, /) -> None: ...

    def on_batch_stored(self, cell_id: str, count: int, means: dict[str, float], /) -> None: ...

    def on_cell_analysed(self, cell_id: str, analysis: Any, /) -> None: ...


@dataclass(frozen=True)
class SchedulerResult(Generic[AnalysisT]):
    """The outcome of a run.

    Attributes:
        replicate_counts: The number of replicates that the study uses, by cell id.
        predictions: The predictions, by theory id.
        analyses: The results of the analysis callback, by the id of the requested cell.
        aborted_cell_ids: The cells that stopped because their first replicates all failed.
        computed_count: The number of replicates that this run computed.
        reused_count: The number of replicates that were stored before this run.
    """

    replicate_counts: Mapping[str, int]
    predictions: Mapping[str, Prediction | NoTheory]
    analyses: Mapping[str, AnalysisT] = field(default_factory=dict)
    aborted_cell_ids: frozenset[str] = frozenset()
    computed_count: int = 0
    reused_count: int = 0


class Scheduler(Generic[AnalysisT]):
    """Coordinates the dispatchers of predictions, batches and analyses, and reports progress.

    Args:
        plan: The cells to compute.
        stored: The replicates that are already stored, by cell id.
        checkpoints: The ascending replicate counts at which a requested cell is analysed.
        analyse: Returns the result for a cell, or None to request the next checkpoint.
        loop: Provides the executor.
        writer: Stores the batches. `run` closes it.
        callback: Receives progress events.
        batch_size: A fixed number of replicates per batch, or None to derive it from timings.
    """

    def __init__(
        self,
        plan: Plan,
        stored: Mapping[str, RangeSet],
        checkpoints: list[int],
        analyse: Callable[[ReplicateStore, AnalysisRequest], AnalysisT | None],
        loop: EventLoop,
        writer: BatchWriter,
        callback: ProgressCallback,
        batch_size: int | None = None,
    ) -> None:
        self._plan, self._stored, self._callback = plan, stored, callback
        self._loop, self._writer, self._eta = loop, writer, EtaEstimator()
        self._state = state = SchedulerState(plan, stored, checkpoints)
        get_population = lru_cache(maxsize=4)(Model.create_population)
        cache = PredictionCache(plan, writer.store.directory, get_population)
        self._analyses = AnalysisDispatcher(
            loop, state, writer.store, cache.predictions, analyse, callback.on_cell_analysed
        )
        self._predictions = PredictionDispatcher(loop, cache, self._analyses.on_prediction_saved)
        self._batches = BatchDispatcher(
            loop,
            state,
            writer,
            get_population,
            plan.leading_metrics,
            batch_size,
            self._on_batch_stored,
        )

    def run(self) -> SchedulerResult[AnalysisT]:
        """Run until every requested cell is analysed. Finished batches are stored on any exit."""
        state, next_report_time = self._state, 0.0
        with closing(self._writer):
            try:
                self._analyses.submit_if_ready(state.comparisons)
                while len(self._analyses.analyses) < len(state.comparisons):
                    if time.monotonic() >= next_report_time:
                        next_report_time = self._report_progress()
                    self._predictions.submit_predictions()
                    self._analyses.submit_analyses()
                    self._batches.submit_batches()
                    self._loop.run_next_callback(timeout=PROGRESS_INTERVAL_SECONDS)
            finally:
                self._loop.flush_callbacks()
            self._report_progress()
        counts = {cell_id: progress.target_count for cell_id, progress in state.cells.items()}
        return SchedulerResult(
            counts,
            self._analyses.predictions,
            self._analyses.analyses,
            frozenset(cell_id for cell_id in counts if state.cells[cell_id].is_aborted),
            self._writer.written_count,
            sum(
                count - self._stored[cell_id].count_missing(count)
                for cell_id, count in counts.items()
            ),
        )

    def list_provisional_requests(self) -> list[AnalysisRequest]:
        """Return a request for the replicates so far of each unfinished cell. It is thread-safe."""
        return self._analyses.list_provisional_requests()

    def _report_progress(self) -> float:
        """Report progress and demand, and return the monotonic time of the next report."""
        start_time = time.monotonic()
        completed_count, total_count, work_seconds = self._state.recount_work()
        seconds_left = self._eta.estimate_seconds(work_seconds, self._loop.slot_count, start_time)
        self._callback.on_progress(completed_count, total_count, seconds_left)
        # Counting is slow in a large grid, so it is limited to 5% of the loop's time.
        interval = max(PROGRESS_INTERVAL_SECONDS, 20 * (time.monotonic() - start_time))
        self._loop.set_demand(work_seconds + self._predictions.unsubmitted_seconds)
        return start_time + interval

    def _on_batch_stored(self, members: list[CellProgress], result: BatchResult) -> None:
        replicate_count = max(len(cell_result.indices) for cell_result in result.cells)
        self._eta.record_work(result.replicate_seconds * replicate_count)
        for member in members:
            metric = self._plan.leading_metrics.get(member.cell.id)
            if metric and (means := member.compute_running_mean(metric)):
                count = member.target_count - member.completed.count_missing(member.target_count)
                self._callback.on_batch_stored(member.cell.id, count, means)
            self._analyses.submit_if_ready(member.comparisons)
