"""Recomputation of stored replicates, to select the generation of cells that have user code."""

from __future__ import annotations

import itertools
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from raysweep.execution.executor import Executor, InlineExecutor, Task
from raysweep.execution.memory import check_memory
from raysweep.execution.resources import is_local_run, open_executor
from raysweep.execution.stall_monitor import monitor_stalls
from raysweep.execution.threads import limit_blas_threads
from raysweep.model.population import Population
from raysweep.replicates import Replicates
from raysweep.simulation.activity import list_local_activities
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore

if TYPE_CHECKING:  # Workers import this module, and need not have Hydra.
    from raysweep.config.spec import StudySpec

MAX_VERIFIED_REPLICATES = 32
"""Per cell. A metric with few distinct values can survive a change in most replicates."""
MIN_VERIFIED_REPLICATES = 2
"""The first and the last, which disagree if an input changed during a run."""
CPU_BUDGET_SECONDS = 5.0
"""Per study, for the replicates beyond the minimum."""
RELATIVE_TOLERANCE = 1e-6
"""Allows for another machine's BLAS, and is far below any Monte Carlo error."""
ROUNDING_TOLERANCE = 1e-12
"""Relative to a metric's largest value over λ, for values that are 0 up to rounding."""


def select_generations(cells: Sequence[Cell], spec: StudySpec) -> dict[str, int]:
    """Return the generation of each cell, by `base_id`.

    It is the newest one whose stored replicates are reproduced, or else the first one without any.
    """
    store = ReplicateStore(StorageDirectory(spec.output))
    stored_ids = store.list_cell_ids()
    generations: dict[str, int] = {}
    stale_count = 0
    with ExitStack() as stack:
        stack.enter_context(limit_blas_threads())
        get_executor = cache(lambda: _open_executor(cells, spec, stack))
        pending: list[tuple[Cell, Collection[int], Future[int | None]]] = []
        for cell in cells:
            if stored := dict(_read_generations(cell, store, stored_ids)):
                executor = get_executor()
                inputs = (
                    cell.model.create_population(),
                    cell,
                    stored,
                    CPU_BUDGET_SECONDS / len(cells),
                )
                description = f"stored replicates of the cell {cell.id} for verification"
                handle = executor.put_input(inputs)
                task = Task(find_matching_generation, handle, (), cell.estimated_bytes, description)
                pending.append((cell, set(stored), executor.submit(task)))
                if len(pending) >= (capacity := executor.capacity):
                    pending[-capacity][2].result()  # Bounds the inputs that are held in memory.
        for cell, occupied, future in pending:
            if (generation := future.result()) is None:
                generation = next(index for index in itertools.count() if index not in occupied)
                stale_count += 1
            generations[cell.base_id] = generation
    if stale_count:
        print(
            f"Your code no longer reproduces the stored replicates of {stale_count} cell(s): a "
            "file, an environment variable or a library that it reads has changed, or it uses an "
            "unseeded random generator. These cells get new ids; earlier studies are unaffected."
        )
    return generations


def _open_executor(cells: Sequence[Cell], spec: StudySpec, stack: ExitStack) -> Executor:
    """Open an executor that sees the same files and environment as the study's workers."""
    if not is_local_run(spec.ray_address, spec.worker_count) and not spec.dry_run:
        executor = open_executor(list(cells), spec.ray_address, spec.worker_count, print)
        return stack.enter_context(closing(executor))
    check_memory(cells)
    stack.enter_context(monitor_stalls(cells, list_local_activities, print))
    return InlineExecutor()


def _read_generations(
    cell: Cell, store: ReplicateStore, stored_ids: Collection[str]
) -> Iterator[tuple[int, Replicates]]:
    """Yield each generation of `cell` that has successful replicates, with some of those."""
    for generation in itertools.count():
        cell_id = replace(cell, generations={cell.base_id: generation}).id
        if cell_id not in stored_ids:
            return
        if replicates := store.read_first_and_last(cell_id, MAX_VERIFIED_REPLICATES // 2):
            yield generation, replicates


def find_matching_generation(
    inputs: tuple[Population, Cell, dict[int, Replicates], float],
) -> int | None:
    """Return the newest generation whose stored replicates the cell reproduces, or None."""
    population, cell, stored, budget_seconds = inputs
    floors = {metric.name: metric.get_floor(cell) for metric in cell.metric_definitions}

    @cache
    def recompute_replicate(number: int) -> Replicates:
        return simulate_batch(population, [cell], range(number, number + 1))[0][0]

    def is_reproduced(replicates: Replicates) -> bool:
        numbers, deadline = replicates.indices.tolist(), np.inf
        # Alternate between both ends: first, last, second, and so on.
        order = dict.fromkeys(itertools.chain(*zip(numbers, reversed(numbers), strict=True)))
        for count, number in enumerate(order, 1):
            expected = replicates.select_range(range(number, number + 1))
            if not _is_close(recompute_replicate(number), expected, floors):
                return False
            if count == MIN_VERIFIED_REPLICATES:  # By now the kernels are loaded.
                deadline = time.thread_time() + budget_seconds
            if time.thread_time() >= deadline:
                break
        return True

    return next((index for index in reversed(stored) if is_reproduced(stored[index])), None)


def _is_close(actual: Replicates, expected: Replicates, floors: Mapping[str, float]) -> bool:
    """Compare two results for one replicate. Below its floor, a metric is numerically 0."""
    if not np.array_equal(actual.status, expected.status):
        return False
    for name, values in expected.values.items():
        rounding_error = ROUNDING_TOLERANCE * np.nanmax(np.abs(values), initial=0)
        tolerances = RELATIVE_TOLERANCE, RELATIVE_TOLERANCE * floors[name] + rounding_error
        if not np.allclose(actual.values[name], values, *tolerances, equal_nan=True):
            return False
    return True
