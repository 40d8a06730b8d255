"""Time the draws of designs with dependent rows, gradient descent, and the theories of both."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

from threadpoolctl import threadpool_limits

from raysweep.config.spec import build_spec
from raysweep.execution.prediction_cache import prepare_theory_input
from raysweep.execution.tasks import run_theory
from raysweep.model.population import Sample
from raysweep.model.streams import RandomStreams
from raysweep.simulation.cell import Cell
from raysweep.solvers.problem import Problem

DESIGNS = {
    "`time_series`": "design=time_series",
    **{
        f"`orthogonal`, {name}": f"design=orthogonal design.orthogonal.transform={name}"
        for name in ("dct", "hadamard", "haar")
    },
}
DRAW_SIZES = ("n=128 p=256", "n=256 p=150", "n=1024 p=2048", "n=2048 p=1200")
SOURCES = "design=multi_source penalty=ridge design.multi_source.covariances="
THEORIES = {
    "`time_series`, lasso": "design=time_series penalty=lasso",
    "`orthogonal`, lasso": "design=orthogonal penalty=lasso",
    "gradient descent, diagonal Σ": "estimator=gradient_descent covariance=uniform_blocks "
    "estimator.gradient_descent.step_size=0.05 covariance.uniform_blocks.block_size=2000",
    "two outputs, full Σ, ridge": "outputs=2 covariance=ar1 penalty=ridge",
    "two sources that commute": f"{SOURCES}[1,ar1]",
    "two sources that do not": f"{SOURCES}[[0.2,3],ar1]",
    "`mixture`, logistic, not commuting": "design=mixture penalty=ridge loss=logistic "
    "design.mixture.covariances=[[0.2,3],ar1]",
}
THEORY_SIZES = ("n=200 p=120", "n=500 p=300", "n=1600 p=1000")


def build_cell(overrides: str) -> Cell:
    return build_spec(overrides.split(), {}).plan.requested_cells[0]


def measure_seconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the median CPU time of `function`."""
    seconds = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        function()
        seconds.append(time.process_time() - start_time)
    return statistics.median(seconds)


def fit_sample(cell: Cell, sample: Sample) -> None:
    cell.estimator.fit(Problem(sample.X, sample.y, sample.n), cell.lam[::-1].copy())


def print_table(title: str, sizes: tuple[str, ...], rows: dict[str, list[str]]) -> None:
    lines = [[title, *sizes], ["---"] * (len(sizes) + 1), *([k, *v] for k, v in rows.items())]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def compare_draw_with_path(overrides: str) -> str:
    cell = build_cell(f"{overrides} penalty=lasso")
    population = cell.model.create_population()
    draw = partial(population.draw_features, RandomStreams(0, 0), cell.model.n)
    fit = partial(fit_sample, cell, population.draw_sample(0))
    return " / ".join(f"{1000 * measure_seconds(x, 5):.3g}" for x in (draw, fit))


def time_theory(overrides: str) -> str:
    cell = build_cell(overrides)
    return f"{measure_seconds(lambda: run_theory(prepare_theory_input(cell)), 1):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["draws", "theories"])
    only = parser.parse_args().only
    if only != "theories":
        rows = {
            name: [compare_draw_with_path(f"{overrides} {size}") for size in DRAW_SIZES]
            for name, overrides in DESIGNS.items()
        }
        print_table("draw / lasso path, in ms", DRAW_SIZES, rows)
    if only != "draws":
        time_theory("n=20")  # Imports the theory.
        rows = {
            name: [time_theory(f"{overrides} {size}") for size in THEORY_SIZES]
            for name, overrides in THEORIES.items()
        }
        print_table("theory of a default path, in s", THEORY_SIZES, rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
