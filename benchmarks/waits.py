"""Time everything except the fits: start-up, draws, the theory, the report and MLflow.

python benchmarks/waits.py start_up --baseline ../release    # beside another checkout
"""

import argparse
import os
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
from _commands import build_checkout_environment, print_table, time_python, time_study
from _path_peers import measure_min_time
from threadpoolctl import threadpool_limits

from raysweep.config.registry import ConfigRegistry
from raysweep.config.spec import build_spec
from raysweep.simulation.batch import simulate_batch
from raysweep.solvers.problem import Problem
from raysweep.theory.dispatch import compute_prediction

EXPERIMENT = "+experiment=functional"
FIRST_RUN = "32 replicates after installing, with empty caches"


def time_fresh_study(*overrides, **options):
    with tempfile.TemporaryDirectory() as directory:
        return time_study(*overrides, directory=directory, **options)


def list_start_up_timers(environment, directory):
    """Return a function that times each command once, by description. `directory` is reused."""
    time_fresh = partial(time_fresh_study, environment=environment)
    time_in_directory = partial(time_python, directory=directory, environment=environment)
    time_stored = partial(time_in_directory, "-m", "raysweep", EXPERIMENT)
    time_stored()  # It also fills the caches of Numba, Matplotlib and raysweep.

    def time_without_caches():
        with tempfile.TemporaryDirectory() as cache:
            variables = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME"], cache)
            return time_fresh(EXPERIMENT, "replicates=32", environment=environment | variables)

    return {
        "`import raysweep`": partial(time_in_directory, "-c", "import raysweep"),
        "`--help`": partial(time_fresh, "--help"),
        "a config error": partial(time_fresh, "n=0", exit_status=2),
        "the main job": partial(time_fresh, EXPERIMENT),
        "the same, all stored": time_stored,
        "its theory alone": partial(time_fresh, EXPERIMENT, "replicates=0"),
        "its fixed cost: 32 replicates": partial(time_fresh, EXPERIMENT, "replicates=32"),
        "the same on Ray": partial(time_fresh, EXPERIMENT, "replicates=32", "ray.address=local"),
        FIRST_RUN: time_without_caches,
    }


def time_start_up(baseline=None):
    """Time each command, in turn with the checkout `baseline` so that both see the same load."""
    environments = [dict(os.environ), *([build_checkout_environment(baseline)] if baseline else [])]

    def measure_row(description):
        repeats = range(1 if description == FIRST_RUN else 3)
        seconds = np.min([[timer[description]() for timer in timers] for _ in repeats], axis=0)
        speedups = (f"{value / seconds[0]:.2f}×" for value in seconds[1:])
        return description, *(f"{value:.2f} s" for value in seconds), *speedups

    with tempfile.TemporaryDirectory() as directory:
        timers = [list_start_up_timers(e, tempfile.mkdtemp(dir=directory)) for e in environments]
        header = ["command, start to exit", "time", *(["baseline", "speed-up"] if baseline else [])]
        print_table(header, map(measure_row, timers[0]))


def time_small_replicates(baseline=None):
    """Time a 60 × 36 replicate, with its storage and analysis, as a difference of two studies."""
    environments = [dict(os.environ), *([build_checkout_environment(baseline)] if baseline else [])]

    def time_replicate(penalty, environment):
        settings = "n=60", f"penalty={penalty}", "ray.workers=0", "mlflow.uri=off"
        short, long = (
            time_fresh_study(*settings, f"replicates={count}", environment=environment)
            for count in (400, 20_400)
        )
        return (long - short) / 20_000

    def measure_row(penalty):
        seconds = [time_replicate(penalty, environment) for environment in environments]
        speedups = (f"{value / seconds[0]:.1f}×" for value in seconds[1:])
        return penalty, *(f"{1e3 * value:.2f} ms" for value in seconds), *speedups

    header = ["60 × 36 replicate", "time", *(["baseline", "speed-up"] if baseline else [])]
    print_table(header, map(measure_row, ["ridge", "lasso"]))


def time_stages():
    """Time each stage as the difference between two commands."""

    def measure_row(cell_count):
        grid = "design=iid", "n=40", "replicates=100", f"+grid.seed={list(range(cell_count // 2))}"
        with tempfile.TemporaryDirectory() as directory:
            untracked = time_study(*grid, "mlflow.uri=off", directory=directory)
            analysis_only = time_study(*grid, "mlflow.uri=off", "margin=0.06", directory=directory)
        tracked = time_fresh_study(*grid)
        return f"{cell_count}", *(
            f"{x:.1f} s" for x in (tracked, analysis_only, max(tracked - untracked, 0))
        )

    header = "cells of 40 × 24", "whole study", "verdicts and report anew", "added by MLflow"
    print_table(header, map(measure_row, (2, 500)))


