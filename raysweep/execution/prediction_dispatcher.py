"""Computes the missing predictions: on the driver if they are quick, and otherwise as tasks."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

from raysweep.execution.event_loop import EventLoop
from raysweep.execution.executor import Task
from raysweep.execution.prediction_cache import PredictionCache
from raysweep.execution.stall_monitor import format_cell
from raysweep.execution.tasks import SMALL_TASK_BYTES, run_theory
from raysweep.simulation.cell import Cell
from raysweep.theory.prediction import NoTheory

MIN_REMOTE_THEORY_SECONDS = 3.0
"""Predictions run as tasks if their total estimated time exceeds this."""
MAX_ESTIMATED_SECONDS = 60.0
"""Estimating needs each cell's population, so the estimate stops above this total."""


class PredictionDispatcher:
    """Fills `cache`, and calls `on_saved` with the theory id of each new prediction."""

    def __init__(self, loop: EventLoop, cache: PredictionCache, on_saved: Callable[[str], None]):
        self._loop, self._cache, self._on_saved = loop, cache, on_saved
        self._unsubmitted_cells = deque(cache.missing_cells)
        seconds = cache.estimate_total_seconds(MAX_ESTIMATED_SECONDS)
        self._is_remote = seconds > MIN_REMOTE_THEORY_SECONDS
        self._mean_seconds = seconds / max(len(cache.missing_cells), 1)

    @property
    def unsubmitted_seconds(self) -> float:
        """The estimated time of the predictions that have not been started."""
        return self._mean_seconds * len(self._unsubmitted_cells)

    def submit_predictions(self) -> None:
        """Start the missing predictions, as far as the executor has capacity."""
        loop = self._loop
        while self._unsubmitted_cells and loop.has_capacity():
            cell = self._unsubmitted_cells.popleft()
            theory_input = self._cache.prepare_input(cell) if self._is_remote else None
            if is_task := isinstance(theory_input, tuple):
                executor, description = loop.get_executor(), f"the theory of {format_cell(cell)}"
                shared_input = executor.put_input(theory_input)
                task = Task(run_theory, shared_input, (), SMALL_TASK_BYTES, description)
                future = executor.submit(task)
                loop.in_flight_count += 1
            else:
                future = loop.run_on_driver(self._compute_prediction, cell)
            loop.call_when_done(future, self._save_prediction, cell, is_task)

    def _compute_prediction(self, cell: Cell) -> object:
        theory_input = self._cache.prepare_input(cell)
        return theory_input if isinstance(theory_input, NoTheory) else run_theory(theory_input)

    def _save_prediction(self, cell: Cell, is_task: bool, future: Future) -> None:
        self._loop.in_flight_count -= int(is_task)
        self._cache.save_result(cell, future)
        self._on_saved(cell.theory_id)
