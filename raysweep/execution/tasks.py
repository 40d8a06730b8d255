"""The task functions. Each takes the input that it shares with other tasks first."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Any

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import StoreError
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.population import Population
from raysweep.model.row_norms import RowNormModel
from raysweep.model.table_model import TableModel
from raysweep.replicates import OK, Replicates, concatenate_replicates
from raysweep.simulation.batch import BATCH_TIMEOUT_SECONDS, MAX_INITIAL_FAILURES, simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Penalized
from raysweep.solvers.gradient_descent import GradientDescent
from raysweep.store import parts
from raysweep.store.ranges import RangeSet
from raysweep.store.replicate_store import ReplicateStore, get_block_layout
from raysweep.store.shared_output import SharedOutput, open_shared_store
from raysweep.theory.prediction import NoTheory, Prediction

if TYPE_CHECKING:
    from raysweep.theory.row_norms import RowNormEffect

SMALL_TASK_BYTES = 2**28
"""The memory that is reserved for a task other than a batch."""

TheoryInput = tuple[AsymptoticModel | TableModel | RowNormModel, Penalized | GradientDescent, Array]


@dataclass(frozen=True)
class EncodedPart:
    """The replicates of `block` as Parquet. It `is_complete` if none is missing or failed.

    `content` is a byte array, because Ray passes an array to the driver without a copy.
    """

    block: range
    content: Array
    is_complete: bool


@dataclass(frozen=True)
class CellBatchResult:
    """The result of a batch for one cell.

    Attributes:
        indices: The computed replicates, which may be fewer than requested.
        parts: Those of them that the task did not store itself, encoded for the store.
        initial_failures: The indices below `MAX_INITIAL_FAILURES` that failed.
        metric_sum: The sum of the leading metric at the middle λ.
        metric_count: The number of replicates in that sum, which have a fit at that λ.
    """

    indices: RangeSet
    parts: list[EncodedPart]
    initial_failures: frozenset[int]
    metric_sum: float
    metric_count: int


@dataclass(frozen=True)
class BatchResult:
    """The results by cell, the median time of one replicate, and the CPU time of the batch."""

    cells: list[CellBatchResult]
    replicate_seconds: float
    cpu_seconds: float


def build_header(cell: Cell) -> parts.PartHeader:
    keys = {"cell": cell.id, **cell.option_names, "n": cell.model.n, "p": cell.model.p}
    return parts.PartHeader(keys, cell.lam, cell.test_error_offset)


def run_batch(
    shared_input: tuple[Population, Sequence[Cell]],
    leading_metrics: dict[int, str | None],
    bounds: Sequence[tuple[int, int]],
    expected_seconds: float,
    output: SharedOutput | None,
) -> BatchResult:
    """Compute a batch of replicates, and store it or encode it for the driver.

    Args:
        shared_input: A population and all of its cells.
        leading_metrics: The leading metric of each cell to compute, by its index in those cells.
        bounds: The start and stop of each range of replicate indices.
        expected_seconds: The estimated time of the batch, which extends its timeout if it is long.
        output: Where to store the parts if it is reachable. None returns them all to the driver.
    """
    population, cells = shared_input[0], [shared_input[1][index] for index in leading_metrics]
    # `simulate_batch` has a fixed timeout, so a long batch is computed in several calls.
    call_count = max(1, math.ceil(2 * expected_seconds / BATCH_TIMEOUT_SECONDS))
    step = math.ceil(sum(stop - start for start, stop in bounds) / call_count)
    ranges = [
        range(*pair)[i : i + step] for pair in bounds for i in range(0, pair[1] - pair[0], step)
    ]
    deadline = time.monotonic() + max(BATCH_TIMEOUT_SECONDS, 2 * expected_seconds)
    start_time, outputs = time.thread_time(), []
    for indices in ranges:
        outputs.append(simulate_batch(population, cells, indices))
        if time.monotonic() > deadline:
            break
    cpu_seconds = time.thread_time() - start_time
    replicates_by_range, seconds = zip(*outputs, strict=True)
    replicates_by_cell = map(concatenate_replicates, zip(*replicates_by_range, strict=True))
    encode_result = partial(_encode_result, output and open_shared_store(output))
    results = map(encode_result, cells, replicates_by_cell, leading_metrics.values())
    return BatchResult(list(results), median(seconds), cpu_seconds)


def _encode_result(
    store: ReplicateStore | None, cell: Cell, replicates: Replicates, metric: str | None
) -> CellBatchResult:
    header, indices = build_header(cell), RangeSet.from_numbers(replicates.indices)
    layout, encoded_parts = get_block_layout(header), []
    for block in dict.fromkeys(
        b for run in indices.intervals for b in layout.list_blocks(range(*run))
    ):
        subset = parts.round_controls(replicates.select_range(block))
        is_complete = len(subset.indices) == len(block) and not subset.causes
        content = parts.encode_part(header, subset)
        with suppress(StoreError):  # The driver tries again, and reports an error of its own.
            if store and store.try_write_part(header, block, content, is_complete):
                continue
        encoded_parts.append(EncodedPart(block, np.frombuffer(content, np.uint8), is_complete))
    lam_index = len(cell.lam) // 2
    has_fit = replicates.status[:, lam_index] == OK
    values = replicates.values[metric or cell.metric_names[0]][has_fit, lam_index]
    failures = frozenset(index for index in replicates.causes if index < MAX_INITIAL_FAILURES)
    return CellBatchResult(indices, encoded_parts, failures, float(values.sum()), len(values))


def run_analysis(
    shared_input: tuple[Callable[[ReplicateStore, Any], Any], Any], output: SharedOutput
) -> list[Any]:
    """Return `[analyse(store, request)]`, or an empty list if the parts cannot be read from here.

    Args:
        shared_input: The function `analyse` and the `request`.
        output: The location of the store.
    """
    analyse, request = shared_input
    with suppress(StoreError):
        if store := open_shared_store(output):
            return [analyse(store, request)]
    return []


def run_theory(shared_input: TheoryInput) -> "Prediction | NoTheory | RowNormEffect":
    from raysweep.theory import descent, dispatch, row_norms

    model, estimator, lam = shared_input
    if isinstance(estimator, GradientDescent):
        return descent.compute_prediction(model, estimator, lam)
    arguments = estimator.loss, estimator.penalty, lam
    if isinstance(model, RowNormModel):
        return row_norms.compute_effect(model, *arguments, intercept=estimator.intercept)
    return dispatch.compute_prediction(model, *arguments, intercept=estimator.intercept)
