"""The gap that the row norms predict against the measured one, as Markdown tables.

    python benchmarks/row_norms.py [--suite reference|designs|settings] [--replicates 600]

The gap is that of the estimation risk, or of the test error for `mixture`, in percent. A prediction
passes if it is within 2 points or a quarter of the measured gap, whichever is more.
"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.execution.prediction_cache import prepare_theory_input
from raysweep.execution.tasks import run_theory
from raysweep.runner import build_validated_spec
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.theory.prediction import Prediction
from raysweep.theory.row_norms import apply_effect

BATCH_SIZE = 50
FUNCTIONAL = "design=functional design.functional.block_size="
SPARSE = "design=iid design.iid.law=sparse design.iid.density="
DESIGNS = (
    *(f"design={name}" for name in ("additive", "functional", "gwas", "signed_basis", "banded")),
    f"{FUNCTIONAL}40",
    "design=signed_basis design.signed_basis.block_size=30",
    "design=banded design.banded.bandwidth=40",
    *(
        f"design=iid design.iid.law={law}"
        for law in ("rademacher", "uniform", "sparse", "student_t", "laplace", "exponential")
    ),
    "design=elliptical",
    "design=lindeberg design.functional.block_size=40",
    "design=multi_source design.multi_source.base=functional",
    "design=mixture design.mixture.base=functional",
    "design=convolution design.convolution.base=functional design.convolution.shared=false",
    "design=random_features",
)
SETTINGS = (
    "covariance=ar1",
    "covariance=uniform_blocks",
    "loss=huber noise.law=student_t",
    "loss=logistic labels=logistic",
    "outputs=2",
)
SUITES = {
    "reference": [
        *(
            f"{design} n=200 p=120 lam=0.05"
            for design in (
                f"{FUNCTIONAL}20",
                "design=banded design.banded.bandwidth=20",
                f"{SPARSE}0.05",
                "design=additive design.additive.block_size=20",
                "design=signed_basis design.signed_basis.block_size=20",
            )
        ),
        f"{FUNCTIONAL}60 n=300 p=180 lam=0.05",
    ],
    "designs": [
        f"{design} {size} lam=[0.05,0.3,1.5]"
        for design in DESIGNS
        for size in ("n=260 p=110", "n=130 p=170")
    ],
    "settings": [
        f"{design} n=160 p=90 lam=[0.05,0.3,1.5]"
        for design in (
            *(f"{FUNCTIONAL}30 {setting}" for setting in SETTINGS),
            "design=elliptical covariance=ar1",
        )
    ],
}


def build_cells(case: str) -> tuple[Cell, ...]:
    """Return the lasso's and ridge's cells for the overrides in `case`."""
    return build_validated_spec(case.split(), {}, None).plan.requested_cells


def get_metric_name(cell: Cell) -> str:
    return "estimation_risk" if cell.model.design.has_beta else "test_error"


def simulate_cells(cells: tuple[Cell, ...], count: int) -> list:
    """Return `count` replicates of `cells`, indexed by batch and then by cell."""
    population = cells[0].model.create_population()
    ranges = (range(i, min(i + BATCH_SIZE, count)) for i in range(0, count, BATCH_SIZE))
    return [simulate_batch(population, cells, indices)[0] for indices in ranges]


def measure_gaps(cells: tuple[Cell, ...], count: int, twin_batches: dict) -> Iterator[np.ndarray]:
    """Yield each cell's gap to its twin and the half-width of its band, as a 2 × λ array."""
    twins = tuple(cell.twin for cell in cells)
    if twins[0].id not in twin_batches:
        twin_batches[twins[0].id] = simulate_cells(twins, count)
    batches = simulate_cells(cells, count), twin_batches[twins[0].id]
    for index, cell in enumerate(cells):
        design, twin = ([batch[index] for batch in side] for side in batches)
        metric = get_metric_name(cell)
        inputs = AnalysisInput(
            lam=cell.lam,
            metrics=cell.describe_metrics(None, None),
            leading_metric=metric,
            design=design.__iter__,
            twin=twin.__iter__,
        )
        gaps = compute_cell_result(inputs, 0.05).gaps
        rows = (gaps["metric"] == metric) & (gaps["reference"] == "twin")
        yield 100 * np.array([gaps["gap"][rows], (gaps["high"] - gaps["low"])[rows] / 2])


def predict_gaps(cell: Cell) -> tuple[np.ndarray, float]:
    """Return the predicted gap at each λ, and the CPU seconds that the own theory took."""
    theory = run_theory(prepare_theory_input(cell.twin))
    start_time = time.process_time()
    own = run_theory(prepare_theory_input(cell))
    own = own if isinstance(own, Prediction) else apply_effect(own, theory)
    metric = get_metric_name(cell)
    reference = theory.values[metric]
    scale = np.maximum(reference, 0.1 * reference.max()) if cell.model.design.has_beta else 1
    return 100 * (own.values[metric] - reference) / scale, time.process_time() - start_time


def print_suite(cases: list[str], replicate_count: int) -> None:
    print("| case | penalty | measured / predicted, by λ | misses | seconds |")
    print("|---|---|---|---|---|")
    outcomes, twin_batches = [], {}
    for case in cases:
        cells = build_cells(case)
        measured = measure_gaps(cells, replicate_count, twin_batches)
        for cell, (gap, width) in zip(cells, measured, strict=True):
            predicted, seconds = predict_gaps(cell)
            passes = np.abs(predicted - gap) <= np.maximum(2, np.abs(gap) / 4)
            outcomes += list(passes)
            pairs = map("{:.1f} ± {:.1f} / {:.1f}".format, gap, width, predicted)
            misses = ", ".join(f"λ = {lam:g}" for lam in cell.lam[~passes])
            columns = f"`{case}`", cell.option_names["penalty"], "; ".join(pairs), misses
            print(f"| {' | '.join(columns)} | {seconds:.2f} |", flush=True)
    print(f"\n{sum(outcomes)} of {len(outcomes)} predictions pass.\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, help="the default is all of them")
    parser.add_argument("--replicates", type=int, default=600)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in [arguments.suite] if arguments.suite else SUITES:
            print_suite(SUITES[name], arguments.replicates)
