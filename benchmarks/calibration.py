"""The coverage of the bands and the rate of wrong verdicts, as Markdown tables.

    python benchmarks/calibration.py [--trials 1000] [--tables 25] [--seed 0] [--only tables]

Each trial is a complete study of one cell, analysed by raysweep's own analysis.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from _table_calibration import print_table_calibration
from threadpoolctl import threadpool_limits

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.stopping import is_precise, list_checkpoints
from raysweep.metrics import get_metric
from raysweep.metrics.base import CellMetric, TheoryCurve
from raysweep.model.covariances import UniformBlocks
from raysweep.model.designs.blocks import Additive, Functional
from raysweep.model.designs.iid import IID
from raysweep.model.losses import Squared
from raysweep.model.model import Model
from raysweep.model.noise import Noise
from raysweep.model.penalties import Lasso, Ridge
from raysweep.replicates import Replicates
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Penalized

MARGIN = 0.05
MARGIN_OFFSET = 0.0005
"""The distance of the true gap from the margin, on either side."""
LAM_COUNT = 30
METRIC = "estimation_risk"


@dataclass(frozen=True)
class MetricDistribution:
    """The metric 1 + sd · transform(Z), where transform(Z) has mean 0 and variance 1.

    Z is a Gaussian process with `correlation` between neighbouring λ. Controls explain 80% of its
    variance, and the twin shares the other 20%, as it shares the noise.
    """

    name: str
    transform: Callable[[np.ndarray], np.ndarray]
    sd: float = 0.15
    correlation: float = 0.97
    lam_count: int = LAM_COUNT

    def draw_replicates(self, rng, count):
        """Return the design's and the twin's values, both of mean 1, each with its controls."""
        steps = np.arange(self.lam_count)
        cholesky_factor = np.linalg.cholesky(self.correlation ** np.abs(steps - steps[:, None]))
        shared, *explained = rng.standard_normal((3, count, self.lam_count)) @ cholesky_factor.T
        sides = []
        for z in explained:
            values = 1 + self.sd * self.transform(np.sqrt(0.8) * z + np.sqrt(0.2) * shared)
            uninformative = np.broadcast_to(rng.standard_normal((count, 1, 6)), (*z.shape, 6))
            sides.append((values, np.dstack([z, z**2 - 1, uninformative])))
        return sides


def make_lognormal_transform(sigma):
    return lambda z: (np.exp(sigma * z - sigma**2 / 2) - 1) / np.sqrt(np.expm1(sigma**2))


GAUSSIAN = MetricDistribution("Gaussian", lambda z: z)
SKEWED = MetricDistribution("lognormal, skewness 1.8", make_lognormal_transform(0.5))
VERY_SKEWED = MetricDistribution("lognormal, skewness 6.2", make_lognormal_transform(1.0))
RARE = MetricDistribution(
    "0 or 1, chance 0.05", lambda z: ((z > 1.6448536269514722) - 0.05) / np.sqrt(0.0475)
)
CASES = (  # The distribution, the maximum replicate count, and the precision.
    (GAUSSIAN, 30, None),
    (GAUSSIAN, 400, None),
    (replace(GAUSSIAN, name="Gaussian, independent λ", correlation=0.0), 400, None),
    (replace(GAUSSIAN, name="Gaussian, one λ", lam_count=1), 400, None),
    (SKEWED, 50, None),
    (SKEWED, 400, None),
    (VERY_SKEWED, 50, None),
    (VERY_SKEWED, 400, None),
    (replace(VERY_SKEWED, name="lognormal, skewness 6.2, one λ", lam_count=1), 400, None),
    (RARE, 400, None),
    (GAUSSIAN, 1024, 0.012),
    (SKEWED, 1024, 0.016),
    (replace(SKEWED, name="lognormal, skewness 1.8, one λ", lam_count=1), 1024, 0.014),
    (replace(VERY_SKEWED, name="lognormal, skewness 6.2, one λ", lam_count=1), 1024, 0.02),
)


def make_source(values, controls):
    """Return a source of one chunk, from `values`, a dict of arrays (replicate × λ)."""
    status = np.zeros(controls.shape[:2], dtype=np.int8)
    chunk = Replicates(np.arange(len(status)), status, values, controls)
    return lambda: iter([chunk])


def make_input(lam, theory, **fields):
    """Return an input for the metrics of `theory`, which maps each name to a curve or None."""
    metrics = [
        CellMetric(get_metric(name), theory=None if mean is None else TheoryCurve(mean))
        for name, mean in theory.items()
    ]
    return AnalysisInput(lam=lam, metrics=metrics, leading_metric=METRIC, **fields)


def run_synthetic_trial(distribution, rng, max_count, precision):
    """Return the replicate count, and per reference the coverage and the wrong verdicts."""
    (values, controls), (twin, twin_controls) = distribution.draw_replicates(rng, max_count)
    lam, middle_index = np.arange(1.0, distribution.lam_count + 1), distribution.lam_count // 2
    # One metric per true gap: 0, and then both sides of both ends of the margin.
    true_gaps = np.zeros((5, distribution.lam_count))
    inside, outside = MARGIN - MARGIN_OFFSET, MARGIN + MARGIN_OFFSET
    true_gaps[1:3] = [[inside], [-inside]]  # At every λ: the worst case for `differs`.
    true_gaps[3:, middle_index] = outside, -outside  # At one λ: the worst case for `agrees`.
    names = (METRIC, "inside above", "inside below", "outside above", "outside below")

    def make_trial_input(count):
        design = {
            name: values[:count] * (1 + gap) for name, gap in zip(names, true_gaps, strict=True)
        }
        return make_input(
            lam,
            dict.fromkeys(names, np.ones(distribution.lam_count)),
            design=make_source(design, controls[:count]),
            twin=make_source(dict.fromkeys(names, twin[:count]), twin_controls[:count]),
            seed=int(rng.integers(2**31)),
        )

    counts = list_checkpoints(max_count) if precision else []
    used_count = next(
        (count for count in counts if is_precise(make_trial_input(count), precision)), max_count
    )
    result = compute_cell_result(make_trial_input(used_count), MARGIN, precision)
    outcomes = []
    for reference in "twin", "theory":
        rows = (result.gaps["reference"] == reference) & (result.gaps["metric"] == METRIC)
        covers = (result.gaps["low"][rows] <= 0).all() and (result.gaps["high"][rows] >= 0).all()
        verdicts = result.verdicts["verdict"][result.verdicts["reference"] == reference]
        outcomes.append([covers, *(verdicts[1:3] == "differs"), *(verdicts[3:] == "agrees")])
    return used_count, outcomes


def run_synthetic_trials(distribution, max_count, precision, trial_count, seed):
    """Return the mean replicate count, both coverages, and the worst wrong-verdict rates."""
    rng = np.random.default_rng(seed)
    runs = [
        run_synthetic_trial(distribution, rng, max_count, precision) for _ in range(trial_count)
    ]
    rates = np.mean([outcomes for _, outcomes in runs], axis=0)
    return (
        np.mean([used_count for used_count, _ in runs]),
        *rates[:, 0],
        rates[:, 1:3].max(),
        rates[:, 3:].max(),
    )


REAL_LAM = np.geomspace(0.05, 5, 10)
REAL_METRICS = (METRIC, "train_error", "max_error")
REAL_CASES = {
    "`functional`, lasso": (Model(Functional(), 40, 20, UniformBlocks()), Lasso()),
    "`additive`, wide, ridge, exponential noise": (
        Model(Additive(), 20, 30, noise=Noise("exponential")),
        Ridge(),
    ),
    "`iid` t₅, lasso, Laplace noise": (
        Model(IID("student_t"), 40, 20, noise=Noise("laplace")),
        Lasso(),
    ),
}


def simulate_pool(model, penalty, size):
    """Return `size` simulated replicates, as the values of each metric and the controls."""
    cell = Cell(model, Penalized(Squared(), penalty), REAL_LAM, {})
    population, chunks = model.create_population(), []
    while (start := sum(len(chunk.indices) for chunk in chunks)) < size:  # A batch may time out.
        chunks += simulate_batch(population, [cell], range(start, size))[0]
    values = {name: np.vstack([chunk.values[name] for chunk in chunks]) for name in REAL_METRICS}
    return values, np.vstack([chunk.controls for chunk in chunks])


def make_subset_source(values, controls, rows):
    return make_source({name: column[rows] for name, column in values.items()}, controls[rows])


def estimate_bias(values, controls, count):
    """Return the largest |t| of the adjusted minus the plain mean, from disjoint studies."""
    differences = []
    for start in range(0, len(controls) - count + 1, count):
        design = make_subset_source(values, controls, slice(start, start + count))
        inputs = make_input(REAL_LAM, dict.fromkeys(REAL_METRICS), design=design)
        summary = compute_cell_result(inputs, MARGIN).summary
        differences.append(summary["mean"] - summary["plain_mean"])
    se = np.std(differences, axis=0, ddof=1) / np.sqrt(len(differences))
    return np.abs(np.mean(differences, axis=0)[se > 0] / se[se > 0]).max()


def estimate_coverage(design, twin, count, trial_count, rng):
    """Return the coverage per metric and reference, in studies resampled from two pools.

    The pools serve as the population, so that the true means are known exactly.
    """
    sides = [(values, controls - controls.mean(axis=0)) for values, controls in (design, twin)]
    true_means, twin_means = (
        {name: v.mean(axis=0) for name, v in values.items()} for values, _ in sides
    )
    true_gaps = []
    for name in REAL_METRICS:
        scale = np.maximum(twin_means[name], twin_means[name].max() / 10)
        true_gaps.append([(true_means[name] - twin_means[name]) / scale, 0 * scale])
    covered = []
    for _ in range(trial_count):
        rows = rng.integers(len(design[1]), size=count)
        design_source, twin_source = (make_subset_source(*side, rows) for side in sides)
        gaps = compute_cell_result(
            make_input(REAL_LAM, true_means, design=design_source, twin=twin_source), MARGIN
        ).gaps
        low, high = (gaps[end].reshape(np.shape(true_gaps)) for end in ("low", "high"))
        covered.append(((low <= true_gaps) & (true_gaps <= high)).all(axis=2))
    return np.mean(covered, axis=0)


def print_synthetic_calibration(trial_count, seed):
    print("| metric | replicates | covers: twin | theory | wrong `differs` | wrong `agrees` |")
    print("|---|---|---|---|---|---|")
    for index, (distribution, max_count, precision) in enumerate(CASES):
        used_count, *rates = run_synthetic_trials(
            distribution, max_count, precision, trial_count, [seed, index]
        )
        count = f"about {used_count:.0f}, by `precision`" if precision else max_count
        print(
            f"| {distribution.name} | {count} |",
            " | ".join(f"{r:.1%}" for r in rates),
            "|",
            flush=True,
        )


def print_simulated_calibration(trial_count, seed):
    print("| cell | replicates |", " | ".join(f"`{m}`" for m in REAL_METRICS), "| bias, as t |")
    print("|---|---|---|---|---|---|")
    for name, (model, penalty) in REAL_CASES.items():
        model = replace(model, seed=seed)
        design, twin = (
            simulate_pool(side, penalty, 20 * trial_count) for side in (model, model.twin)
        )
        for count in 100, 400:
            rates = estimate_coverage(
                design, twin, count, trial_count, np.random.default_rng([seed, count])
            )
            cells = " | ".join(f"{to_twin:.1%}, {to_theory:.1%}" for to_twin, to_theory in rates)
            print(
                f"| {name} | {count} | {cells} | {estimate_bias(*design, count):.1f} |", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--tables", type=int, default=25, help="the number of tables per case")
    parser.add_argument("--only", choices=("synthetic", "simulated", "tables"))
    arguments = parser.parse_args()
    for name, print_section, count in (
        ("synthetic", print_synthetic_calibration, arguments.trials),
        ("simulated", print_simulated_calibration, arguments.trials),
        ("tables", print_table_calibration, arguments.tables),
    ):
        if arguments.only in (None, name):
            print_section(count, arguments.seed)
            print()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
