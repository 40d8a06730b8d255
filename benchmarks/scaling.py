"""Measures the framework's overhead, and how it scales with workers, replicates and cells.

    python benchmarks/scaling.py                    # all parts: about 6 minutes on two cores
    python benchmarks/scaling.py driver grid --size 0.2
    python benchmarks/scaling.py driver --baseline ../release   # each part in both checkouts

Each study runs in a new process and a new directory, and is timed from that process's start to its
end. "Compute" is the CPU time that workers spend on drawing, fitting and measuring.
"""

import argparse
import contextlib
import io
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

from _commands import build_checkout_environment

Row = dict[str, Any]

MAIN_JOB = ("+experiment=functional",)
TINY = ("n=10", "p=5", "penalty=ridge", "lam=1")
COMPUTE_SECONDS = 60
"""The target compute time per worker of the run on which overhead is measured."""
CLUSTER_SIZE = 2000
WARM_UP_BATCHES = 20
LARGE_STUDY_REPLICATES = 2_000_000


def run_in_subprocess(function: Callable[..., Row], *arguments: Any) -> Row:
    """Return the row of `function`, with the wall time of its process."""
    start_time = time.perf_counter()
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        row = pool.submit(_run_silently, directory, function, *arguments).result()
        pool.shutdown()
        return row | {"wall": time.perf_counter() - start_time}


def _run_silently(directory: str, function: Callable[..., Row], *arguments: Any) -> Row:
    text = io.StringIO()
    with (
        contextlib.chdir(directory),
        contextlib.redirect_stdout(text),
        contextlib.redirect_stderr(text),
    ):
        return function(*arguments)


def _measure_study(*overrides: str, idle_seconds: float = 0) -> Row:
    """Run a study, and let Ray stay idle for `idle_seconds` after the last analysis."""
    import raysweep
    from raysweep.execution.scheduler import Scheduler
    from raysweep.execution.writer import BatchWriter

    batches, clocks, submit, run = [], [], BatchWriter.submit, Scheduler.run

    def record_clocks() -> None:
        clocks.append((time.process_time(), time.perf_counter()))

    def record_batch(writer: BatchWriter, headers: Any, batch: Any) -> Any:
        count = max(len(cell.indices) for cell in batch.cells)
        batches.append((batch.cpu_seconds, count * batch.replicate_seconds))
        record_clocks()
        return submit(writer, headers, batch)

    def run_scheduler(scheduler: Scheduler) -> Any:
        outcome = run(scheduler)
        record_clocks()
        time.sleep(idle_seconds)
        record_clocks()
        return outcome

    with (
        mock.patch.object(BatchWriter, "submit", record_batch),
        mock.patch.object(Scheduler, "run", run_scheduler),
    ):
        study = raysweep.run(*overrides)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    byte_count = sum(path.stat().st_size for path in Path("results/replicates").glob("*/*"))
    return {
        "compute": sum(cpu_seconds for cpu_seconds, _ in batches),
        "batch_seconds": [reported_seconds for _, reported_seconds in batches],
        "clocks": clocks,  # After each batch, after the last analysis, and after the idle time.
        "driver": time.process_time(),
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes / 1e9,
        "bytes": byte_count / study.cells["replicates"].sum(),
    }


@cache
def run_study(*overrides: str) -> Row:
    return run_in_subprocess(_measure_study, *overrides)


def run_main_job(seconds: float, workers: int) -> Row:
    """Run the main job with enough replicates to occupy two workers for `seconds`."""
    run_study(*MAIN_JOB, "replicates=16", "mlflow.uri=off")  # Compiles the kernels.
    replicate_seconds = (
        run_study(*MAIN_JOB, "replicates=200", "mlflow.uri=off", "ray.workers=1")["compute"] / 200
    )
    replicates = max(1, round(2 * seconds / replicate_seconds))
    return run_study(*MAIN_JOB, f"replicates={replicates}", f"ray.workers={workers}")


def _make_row(measure: str, value: str, target: str = "") -> Row:
    return {"measure": measure, "value": value, "target": target}


