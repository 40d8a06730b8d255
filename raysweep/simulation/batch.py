"""Computes a batch of replicates: draws each sample once, then fits and measures every cell."""

import time
from collections.abc import Sequence

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.fit import Draw
from raysweep.metrics.fit_stack import DrawStack, FitStack
from raysweep.model.population import Population, Sample
from raysweep.model.streams import RandomStreams
from raysweep.replicates import FAILED, NOT_CONVERGED, OK, SKETCHED_REPLICATE_COUNT, Replicates
from raysweep.simulation.activity import clear_activity, record_activity
from raysweep.simulation.cell import Cell
from raysweep.simulation.controls import compute_control_variates, needs_spectrum
from raysweep.simulation.interrupts import propagate_interrupts
from raysweep.solvers.problem import Problem

MAX_INITIAL_FAILURES = 8
"""A cell is aborted if this many replicates, starting at index 0, all fail."""
BATCH_TIMEOUT_SECONDS = 12.0
"""After this many seconds, a batch returns the replicates that it has completed."""
MAX_STACK_SIZE = 128
MAX_STACK_ENTRIES = 2**17
"""The size of the samples and paths that are computed together. They fit in the L2 cache."""
MAX_STACK_SECONDS = 0.1
"""Limits a stack of slow draws, since the timeout is checked only between stacks."""


def simulate_batch(
    population: Population, cells: Sequence[Cell], indices: range
) -> tuple[list[Replicates], float]:
    """Compute the replicates `indices` of `cells`, which share the model of `population`.

    A cell ends early after `MAX_INITIAL_FAILURES` consecutive failures at the start of the batch,
    and the batch after `BATCH_TIMEOUT_SECONDS`. The scheduler then reschedules the remainder.

    Returns:
        The replicates of each cell, and the median seconds of one replicate for all cells.
    """
    deadline = time.perf_counter() + BATCH_TIMEOUT_SECONDS
    accumulators = [_CellAccumulator(cell, indices) for cell in cells]
    seconds: list[float] = []
    start, max_size = 0, _get_max_stack_size(population, cells)
    with propagate_interrupts() as raise_pending_interrupt:
        while start < len(indices):
            active = [accumulator for accumulator in accumulators if not accumulator.is_aborted]
            if not active or (seconds and time.perf_counter() > deadline):
                break
            stack = indices[start : start + _choose_stack_size(start, seconds, max_size)]
            start_time = time.perf_counter()
            try:
                _run_replicates(population, active, stack)
            finally:
                clear_activity()
            raise_pending_interrupt()
            seconds += [(time.perf_counter() - start_time) / len(stack)] * len(stack)
            start += len(stack)
    # The median excludes the time to load or compile the kernels.
    return list(map(_CellAccumulator.build_replicates, accumulators)), float(np.median(seconds))


