"""Runs one study: computes its replicates, builds its tables, saves them and reports them."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial

from raysweep.analysis.tables import Tables
from raysweep.config.spec import StudySpec
from raysweep.execution.event_loop import EventLoop
from raysweep.execution.memory import check_memory
from raysweep.execution.prediction_cache import PredictionCache
from raysweep.execution.resources import is_local_run, open_executor
from raysweep.execution.scheduler import ProgressCallback, Scheduler, SchedulerResult
from raysweep.execution.stall_monitor import monitor_stalls
from raysweep.execution.threads import limit_blas_threads
from raysweep.execution.writer import BatchWriter
from raysweep.model.model import Model
from raysweep.report import files, terminal
from raysweep.report.progress import format_duration
from raysweep.simulation.activity import list_local_activities
from raysweep.simulation.cell import Cell
from raysweep.simulation.interrupts import propagate_interrupts
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.ranges import RangeSet
from raysweep.store.replicate_store import ReplicateStore
from raysweep.store.studies import StudyDirectory
from raysweep.study.callbacks import StudyCallbacks
from raysweep.study.cell_analysis import CellAnalysis, analyse_checkpoint, list_plan_checkpoints
from raysweep.study.cells import build_parameter_table
from raysweep.study.dry_run import report_dry_run
from raysweep.study.figure_tasks import start_figures
from raysweep.study.persistence import load_saved_tables, save_study
from raysweep.study.staleness import has_user_code
from raysweep.study.study import Study
from raysweep.study.supplements import add_supplements
from raysweep.study.tabulate import build_tables


def execute_study(spec: StudySpec, command: str, callbacks: StudyCallbacks) -> Study:
    """Run the study `spec`, reusing stored results. `command` is the text that reproduces it."""
    plan, log = spec.plan, callbacks.display.log
    for note in dict.fromkeys(
        n for cell in plan.requested_cells for n in cell.model.design.get_notes()
    ):
        log(note)
    store = ReplicateStore(StorageDirectory(spec.output), log, repair=not spec.dry_run)
    directory, parameters = (
        StudyDirectory(store.directory, spec.directory_name),
        build_parameter_table(spec),
    )
    stored, writer = (
        store.scan_completed(list(plan.cells), plan.replicate_count),
        BatchWriter(store),
    )
    if is_local_run(spec.ray_address, spec.worker_count):
        check_memory(_list_incomplete_cells(spec, stored))
    with limit_blas_threads(), monitor_stalls(plan.cells.values(), list_local_activities, log):
        if spec.dry_run:
            cache = PredictionCache(
                plan, store.directory, lru_cache(maxsize=1)(Model.create_population)
            )
            report_dry_run(spec, stored, cache, log)
            counts = dict.fromkeys(plan.cells, list_plan_checkpoints(plan)[0])
            outcome = SchedulerResult[CellAnalysis](counts, cache.predictions)
            return Study(build_tables(spec, parameters, outcome, command), directory, plan.cells)
        store.write_format_marker()
        try:
            with propagate_interrupts():
                empty = SchedulerResult[CellAnalysis](dict.fromkeys(plan.cells, 0), {})
                callbacks.on_study_started(partial(build_tables, spec, parameters, empty, command))
                if (tables := _load_cached_tables(spec, stored, directory, log)) is None:
                    threading.Thread(target=files.preload_libraries, daemon=True).start()
                    with _create_event_loop(spec, stored, store, log) as loop:
                        monitor = callbacks.monitor_scheduler
                        outcome = run_scheduler(spec, stored, writer, callbacks, log, monitor, loop)
                        tables = build_tables(spec, parameters, outcome, command)
                        tables = add_supplements(spec, tables, store, log)
                        # The tracker logs the curves while the report is written.
                        callbacks.on_tables_built(tables)
                        renderer = partial(start_figures, loop, callbacks.core_count)
                        save_study(spec, tables, directory, renderer)
                else:
                    callbacks.on_tables_built(tables)
                callbacks.on_study_saved(directory)
                terminal.print_results(tables, callbacks.display.console)
                log(f"Report: {store.directory.format_path(directory.prefix)}/report.html")
        except (KeyboardInterrupt, SystemExit):
            log(
                f"Interrupted. The {writer.written_count:,} replicates that finished are stored. "
                f"To resume, run the same command again:\n  {command}"
            )
            raise
    return Study(tables, directory, plan.cells)


def run_scheduler(
    spec: StudySpec,
    stored: Mapping[str, RangeSet],
    writer: BatchWriter,
    callback: ProgressCallback,
    log: Callable[[str], None],
    monitor: Callable[[Callable], AbstractContextManager] = nullcontext,
    loop: EventLoop | None = None,
) -> SchedulerResult[CellAnalysis]:
    """Compute the replicates that `stored` lacks, and analyse every requested cell.

    `monitor` receives `Scheduler.list_provisional_requests`, and returns a context for the run.
    A given `loop` stays open; by default, the run has its own.
    """
    plan, start_time = spec.plan, time.monotonic()
    # A task receives the plan's settings, and only the cell that it analyses.
    analyse = partial(analyse_checkpoint, replace(plan, requested_cells=()))
    counts, size = list_plan_checkpoints(plan), spec.batch_size
    with nullcontext(loop) if loop else _create_event_loop(spec, stored, writer.store, log) as loop:
        scheduler = Scheduler(plan, stored, counts, analyse, loop, writer, callback, size)
        with monitor(scheduler.list_provisional_requests):
            outcome = scheduler.run()
    log(
        f"{spec.directory_name}: computed {outcome.computed_count:,} replicates and reused "
        f"{outcome.reused_count:,}, in {format_duration(time.monotonic() - start_time)}."
    )
    return outcome


def _create_event_loop(
    spec: StudySpec,
    stored: Mapping[str, RangeSet],
    store: ReplicateStore,
    log: Callable[[str], None],
) -> EventLoop:
    # User code may keep global state, or crash its process.
    is_thread_safe = not any(map(has_user_code, spec.plan.cells.values()))
    settings = spec.ray_address, spec.worker_count, log, is_thread_safe
    get_executor = partial(open_executor, _list_incomplete_cells(spec, stored), *settings)
    return EventLoop(get_executor, store.directory, is_inline=spec.worker_count == 0)


def _list_incomplete_cells(spec: StudySpec, stored: Mapping[str, RangeSet]) -> list[Cell]:
    plan = spec.plan
    return [
        cell for cell in plan.cells.values() if stored[cell.id].count_missing(plan.replicate_count)
    ]


def _load_cached_tables(
    spec: StudySpec,
    stored: Mapping[str, RangeSet],
    directory: StudyDirectory,
    log: Callable[[str], None],
) -> Tables | None:
    """Return an earlier run's tables, if it had no failure and all its replicates are stored."""
    tables = load_saved_tables(spec, directory)
    if tables is None or tables.cells["failed"].any():
        return None
    counts = dict(zip(tables.cells["cell"], tables.cells["replicates"], strict=True))
    if any(stored[cell_id].count_missing(count) for cell_id, count in counts.items()):
        return None
    log(f"{spec.directory_name}: computed 0 replicates and reused {sum(counts.values()):,}.")
    return tables
