"""Time each feature at a small and a large size, in its parts and through each interface.

    python benchmarks/width.py parts --filter design=   # draw, replicate, `fit_path`, `predict`
    python benchmarks/width.py studies --size small     # `run` and the command line

A row is for the lasso with 30 values of λ unless it names another estimator. Parts are CPU time on
one thread. Studies are wall time, with the twin, the theory and the report. No kernel was tuned on
these sizes.
"""

import argparse
import contextlib
import io
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from _commands import print_table, time_study
from threadpoolctl import threadpool_limits

import raysweep
from raysweep.config.spec import build_spec
from raysweep.simulation.batch import simulate_batch
from raysweep.solvers.estimator import Penalized

SIZES = {"small": "n=90 p=64", "large": "n=700 p=512"}
STUDY_REPLICATE_COUNT = 16
DESIGNS = "gaussian iid additive functional signed_basis gwas banded elliptical lindeberg"
DESIGNS += " multi_source mixture random_features convolution time_series orthogonal"
TABLE = "design=table design.table.path=table.parquet"
FEATURES = [
    *(f"design={name}" for name in DESIGNS.split()),
    "design=iid design.iid.law=student_t",
    "design=gwas design.gwas.whiten=false",
    "design=random_features design.random_features.activation=relu",
    TABLE,
    f"{TABLE} design.table.target=y",
    "covariance=ar1",
    "intercept=true",
    *(f"penalty={name}" for name in ("ridge", "elastic_net", "slope")),
    "penalty=group_lasso penalty.group_lasso.group_size=4",
    "penalty=group_lasso outputs=3",
    *(f"loss={name}" for name in ("huber", "absolute")),
    *(f"loss={name} labels=logistic" for name in ("logistic", "hinge")),
    "estimator=gradient_descent",
    "metrics=[coverage,gcv,alo]",
    "tune=[cv]",
    "design=_plugins.draw_cube",
    "estimator=_plugins.fit_ridge",
    "metrics=[_plugins.compute_l1_error]",
]


def list_overrides(feature, size):
    has_estimator = "penalty=" in feature or "estimator=" in feature
    return [*SIZES[size].split(), *feature.split(), *([] if has_estimator else ["penalty=lasso"])]


def measure_seconds(function, budget=0.2):
    """Return the least CPU time of `function`, which is called twice or for `budget` seconds."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < 20):
        start_time = time.process_time()
        function()
        times.append(time.process_time() - start_time)
    return min(times)


def measure_parts(feature, size):
    """Return the milliseconds of each part, or "" where an interface lacks the feature."""
    cell = build_spec(list_overrides(feature, size), {}).plan.requested_cells[0]
    model, estimator = cell.model, cell.estimator
    population, count = model.create_population(), 32 if size == "small" else 1
    sample = population.draw_sample(0)
    seconds = [
        measure_seconds(partial(population.draw_sample, 0)),
        measure_seconds(partial(simulate_batch, population, [cell], range(8, 8 + count))) / count,
    ]
    if isinstance(estimator, Penalized):
        terms = {key: getattr(estimator, key) for key in ("penalty", "loss", "intercept")}
        fit_path = partial(raysweep.fit_path, sample.X, sample.y, cell.lam, **terms)
        seconds.append(measure_seconds(fit_path))
        if sample.sigma is not None:
            terms |= {"covariance": sample.sigma.matrix, "labels": model.labels}
            predict = partial(raysweep.predict, sample.beta, len(sample.X), cell.lam, **terms)
            seconds.append(measure_seconds(predict))
    return [f"{float(f'{1e3 * value:.3g}'):,g}" for value in seconds] + [""] * (4 - len(seconds))


def measure_studies(feature, size):
    """Return the seconds of `run` without MLflow, and of the command with its defaults."""
    overrides = [*list_overrides(feature, size), f"replicates={STUDY_REPLICATE_COUNT}"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        with contextlib.redirect_stderr(io.StringIO()):
            start_time = time.perf_counter()
            raysweep.run(*overrides, "mlflow.uri=off", f"output={directory}/run")
            run_seconds = time.perf_counter() - start_time
        overrides += f"output={directory}/command", f"mlflow.uri=sqlite:///{directory}/mlflow.db"
        command_seconds = time_study(*overrides, directory=Path.cwd(), environment=environment)
    return f"{run_seconds:.1f}", f"{command_seconds:.1f}"


def write_table():
    import pandas as pd
    from learning_curve import make_table

    X, y = make_table(row_count=2000, column_count=512)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet("table.parquet")


TABLES = {
    "parts": (measure_parts, ("draw, ms", "replicate, ms", "`fit_path`, ms", "`predict`, ms")),
    "studies": (measure_studies, ("`run`, s", "command, s")),
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="*", help=f"some of {', '.join(TABLES)}; all by default")
    parser.add_argument("--filter", default="", help="only the rows that contain this text")
    parser.add_argument("--size", choices=SIZES, help="only this size")
    options = parser.parse_args()
    sizes = [options.size] if options.size else list(SIZES)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_table()
        for name in options.tables or TABLES:
            measure, columns = TABLES[name]
            rows = (
                [f"`{feature}`", *(value for size in sizes for value in measure(feature, size))]
                for feature in FEATURES
                if options.filter in feature
            )
            with threadpool_limits(1):
                print_table(["feature", *(f"{s}: {c}" for s in sizes for c in columns)], rows)


if __name__ == "__main__":
    main()