def build_cell_and_population(command):
    cell = build_spec(command.split(), {}).plan.requested_cells[0]
    return cell, cell.model.create_population()


def time_draws():
    def measure_row(command):
        cell, population = build_cell_and_population(command)
        sample, lam = population.draw_sample(0), cell.lam[::-1].copy()

        def fit_path():
            cell.estimator.fit(Problem(sample.X, sample.y, sample.n), lam)

        fit_path()
        times = (
            measure_min_time(partial(population.draw_sample, 0))[0],
            measure_min_time(fit_path)[0],
        )
        return f"`{command}`", "{} × {}".format(*sample.X.shape), *(f"{1e3 * t:.2f}" for t in times)

    papers = [f"+experiment={name}" for name in ("additive", "functional", "gwas", "signed_basis")]
    others = "gaussian iid elliptical banded random_features multi_source mixture lindeberg"
    commands = [*papers, *(f"design={name}" for name in others.split())]
    commands += ["design=convolution n=167 p=300", "design=iid design.iid.law=student_t"]
    commands += ["covariance=ar1"]
    print_table(["design", "size", "draw, ms", "lasso path, ms"], map(measure_row, commands))


def measure_memory():
    def measure_row(command):
        cell, population = build_cell_and_population(f"design=functional {command}")
        simulate_batch(population, [cell], range(1))
        tracemalloc.start()
        simulate_batch(population, [cell], range(2))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        n, p = cell.model.n, cell.model.p
        return (
            f"`{command}`",
            f"{peak / 1e6:.0f} MB",
            f"{peak / (8 * (n * p + min(n, p) ** 2)):.2f}",
        )

    sizes = "n=500 p=300", "n=3000 p=1500", "n=1000 p=1500", "n=400 p=4000"
    commands = [f"{size} penalty={name}" for size in sizes for name in ("lasso", "ridge")]
    print_table(
        ["task", "peak memory", "over X plus its smaller Gram matrix"], map(measure_row, commands)
    )


def time_theories():
    def measure_row(command):
        cell, population = build_cell_and_population(command)
        estimator = cell.estimator
        solve_curve = partial(
            compute_prediction,
            population.get_asymptotic_model(),
            estimator.loss,
            estimator.penalty,
            cell.lam,
        )
        seconds, prediction = measure_min_time(solve_curve, budget=1)
        if (
            set(prediction.status) != {"ok"}
            or not np.isfinite(prediction.values["objective"]).all()
        ):
            raise RuntimeError(f"The theory of {command} did not converge.")
        return f"`{command}`", f"{seconds:.2f} s"

    commands = ["covariance=uniform_blocks", "loss=huber", "loss=absolute", "design=multi_source"]
    commands += ["labels=logistic loss=logistic", "labels=sign loss=hinge"]
    commands += ["design=mixture loss=logistic", "outputs=2 penalty=group_lasso"]
    commands += ["design=random_features design.random_features.equivalent=true"]
    commands += ["design=convolution", "covariance=ar1 penalty=ridge", "covariance=ar1"]
    print_table(["theory of 30 λ; lasso unless named", "time"], map(measure_row, commands))


def time_experiments():
    def measure_row(name):
        with tempfile.TemporaryDirectory() as directory:
            seconds = time_study(f"+experiment={name}", directory=directory)
            if (
                b"is left out"
                in next(Path(directory).glob("results/studies/*/*.html")).read_bytes()
            ):
                raise RuntimeError(f"A figure of {name} was left out.")
        return f"`{name}`", f"{seconds:.0f} s"

    print_table(
        ["experiment, start to exit", "time"],
        map(measure_row, ConfigRegistry().list_files("experiment")),
    )


PARTS = {
    "start_up": time_start_up,
    "small": time_small_replicates,
    "stages": time_stages,
    "draws": time_draws,
    "memory": measure_memory,
    "theories": time_theories,
    "experiments": time_experiments,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--baseline", type=Path, help="another checkout, for start_up and small")
    arguments = parser.parse_args()
    parts = PARTS | {
        name: partial(PARTS[name], arguments.baseline) for name in ("start_up", "small")
    }
    with threadpool_limits(1):
        for name in arguments.parts or parts:
            parts[name]()


if __name__ == "__main__":
    main()
