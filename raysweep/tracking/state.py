"""What the worker process has received from the driver, and the order in which it is written."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysweep.analysis.inputs import Columns
from raysweep.analysis.tables import Tables
from raysweep.report import formatting
from raysweep.tracking import overview, records, rendering
from raysweep.tracking.artifacts import add_artifacts, find_main_figure
from raysweep.tracking.budget import CpuBudget
from raysweep.tracking.overview import CellSnapshot, Overview
from raysweep.tracking.records import PARENT_KEY, RunRecord

if TYPE_CHECKING:
    from raysweep.tracking.runs import RunWriter

_INTERRUPT_TIMEOUT_SECONDS = 1.0  # For writing the cells that finished before an interrupt.


@dataclass
class TrackingState:
    """The results received from the driver, and which of them are not yet written."""

    uri: str | None
    experiment: str
    study_name: str
    parameters: dict[str, Any]
    artifact_directory: Path | None
    cells: dict[str, dict] = field(default_factory=dict)
    progress: tuple[int, int, float | None] = (0, 0, None)
    snapshots: dict[str, CellSnapshot] = field(default_factory=dict)
    final_overview: Overview | None = None
    final_records: dict[str, RunRecord] = field(default_factory=dict)
    final_digest: str | None = None
    replicate_counts: dict[str, int] = field(default_factory=dict)
    pending_means: dict[str, dict[str, float]] = field(default_factory=dict)
    pending_records: dict[str, RunRecord] = field(default_factory=dict)
    logged_cells: set[str] = field(default_factory=set)
    final_status: str | None = None
    deadline: float = math.inf

    @property
    def is_detailed(self) -> bool:
        return len(self.cells) <= formatting.MAX_DETAILED_CELLS

    def start_study(self, tables: Tables, core_count: int) -> None:
        self._initial_tables, self._header = tables, overview.build_header(tables)
        self._budget = CpuBudget(core_count)
        self.cells = {cell["cell"]: cell for cell in formatting.list_requested(tables)}

    def set_progress(self, completed: int, total: int, seconds_left: float | None) -> None:
        self.progress = completed, total, seconds_left

    def add_means(self, cell_id: str, replicate_count: int, means: dict[str, float]) -> None:
        self.replicate_counts[cell_id] = replicate_count
        if self.is_detailed and cell_id in self.cells:
            self.pending_means[cell_id] = means

    def add_cell(self, cell_id: str, tables: dict[str, Columns], is_final: bool) -> None:
        cell, previous = self.cells[cell_id], self.snapshots.get(cell_id)
        if previous and previous.is_final:
            return  # A provisional analysis can end after the final one.
        self.snapshots[cell_id] = CellSnapshot.from_tables(cell, tables, is_final)
        if is_final:
            rows = records.CellRows(**{name: records.list_rows(tables[name]) for name in tables})
            self.pending_records[cell_id] = records.build_cell_record(cell, rows, self.is_detailed)

    def add_results(self, tables: Tables) -> None:
        self._tables, self.final_overview = tables, overview.build_final_overview(tables)
        self.final_records = records.build_study_records(tables)
        self.pending_records = dict(self.final_records)

    def add_files(self, directory: Path) -> None:
        add_artifacts(self.final_records, self._tables, directory)
        self._figure_path = find_main_figure(self._tables, directory)
        content = repr((self.final_overview, self._figure_path))
        self.final_digest = records.compute_digest(content.encode())
        self.pending_records = dict(self.final_records)

    def close(self, status: str) -> None:
        self.final_status = status
        if status == "interrupted":
            self.deadline = time.monotonic() + _INTERRUPT_TIMEOUT_SECONDS

    def describe_run(self, key: str) -> tuple[str, str, dict[str, str]]:
        """Return the key, the name and the parameters of the run `key`."""
        name, parameters = self._header.title, self.parameters
        if key != PARENT_KEY:
            name, cell = self.cells[key].get("label", key), self.cells[key]
            parameters = {k: cell[k] for k in cell if k not in formatting.NON_PARAMETER_COLUMNS}
        return key, records.sanitize_value(name), records.flatten_parameters(parameters)

    def write_next(self, writer: "RunWriter") -> bool:
        """Write the final overview or one pending record. Return False if neither is left."""
        if time.monotonic() >= self.deadline:
            return False
        # The parent's record precedes its overview, because writing it may replace the run.
        is_overview_due = self.final_digest and PARENT_KEY not in self.pending_records
        if self.final_overview and is_overview_due and writer.overview_digest != self.final_digest:
            _write_overview(writer, self.final_overview, self._figure_path, self.final_digest)
            return True
        if not self.pending_records:
            return False
        key = next(iter(self.pending_records))
        writer.write_record(*self.describe_run(key), self.pending_records[key])
        del self.pending_records[key]
        self.pending_means.pop(key, None)
        self.logged_cells |= {key} - {PARENT_KEY}
        return True

    def write_live_update(self, writer: "RunWriter") -> None:
        """Write the progress and the provisional overview, if the CPU budget allows it."""
        if not (self._budget.delay_seconds or self.final_overview or self.final_status):
            with self._budget.charge_cpu_time():
                self.write_progress(writer)

    def write_progress(self, writer: "RunWriter") -> None:
        """Write the running means, and the provisional overview unless there is a final one."""
        if not writer.has_final_overview():
            inputs = self._header, self._initial_tables, self.cells, self.snapshots, self.progress
            # An open page stops polling at "finished", so only the final overview has that state.
            state = "running" if self.final_status in (None, "finished") else self.final_status
            content = overview.build_live_overview(*inputs, state)
            _write_overview(writer, content)
        while self.pending_means and self.final_status is None:
            key, means = self.pending_means.popitem()
            writer.start_run(*self.describe_run(key))
            writer.log_progress(key, self.replicate_counts[key], means)
        if self.final_status is None:
            count = sum(self.replicate_counts.values())
            writer.log_progress(PARENT_KEY, count, {"seconds_left": self.progress[2]})


def _write_overview(
    writer: "RunWriter",
    content: Overview,
    figure_path: str | None = None,
    digest: str | None = None,
) -> None:
    run_id = writer.parent_id
    artifacts = rendering.render_artifacts(content, writer.uri, run_id)
    description = rendering.render_description(content, figure_path, writer.experiment_id, run_id)
    writer.write_overview(artifacts, description, digest)
