"""The variance reduction and the cost of control variates for the mean estimation risk.

    python benchmarks/controls.py [--studies 4]

Each estimator runs alone, so that its time includes the whole factorisation. Variances are those
that studies of 400 replicates report, relative to the squared mean and averaged over the studies.
The output is a Markdown table.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.metrics import get_metric
from raysweep.metrics.base import CellMetric
from raysweep.model.covariances import UniformBlocks
from raysweep.model.designs.blocks import Additive, Functional
from raysweep.model.losses import Squared
from raysweep.model.model import Model
from raysweep.model.penalties import Lasso, Ridge
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Penalized

LAM = np.geomspace(0.05, 5, 30)
METRIC = "estimation_risk"
CASES = ((Functional(), 500, 300), (Additive(), 200, 300), (Functional(), 20, 10))


def estimate_variances(cell, study_count):
    """Return the relative variances of the plain mean and of the adjusted one, at each λ."""
    relative_variances, metrics = [], [CellMetric(get_metric(METRIC))]
    for seed in range(study_count):
        seeded = replace(cell, model=replace(cell.model, seed=seed))
        population = seeded.model.create_population()
        chunks = [simulate_batch(population, [seeded], range(i, i + 1))[0][0] for i in range(400)]
        inputs = AnalysisInput(
            lam=LAM, metrics=metrics, leading_metric=METRIC, design=chunks.__iter__
        )
        summary = compute_cell_result(inputs, margin=0.05).summary
        relative_variances.append(
            [(summary[se] / summary["mean"]) ** 2 for se in ("plain_se", "se")]
        )
    return np.mean(relative_variances, axis=0)


def measure_seconds(cell):
    """Return the CPU time per replicate without and with controls, as the minimum of ten runs."""
    population, timings = cell.model.create_population(), []
    for _ in range(10):
        for use_controls in False, True:
            start_time = time.process_time()
            simulate_batch(population, [replace(cell, use_controls=use_controls)], range(8, 24))
            timings.append((time.process_time() - start_time) / 16)
    return min(timings[::2]), min(timings[1::2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=4)
    study_count = parser.parse_args().studies
    print("| design | penalty | ms per replicate | gain over λ | gain, worst λ | net of time |")
    print("|---|---|---|---|---|---|")
    for design, n, p in CASES:
        for penalty in Lasso(), Ridge():
            cell = Cell(
                Model(design, n, p, UniformBlocks()), Penalized(Squared(), penalty), LAM, {}
            )
            plain, adjusted = estimate_variances(cell, study_count)
            plain_seconds, adjusted_seconds = measure_seconds(cell)
            gain, gains = plain.max() / adjusted.max(), plain / adjusted
            print(
                f"| `{design.name}`, {n} × {p} | {penalty.name} "
                f"| {1e3 * plain_seconds:.2f} → {1e3 * adjusted_seconds:.2f} "
                f"| {gains.min():.1f} to {gains.max():.0f} | {gain:.1f} "
                f"| {gain * plain_seconds / adjusted_seconds:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