def measure_overhead(size: float) -> list[Row]:
    """Measure the core time not spent on compute, as a fixed and a proportional part."""
    short, long = (
        run_main_job(COMPUTE_SECONDS * size / 10, 2),
        run_main_job(COMPUTE_SECONDS * size, 2),
    )
    idle = [2 * run["wall"] - run["compute"] for run in (short, long)]
    marginal_overhead = (idle[1] - idle[0]) / (long["compute"] - short["compute"])
    fixed_seconds = (idle[1] - marginal_overhead * long["compute"]) / 2
    break_even_seconds = (
        1.05 * fixed_seconds / (0.05 - marginal_overhead)
        if marginal_overhead < 0.05
        else float("inf")
    )
    return [
        _make_row(
            "The main job on two workers, with MLflow and the report", f"{long['wall']:.1f} s"
        ),
        _make_row("Its overhead, from start to exit", f"{idle[1] / long['compute']:.1%}", "< 5%"),
        _make_row(
            "The part that is fixed: imports, starting Ray, the report", f"{fixed_seconds:.1f} s"
        ),
        _make_row("The part that grows with the work", f"{marginal_overhead:.1%}", "< 5%"),
        _make_row("So overhead is under 5% in a run longer than", f"{break_even_seconds:.0f} s"),
        _make_row("Time for ten times the work", f"{long['wall'] / short['wall']:.1f}×", "≤ 11×"),
    ]


def measure_speedup(size: float) -> list[Row]:
    one, two = (run_main_job(COMPUTE_SECONDS * size, workers)["wall"] for workers in (1, 2))
    return [_make_row(f"Two workers against one ({one:.0f} s)", f"{one / two:.2f}×", "≥ 1.8×")]


def measure_million_replicates(size: float) -> list[Row]:
    count = round(10**6 * size)
    run = run_study(*TINY, f"replicates={count}")
    return [
        _make_row(f"{count:,} replicates of a 10 × 5 ridge, summarised", f"{run['wall']:.0f} s"),
        _make_row("The driver's peak memory", f"{run['peak']:.2f} GB", "< 1 GB"),
    ]


def measure_grid(size: float) -> list[Row]:
    sizes, scales = list(range(20, 20 + max(1, round(50 * size)))), [i / 5 for i in range(1, 11)]
    axes = f"n={sizes}", f"+grid.noise.scale={scales}", "penalty=[lasso,ridge]"
    run = run_study(*axes, "lam=log:0.1:1:5", "replicates=32", "mlflow.uri=off")
    return [
        _make_row(f"A grid of {20 * len(sizes):,} cells of 32 replicates", f"{run['wall']:.0f} s"),
        _make_row(
            "Its compute, and the driver's CPU", f"{run['compute']:.0f} s, {run['driver']:.0f} s"
        ),
        _make_row("The driver's peak memory", f"{run['peak']:.2f} GB"),
    ]


def _measure_emulated_cluster(*overrides: str) -> Row:
    """Measure a whole study whose batches have the size that `CLUSTER_SIZE` workers would get.

    Two workers cannot compute at that rate, so they repeat a few real replicates and report the
    time that computing all would take. Encoding, storing, the analysis, Ray, the report and MLflow
    are real. Provisional analyses are off, since their cost is a fixed share of the wall time.
    """
    import ray

    from raysweep.execution import batching
    from raysweep.execution.ray_backend import executor, source_distribution
    from raysweep.study.provisional import ProvisionalAnalyser

    def run_task(*arguments: Any) -> Any:
        import numpy as np

        from raysweep.execution import tasks
        from raysweep.replicates import Replicates

        def repeat_replicates(population: Any, cells: Any, indices: range) -> Any:
            samples = vars(tasks).setdefault("samples", {})
            if (key := tuple(cell.id for cell in cells)) not in samples:
                simulate_batch(population, cells, range(2))  # Loads the kernels.
                start_time = time.thread_time()
                results, _ = simulate_batch(population, cells, range(64))
                samples[key] = results, (time.thread_time() - start_time) / len(results[0].indices)
            (results, seconds), numbers = samples[key], np.array(indices)
            rows = numbers % len(results[0].indices)
            return [
                Replicates(
                    numbers,
                    result.status[rows],
                    {name: values[rows] for name, values in result.values.items()},
                    result.controls[rows],
                    result.control_names,
                )
                for result in results
            ], seconds

        simulate_batch = tasks.simulate_batch
        with mock.patch.object(tasks, "simulate_batch", repeat_replicates):
            return source_distribution.bootstrap_task(*arguments)

    initialize, compute_batch_size = executor.RayExecutor.__init__, batching.compute_batch_size

    def initialize_emulation(self: Any, *arguments: Any) -> None:
        initialize(self, *arguments)
        self._function = ray.remote(run_task)

    def compute_large_batch_size(seconds: float, row_count: int, *_: Any) -> int:
        return compute_batch_size(seconds, row_count, 3600 * CLUSTER_SIZE, CLUSTER_SIZE)

    with (
        mock.patch.object(executor.RayExecutor, "__init__", initialize_emulation),
        mock.patch.object(batching, "compute_batch_size", compute_large_batch_size),
        mock.patch.object(ProvisionalAnalyser, "analyse_cells"),
    ):
        return _measure_study(*overrides, "ray.address=local", idle_seconds=5)