def _get_max_stack_size(population: Population, cells: Sequence[Cell]) -> int:
    """Return how many replicates one call may compute. That never changes their values.

    It is 1 unless Python's overhead would dominate, so that a stall is traced to its replicate.
    """
    is_quick = all(cell.estimator.is_least_squares and not cell.optional_metrics for cell in cells)
    if not is_quick or population.caches_last_replicate:
        return 1
    model, lam_count = cells[0].model, max(len(cell.lam) for cell in cells)
    entry_count = (model.row_count + lam_count * model.outputs) * model.p
    return min(max(MAX_STACK_ENTRIES // entry_count, 1), MAX_STACK_SIZE)


def _choose_stack_size(start: int, seconds: Sequence[float], max_size: int) -> int:
    """Return the size of the stack at the row `start`, given the times per replicate so far."""
    if not seconds:
        return 1
    if start < MAX_INITIAL_FAILURES:  # A cell may be aborted at exactly that row.
        max_size = min(max_size, MAX_INITIAL_FAILURES - start)
    return max(min(max_size, int(MAX_STACK_SECONDS / seconds[-1])), 1)


def _run_replicates(
    population: Population, accumulators: Sequence["_CellAccumulator"], indices: range
) -> None:
    samples, first_cell = dict[int, Sample](), accumulators[0].cell
    for index in indices:
        record_activity(first_cell.id, index, "the draw")
        try:
            samples[index] = population.draw_sample(index)
        except (Exception, SystemExit) as error:
            for accumulator in accumulators:
                accumulator.add_failure(index, error)
    stacks: dict[bool, DrawStack] = {}
    for accumulator in accumulators if samples else ():
        if (spectral := accumulator.needs_spectrum) not in stacks:
            draws = [
                Draw(accumulator.cell.model, population, index, s, Problem(s.X, s.y, s.n, spectral))
                for index, s in samples.items()
            ]
            stacks[spectral] = DrawStack(draws)
        accumulator.add_draws(stacks[spectral])


class _CellAccumulator:
    """Collects the replicates of one cell during a batch."""

    def __init__(self, cell: Cell, indices: range) -> None:
        self.cell, self.indices, self.count = cell, indices, 0
        self.needs_spectrum = cell.use_controls and needs_spectrum(cell.estimator)
        self.descending_lam = cell.lam[::-1].copy()
        shape = len(indices), len(cell.lam)
        self.status = np.full(shape, FAILED, dtype=np.int8)
        self.values = np.full((len(cell.metric_names), *shape), np.nan)
        self.must_be_finite = np.array([not m.undefined_cause for m in cell.metric_definitions])
        self.controls = np.empty((*shape, 0))
        self.control_names: tuple[str, ...] = ()
        self.causes: dict[int, str] = {}
        self.coordinates: dict[int, Array] = {}

    @property
    def is_aborted(self) -> bool:
        return self.count == len(self.causes) == MAX_INITIAL_FAILURES

    def add_draws(self, draws: DrawStack) -> None:
        """Fit and measure `draws`. After an error, each is tried alone."""
        try:
            return self._add_fits(draws)
        except (Exception, SystemExit) as error:
            if len(draws.members) == 1:
                return self.add_failure(draws.first.replicate, error)
        for draw in draws.members:
            self.add_draws(DrawStack([draw]))
        return None

    def _add_fits(self, draws: DrawStack) -> None:
        cell, indices = self.cell, [draw.replicate for draw in draws.members]
        record_activity(cell.id, indices[0], "the fit")
        streams = (RandomStreams(cell.model.seed, index) for index in indices)
        paths = cell.estimator.fit_stack(draws.problems, self.descending_lam, streams)
        coef, intercept, status = (np.array(array[:, ::-1], order="C") for array in paths)
        has_fit = status == OK
        if not (is_ok := has_fit.all()):
            coef[~has_fit] = intercept[~has_fit] = 0
        fits = FitStack(draws, cell.estimator, cell.lam, coef, intercept, has_fit)
        values, rows = self._compute_metrics(fits), [*map(self.indices.index, indices)]
        if cell.use_controls:
            names, control_values = compute_control_variates(fits)
            if names != self.control_names:
                self.control_names = names
                self.controls = np.full((*self.status.shape, len(names)), np.nan)
            self.controls[rows] = control_values
        for position, index in enumerate(indices):
            if index < SKETCHED_REPLICATE_COUNT:
                fit = fits.members[position]
                sketches = [m.compute_sketch(fit) for m in cell.metric_definitions if m.sketch_name]
                sketches.insert(0, fit.sketch_coordinates())
                self.coordinates[index] = np.hstack(sketches, dtype=np.float32)
        if not is_ok:
            values[:, ~has_fit] = np.nan
            for position in np.flatnonzero((status == NOT_CONVERGED).any(axis=1)).tolist():
                self.causes[indices[position]] = cell.estimator.non_convergence_message
        self.status[rows], self.values[:, rows] = status, values
        self.count += len(rows)

    def _compute_metrics(self, fits: FitStack) -> Array:
        cell = self.cell
        values = np.empty((len(cell.metric_names), *fits.is_ok.shape))
        for index, metric in enumerate(cell.metric_definitions):
            if metric in cell.optional_metrics:
                record_activity(cell.id, fits.draws.first.replicate, f"the metric {metric.name}")
            values[index] = metric.compute_stack(fits)
        if (is_invalid := ~np.isfinite(values) & self.must_be_finite[:, None, None]).any():
            metric_index, row, lam_index = np.argwhere(is_invalid)[0]
            name, value = cell.metric_names[metric_index], values[metric_index, row, lam_index]
            position = f"{cell.estimator.path_name or 'lam'} = {cell.lam[lam_index]:.3g}"
            raise FloatingPointError(f"{name} is {value} at {position}")
        return values

    def add_failure(self, index: int, error: BaseException) -> None:
        cause = f"{type(error).__name__}: {error}"[:500]
        self.causes[index] = cause.encode(errors="replace").decode()
        self.count += 1

    def build_replicates(self) -> Replicates:
        count = self.count
        return Replicates(
            np.array(self.indices[:count]),
            self.status[:count],
            dict(zip(self.cell.metric_names, self.values[:, :count], strict=True)),
            self.controls[:count],
            self.control_names,
            dict(sorted(self.causes.items())),
            self.coordinates,
        )
