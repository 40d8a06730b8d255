"""Forwards a run's events to the terminal and to MLflow. It imports no heavy library."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from raysweep.config.spec import StudySpec
from raysweep.execution.executor import count_local_workers
from raysweep.redact import redact_config
from raysweep.report.progress import TerminalDisplay
from raysweep.tracking.budget import CpuBudget
from raysweep.tracking.client import Tracker

if TYPE_CHECKING:
    from raysweep.analysis.tables import Tables
    from raysweep.execution.analysis_dispatcher import AnalysisRequest
    from raysweep.store.studies import StudyDirectory
    from raysweep.study.cell_analysis import CellAnalysis


class StudyCallbacks:
    """A context manager. The way it exits determines the status of the study's MLflow runs."""

    def __init__(self, spec: StudySpec) -> None:
        self.display, self._exit_stack = TerminalDisplay(), ExitStack()
        self._spec, self._tracker = spec, None
        if spec.is_tracked and not spec.dry_run:
            self._tracker = _create_tracker(spec, self.display.log)

    @cached_property
    def core_count(self) -> int:
        """The number of this machine's cores that the run may use."""
        return count_local_workers(self._spec.worker_count)

    def on_study_started(self, build_initial_tables: Callable[[], "Tables"]) -> None:
        if self._tracker:
            self._tracker.start_study(build_initial_tables(), self.core_count)

    def monitor_scheduler(
        self, list_requests: Callable[[], list["AnalysisRequest"]]
    ) -> AbstractContextManager[None]:
        """Return a context in which the cells of `list_requests` are analysed provisionally."""
        from raysweep.store.filesystem import StorageDirectory
        from raysweep.store.replicate_store import ReplicateStore
        from raysweep.study.provisional import ProvisionalAnalyser

        if not self._tracker:
            return nullcontext()
        store = ReplicateStore(StorageDirectory(self._spec.output))
        on_result = partial(self._tracker.log_cell, is_final=False)
        analyser = ProvisionalAnalyser(self._spec.plan, store, list_requests, on_result)
        return analyser.run_in_background(CpuBudget(self.core_count))

    def on_progress(self, completed: int, total: int, seconds_left: float | None) -> None:
        self.display.update_progress(completed, total, seconds_left)
        if self._tracker:
            self._tracker.log_progress(completed, total, seconds_left)

    def on_batch_stored(self, cell_id: str, count: int, means: dict[str, float]) -> None:
        if self._tracker:
            self._tracker.log_means(cell_id, count, means)

    def on_cell_analysed(self, cell_id: str, analysis: "CellAnalysis") -> None:
        if self._tracker:
            self._tracker.log_cell(cell_id, analysis.result)

    def on_tables_built(self, tables: "Tables") -> None:
        if self._tracker:
            self._tracker.log_results(tables)

    def on_study_saved(self, study: "StudyDirectory") -> None:
        from raysweep.store.filesystem import StorageDirectory
        from raysweep.store.studies import StudyDirectory

        if not self._tracker:
            return
        if not study.root.is_local:
            directory = self._exit_stack.enter_context(
                tempfile.TemporaryDirectory(prefix="raysweep-")
            )
            study.copy_to(study := StudyDirectory(StorageDirectory(directory), study.name))
        self._tracker.log_files(Path(study.root.get_path(study.prefix)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: Any, error: BaseException | None, _: Any) -> None:
        status = "interrupted" if isinstance(error, KeyboardInterrupt | SystemExit) else "failed"
        with self._exit_stack:
            self.display.close()
            if self._tracker:
                message = self._tracker.close(status if error else "finished")
                if message and not error:
                    self.display.log(message)


def _create_tracker(spec: StudySpec, log: Callable[[str], None]) -> Tracker:
    keys = "replicates", "margin", "seed"
    settings = {k: v for k, v in spec.config.items() if k.partition(".")[0] in keys}
    settings |= {"precision": spec.plan.precision, "output": spec.output}
    # Artifacts are stored next to the results, unless `output` is a remote URI.
    artifacts = None if "://" in spec.output else Path(spec.output).expanduser() / "mlflow"
    experiment = str(spec.config["mlflow.experiment"])
    return Tracker(
        spec.tracking_uri, experiment, spec.directory_name, redact_config(settings), artifacts, log
    )