def measure_driver(size: float) -> list[Row]:
    """Split the driver's CPU time for a whole study into a fixed part and one that grows."""
    import numpy as np

    from raysweep.tracking import budget

    count = max(20_000, round(200_000 * size))
    run = run_in_subprocess(_measure_emulated_cluster, *MAIN_JOB, f"replicates={count}")
    seconds, total_work = run["batch_seconds"][WARM_UP_BATCHES:], sum(run["batch_seconds"])
    work, batches = sum(seconds), len(seconds)
    clocks = np.array(run["clocks"])
    cpu_seconds, wall_seconds = clocks[-2] - clocks[WARM_UP_BATCHES - 1]
    # Ray's heartbeats and provisional analyses take shares of a core at any rate of batches.
    idle_share = np.divide(*(clocks[-1] - clocks[-2]))
    free_share = 1 - idle_share - budget.CPU_FRACTION * budget.MAX_CORE_COUNT
    cost = cpu_seconds - idle_share * wall_seconds
    fixed_cost = run["driver"] - cpu_seconds
    large_work = LARGE_STUDY_REPLICATES * total_work / count
    return [
        _make_row(
            f"{count:,} replicates at n = 500: the workers' time, and the driver's CPU time",
            f"{total_work:,.0f} s, {run['driver']:.1f} s",
        ),
        _make_row(
            "The driver's fixed part: imports, the theory, the report", f"{fixed_cost:.1f} s"
        ),
        _make_row(
            f"Its part for each batch of {work / batches:.1f} s", f"{1e3 * cost / batches:.1f} ms"
        ),
        _make_row("Its share of a core while Ray is idle", f"{idle_share:.1%}"),
        _make_row(
            "Workers that one driver feeds",
            f"{free_share * work / cost:,.0f}",
            f"≥ {CLUSTER_SIZE:,}",
        ),
        _make_row(
            f"The same with the fixed part, for {LARGE_STUDY_REPLICATES:,} replicates",
            f"{free_share * large_work / (fixed_cost + large_work * cost / work):,.0f}",
        ),
    ]


def measure_storage(size: float) -> list[Row]:
    run = run_study(*MAIN_JOB, f"replicates={max(64, round(2048 * size))}", "mlflow.uri=off")
    return [_make_row("A stored replicate of 30 λ", f"{run['bytes'] / 1e3:.2f} kB", "≤ 1.5 kB")]


PARTS = {
    "overhead": measure_overhead,
    "speedup": measure_speedup,
    "million": measure_million_replicates,
    "grid": measure_grid,
    "driver": measure_driver,
    "storage": measure_storage,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--size", type=float, default=1.0, help="scales the work of each part")
    parser.add_argument("--baseline", type=Path, help="another checkout, run after each part")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"Unknown part {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    for name in arguments.parts or PARTS:
        print(f"\n| {name} | value | target |\n|---|---|---|")
        for row in PARTS[name](arguments.size):
            print(f"| {' | '.join(row.values())} |", flush=True)
        if arguments.baseline:
            # The parts use internal modules, so the baseline runs its own version of this script.
            print(f"\n{name}, in {arguments.baseline}:\n", flush=True)
            script = arguments.baseline / "benchmarks" / "scaling.py"
            command = [sys.executable, script, name, f"--size={arguments.size}"]
            subprocess.run(command, env=build_checkout_environment(arguments.baseline))


if __name__ == "__main__":
    main()
