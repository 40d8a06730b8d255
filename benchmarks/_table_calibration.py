"""Calibration on finite tables: Gaussian tables must not differ from their twins or the theory."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from raysweep import Table
from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.model.losses import resolve_loss
from raysweep.model.model import Model
from raysweep.model.penalties import resolve_penalty
from raysweep.model.signal import Signal
from raysweep.replicates import concatenate_replicates
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Penalized
from raysweep.theory import dispatch
from raysweep.theory.prediction import Prediction

MARGIN = 0.05
LAM = np.geomspace(0.01, 10, 6)


@dataclass(frozen=True)
class TableCase:
    """Random tables of `row_count` × `p`, of which each replicate draws `n` rows.

    `labels` is a link for simulated labels, or the target: `numeric` or `classes`. Rows are
    Gaussian, or Student's t if `df` is set, with `correlation` between any two columns.
    """

    row_count: int
    p: int
    n: int
    labels: str
    loss: str
    penalty: str
    replicate_count: int
    correlation: float = 0.0
    df: float | None = None

    def draw_table(self, rng):
        N, p = self.row_count, self.p
        X = np.sqrt(1 - self.correlation) * rng.standard_normal((N, p))
        X += np.sqrt(self.correlation) * rng.standard_normal((N, 1))
        if self.df:
            X /= np.sqrt(rng.chisquare(self.df, (N, 1)))
        direction = rng.standard_normal(p) / np.sqrt(p)
        if self.labels == "numeric":
            return Table(X, X @ direction + 0.7 * rng.standard_normal(N))
        if self.labels == "classes":
            target = np.where(rng.random(N) < 0.4, 1.0, -1.0)
            return Table(X + np.outer(target, direction), target)
        return Table(X)

    def create_cell(self, table, seed):
        """Return the cell with the defaults of a study on `table`."""
        labels = "linear" if table.has_target else self.labels
        signal = Signal(placement="random", normalizer="p")
        model = Model(table, self.n, self.p, signal=signal, labels=labels, seed=seed)
        estimator = Penalized(resolve_loss(self.loss), resolve_penalty(self.penalty))
        return Cell(model, estimator.with_intercept() if table.has_target else estimator, LAM, {})


GAUSSIAN_CASES = (
    TableCase(569, 30, 500, "sign", "logistic", "ridge", 200),
    TableCase(200, 20, 100, "linear", "squared", "lasso", 128, correlation=0.5),
    TableCase(80, 160, 40, "linear", "squared", "ridge", 128),
    TableCase(300, 40, 150, "numeric", "squared", "ridge", 400, correlation=0.5),
    TableCase(2000, 20, 60, "numeric", "squared", "lasso", 170),
    TableCase(80, 160, 60, "numeric", "squared", "ridge", 170),
    TableCase(200, 20, 100, "classes", "logistic", "ridge", 128),
    TableCase(80, 160, 40, "classes", "squared", "ridge", 170),
)
HEAVY_TAILED_CASE = TableCase(300, 60, 100, "linear", "squared", "ridge", 128, df=4)


def simulate_replicates(cell, count):
    population, chunks = cell.model.create_population(), []
    while (start := sum(len(chunk.indices) for chunk in chunks)) < count:  # A batch may time out.
        chunks += simulate_batch(population, [cell], range(start, count))[0]
    return concatenate_replicates(chunks)


def compute_theory(cell):
    model, estimator = cell.model.create_population().describe_to_theory(), cell.estimator
    arguments = model, estimator.loss, estimator.penalty
    if dispatch.get_unsupported_reason(*arguments, intercept=estimator.intercept):
        return None
    prediction = dispatch.compute_prediction(*arguments, cell.lam, intercept=estimator.intercept)
    return prediction if isinstance(prediction, Prediction) else None


def analyse_table_cell(cell, replicate_count):
    """Return the verdicts of `cell`, with the column `covers`: whether the band contains 0."""
    design, twin = (
        partial(iter, [simulate_replicates(side, replicate_count)]) for side in (cell, cell.twin)
    )
    inputs = AnalysisInput(
        lam=cell.lam,
        metrics=cell.describe_metrics(compute_theory(cell.twin), None),
        leading_metric="test_error",
        design=design,
        twin=twin,
        has_rotated_twin=True,
        seed=cell.model.seed,
    )
    result = compute_cell_result(inputs, MARGIN)
    gaps, keys = pd.DataFrame(result.gaps), ["metric", "reference"]
    covers = gaps.assign(covers=(gaps.low <= 0) & (gaps.high >= 0)).groupby(keys).covers.all()
    return pd.DataFrame(result.verdicts).join(covers, on=keys)


def run_table_trials(case, table_count, seed):
    """Return the verdicts on `table_count` random tables, with the column `table`."""
    rng, verdicts = np.random.default_rng(seed), []
    for index in range(table_count):
        cell = case.create_cell(case.draw_table(rng), int(rng.integers(2**31)))
        verdicts.append(analyse_table_cell(cell, case.replicate_count).assign(table=index))
    return pd.concat(verdicts, ignore_index=True)


def count_differing_tables(verdicts, reference):
    """Return the number of tables that differ from `reference` in any metric."""
    return verdicts.query("reference == @reference and verdict == 'differs'").table.nunique()


def print_table_calibration(table_count, seed):
    """Print a row for each case, from `table_count` tables of each, and one for the total."""
    print("| table | n | labels | fit | replicates | tables | covers | differ: twin | theory |")
    print("|---|---|---|---|---|---|---|---|---|")

    def print_row(label, verdicts):
        coverage = verdicts.covers[verdicts.reference == "twin"].mean()
        counts = [count_differing_tables(verdicts, name) for name in ("twin", "theory")]
        if "theory" not in set(verdicts.reference):
            counts[1] = "no theory"
        cells = label, verdicts.table.nunique(), f"{coverage:.1%}", *counts
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def run_case(case, index, count):
        verdicts = run_table_trials(case, count, [seed, index])
        shape = f"{case.row_count:,} × {case.p}" + (f", t with df {case.df}" if case.df else "")
        fit = f"{case.loss}, {case.penalty}"
        print_row(f"{shape} | {case.n} | {case.labels} | {fit} | {case.replicate_count}", verdicts)
        return verdicts.assign(table=verdicts.table + index * count)

    results = [run_case(case, index, table_count) for index, case in enumerate(GAUSSIAN_CASES)]
    print_row("all Gaussian tables | | | |", pd.concat(results, ignore_index=True))
    run_case(HEAVY_TAILED_CASE, len(results), min(table_count, 10))
