"""A dry run: reports the cells, their stored replicates, and the expected time and memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from raysweep.config.spec import StudySpec
from raysweep.execution.eta import CostModel
from raysweep.execution.executor import count_local_workers
from raysweep.execution.memory import WORKER_BYTES
from raysweep.execution.prediction_cache import PredictionCache
from raysweep.execution.resources import is_local_run
from raysweep.report.progress import format_duration
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.store.ranges import RangeSet
from raysweep.study.cells import format_cell_label

MAX_TRIAL_SECONDS = 3.0
STARTUP_SECONDS = 4.0


def report_dry_run(
    spec: StudySpec,
    stored: Mapping[str, RangeSet],
    cache: PredictionCache,
    log: Callable[[str], None],
) -> None:
    """Log one line for each cell, and one with the total. `stored` is indexed by cell id."""
    plan = spec.plan
    missing_counts = {
        cell_id: stored[cell_id].count_missing(plan.replicate_count) for cell_id in plan.cells
    }
    cost_model = _calibrate_costs([cell for cell in plan.cells.values() if missing_counts[cell.id]])
    total_seconds = cache.estimate_total_seconds()
    for cell in plan.cells.values():
        missing_count, is_timed = missing_counts[cell.id], cell.model.id in cost_model.scale_factors
        seconds = missing_count * cost_model.estimate_seconds([cell])
        total_seconds += seconds
        log(
            f"{cell.id}  {format_cell_label(spec, cell.id)}"
            f"{'' if cell.id in plan.leading_metrics else ' (twin)'}: "
            f"{cell.model.row_count} × {cell.model.p}, {len(cell.lam)} "
            f"{cell.estimator.path_name or 'lam'}, "
            f"{plan.replicate_count - missing_count:,} of {plan.replicate_count:,} "
            "replicates cached"
            + (f", about {format_duration(seconds)} of CPU time remaining" if missing_count else "")
            + (" (estimated, not timed)" if missing_count and not is_timed else "")
        )
    worker_count = spec.worker_count
    if not worker_count or is_local_run(spec.ray_address, worker_count):
        worker_count = count_local_workers(worker_count)
    worker_bytes = max(cell.estimated_bytes for cell in plan.cells.values()) + WORKER_BYTES
    log(
        f"Expected time: {'at most ' * bool(plan.precision)}about "
        f"{format_duration(STARTUP_SECONDS + total_seconds / worker_count)} with {worker_count} "
        f"worker(s). Expected memory: about {worker_bytes / 1e9:.1f} GB per worker. "
        "Nothing was computed or written."
    )


def _calibrate_costs(cells: list[Cell]) -> CostModel:
    """Time three replicates of each model that fits into `MAX_TRIAL_SECONDS`."""
    cost_model, trial_seconds, groups = CostModel(), 0.0, defaultdict(list)
    for cell in cells:
        groups[cell.model.id].append(cell)
    for group in groups.values():
        if trial_seconds + 4 * cost_model.estimate_seconds(group) < MAX_TRIAL_SECONDS:
            population = group[0].model.create_population()
            simulate_batch(population, group, range(1))  # The first call may compile the kernels.
            _, seconds = simulate_batch(population, group, range(1, 4))
            cost_model.record_seconds(group, seconds)
            trial_seconds += 4 * seconds
    return cost_model
