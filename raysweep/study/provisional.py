"""Analyse unfinished cells for display while a study runs.

The analysis only reads the store, on a thread of its own, and the scheduler never sees a result.
It therefore cannot change what is stored or when a cell stops.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import CellResult, ReplicateSource
from raysweep.execution.analysis_dispatcher import AnalysisRequest
from raysweep.replicates import Replicates
from raysweep.simulation.plan import Plan
from raysweep.store.replicate_store import ReplicateStore
from raysweep.study.cell_analysis import build_analysis_input
from raysweep.tracking.budget import MIN_INTERVAL_SECONDS, CpuBudget

MAX_CELLS_PER_UPDATE = 4


@dataclass
class ProvisionalAnalyser:
    """Analyses the leading metric of the cells in progress.

    Attributes:
        plan: The study's plan.
        store: A store that does not repair, so that reading it changes nothing.
        list_requests: Returns a request for each cell in progress.
        on_result: Receives a cell's id and its provisional result.
    """

    plan: Plan
    store: ReplicateStore
    list_requests: Callable[[], list[AnalysisRequest]]
    on_result: Callable[[str, CellResult], None]
    # The replicate count of each cell's last analysis, from the least to the most recent.
    _analysed_counts: dict[str, int] = field(default_factory=dict)
    _stop_event: threading.Event = field(default_factory=threading.Event)

    @contextmanager
    def run_in_background(self, budget: CpuBudget) -> Iterator[None]:
        """Call `analyse_cells` as often as `budget` allows, until the context exits."""

        def run_loop() -> None:
            delay_seconds = MIN_INTERVAL_SECONDS
            while not self._stop_event.wait(delay_seconds):
                # The first analysis loads libraries, which the final one would otherwise load.
                with budget.charge_cpu_time() if self._analysed_counts else nullcontext():
                    self.analyse_cells()
                delay_seconds = budget.delay_seconds or MIN_INTERVAL_SECONDS

        thread = threading.Thread(target=run_loop, name="raysweep-provisional", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop_event.set()
            thread.join()

    def analyse_cells(self) -> None:
        """Analyse the cells that have new replicates, the least recently analysed first."""
        counts = self._analysed_counts
        ranks = {cell_id: rank for rank, cell_id in enumerate(counts)}
        requests = [r for r in self.list_requests() if r.design_count != counts.get(r.cell.id)]
        requests.sort(key=lambda request: ranks.get(request.cell.id, -1))
        for request in requests[:MAX_CELLS_PER_UPDATE]:
            counts.pop(request.cell.id, None)
            counts[request.cell.id] = request.design_count
            # The final analysis reads the same parts, and it repairs or reports any error.
            with suppress(Exception):
                self.on_result(request.cell.id, self._analyse_cell(request))

    def _analyse_cell(self, request: AnalysisRequest) -> CellResult:
        metric = self.plan.leading_metrics[request.cell.id]
        inputs = build_analysis_input(request, metric, self.store)
        inputs = replace(
            inputs,
            metrics=[inputs.metrics[inputs.leading_index]],
            design=partial(self._iter_until_stopped, inputs.design),
            twin=inputs.twin and partial(self._iter_until_stopped, inputs.twin),
        )
        return compute_cell_result(inputs, self.plan.margin, self.plan.precision)

    def _iter_until_stopped(self, source: ReplicateSource) -> Iterator[Replicates]:
        """Yield the chunks of `source`. A large cell must not delay the end of the run."""
        for chunk in source():
            if self._stop_event.is_set():
                raise CancelledError
            yield chunk
