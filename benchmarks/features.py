"""CPU time of the draws and the theory of random features, users' labels and linked genotypes.

A draw is compared with the lasso path of 30 λ on the same sample.
"""

import argparse
import time
from statistics import median

from raysweep.config.spec import build_spec
from raysweep.execution.threads import limit_blas_threads
from raysweep.solvers.problem import Problem
from raysweep.theory import dispatch

RELU = (
    "design=random_features design.random_features.activation=relu "
    "design.random_features.teacher=inputs"
)
LINK = "labels=raysweep.model.links."
LINKAGE = "+experiment=linkage"
DRAWS = {"ReLU features": RELU, "linkage": LINKAGE, "labels": f"{LINK}draw_count_labels"}
THEORIES = {
    "ReLU features, ridge": f"{RELU} penalty=ridge",
    "ReLU features, lasso": f"{RELU} penalty=lasso",
    "linkage, ridge": f"{LINKAGE} penalty=ridge",
    "linkage, lasso": f"{LINKAGE} penalty=lasso",
    "real labels, squared": f"{LINK}draw_count_labels penalty=lasso intercept=true",
    "real labels, huber": f"{LINK}draw_count_labels penalty=lasso intercept=true loss=huber",
    "classes, logistic": f"{LINK}draw_probit_labels penalty=lasso intercept=true loss=logistic",
}


def build_cell(overrides, n, p):
    settings = f"{overrides} n={n} p={p} lam=log:0.05:5:30".split()
    return build_spec(settings, {}).plan.requested_cells[0]


def time_draw_and_path(cell, replicate_count=7):
    """Return the median milliseconds of a draw and of its path."""
    population, draws, paths = cell.model.create_population(), [], []
    for replicate in range(replicate_count):
        start = time.process_time()
        sample = population.draw_sample(replicate)
        draws.append((middle := time.process_time()) - start)
        cell.estimator.fit(Problem(sample.X, sample.y, sample.n), cell.lam[::-1].copy())
        paths.append(time.process_time() - middle)
    return 1e3 * median(draws), 1e3 * median(paths)


def time_theory(cell):
    estimator, start = cell.estimator, time.process_time()
    model = cell.twin.model.create_population().describe_to_theory()
    prediction = dispatch.compute_prediction(
        model, estimator.loss, estimator.penalty, cell.lam, intercept=estimator.intercept
    )
    assert set(prediction.status) == {"ok"}
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large-p", type=int, default=1200, help="the larger p; n is p/0.6")
    sizes = [(round(p / 0.6), p) for p in (120, parser.parse_args().large_p)]
    columns = " | ".join(f"{n} × {p}" for n, p in sizes)
    print(f"| draw / lasso path, ms | {columns} |\n|---|---|---|")
    for name, overrides in DRAWS.items():
        cells = [build_cell(f"{overrides} penalty=lasso", *size) for size in sizes]
        rows = {name: cells, f"{name}, twin": [cell.twin for cell in cells]}
        for label, row in list(rows.items())[: 1 if cells[0].twin is cells[0] else 2]:
            times = ("{:.2f} / {:.2f}".format(*time_draw_and_path(cell)) for cell in row)
            print(f"| {label} | {' | '.join(times)} |", flush=True)
    print(f"\n| theory of 30 λ, s | {columns} |\n|---|---|---|")
    for name, overrides in THEORIES.items():
        times = (f"{time_theory(build_cell(overrides, *size)):.2f}" for size in sizes)
        print(f"| {name} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    with limit_blas_threads():
        main()
