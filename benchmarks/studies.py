"""Compare a whole study with the scripts that a researcher would write. It takes ten minutes.

raysweep runs the functional experiment as a user does, from the start of its process to the end,
with the theory, the report and MLflow. The scripts use joblib on the same cores, at the
loosest tolerance that keeps the estimation risk within 1e-4, and compute the same metrics. Their
time is proportional to the replicates, so it is measured on fewer replicates and scaled.
"""

import argparse
import tempfile
import time
from pathlib import Path

import _scripts
import numpy as np
from _commands import print_table, time_study
from _path_peers import ACCURACY, compute_risk_error
from joblib import Parallel, cpu_count, delayed

import raysweep
from raysweep.config.spec import build_spec

EXPERIMENT = "+experiment=functional"


class PeerScript:
    def __init__(self, fit):
        cell = build_spec([EXPERIMENT], {}).plan.requested_cells[0]
        population = cell.model.create_population()
        self.fit, self.beta, self.lam = fit, population.beta, cell.lam[::-1].copy()
        self.n, self.scales = cell.model.n, np.sqrt(population.sigma.variances)
        samples = [population.draw_sample(replicate) for replicate in range(3)]
        tolerances = (k * 10.0**-e for e in range(3, 12) for k in (3, 1))
        self.tol = next(t for t in tolerances if all(self._is_accurate(s, t) for s in samples))

    def _is_accurate(self, sample, tol):
        X, y = sample.X, sample.y
        exact = _scripts.fit_careful(X, y, self.lam, 1e-13)
        raysweep_paths = [
            raysweep.fit_path(X, y, self.lam, name).coef for name in ("lasso", "ridge")
        ]
        risks = [((coef - self.beta) ** 2).sum(axis=1) for coef in exact]

        def are_paths_accurate(paths):
            errors = (
                compute_risk_error(c, self.beta, r) for c, r in zip(paths, risks, strict=True)
            )
            return max(errors) <= ACCURACY

        if not are_paths_accurate(raysweep_paths):
            raise RuntimeError("raysweep's own path is not accurate.")
        return are_paths_accurate(self.fit(X, y, self.lam, tol))

    def time_replicates(self, count):
        """Return the seconds per replicate on all cores, and the estimation risks."""
        arguments = self.n, self.beta, self.scales, self.lam, self.tol
        batches = np.array_split(np.arange(count), 2 * cpu_count())
        with Parallel(-1) as parallel:
            parallel(
                delayed(_scripts.simulate_replicates)(self.fit, [0], *arguments) for _ in batches
            )
            start_time = time.perf_counter()
            results = parallel(
                delayed(_scripts.simulate_replicates)(self.fit, s, *arguments) for s in batches
            )
            return (time.perf_counter() - start_time) / count, np.concatenate(results)[..., 0, ::-1]


def time_raysweep(*overrides):
    with tempfile.TemporaryDirectory() as directory:
        seconds = time_study(EXPERIMENT, *overrides, directory=directory)
        return seconds, raysweep.load(Path(directory, "results")).tables


def measure_rows(seconds):
    short, medium = (time_raysweep(f"replicates={count}")[0] for count in (100, 1100))
    count = 100 * round(seconds * 10 / (medium - short))
    careful, risks = PeerScript(_scripts.fit_careful).time_replicates(600 * cpu_count())
    usual, _ = PeerScript(_scripts.fit_usual).time_replicates(24 * cpu_count())
    elapsed, tables = time_raysweep(f"replicates={count}")
    summary = tables.summary.query("metric == 'estimation_risk'")
    mean, se = (summary[column].to_numpy().reshape(2, -1) for column in ("mean", "se"))
    deviation = risks[:, 0].std(axis=0, ddof=1)
    if np.any(np.abs(risks[:, 0].mean(axis=0) - mean) > 5 * deviation / np.sqrt(len(risks))):
        raise RuntimeError("The script's mean risk is not raysweep's.")
    for name, replicate_seconds in ("careful", careful), ("usual", usual):
        yield _format_row(
            f"{count:,} replicates, against the {name} script", elapsed, count * replicate_seconds
        )
    plain, _ = time_raysweep(f"replicates={count}", "controls=false")
    yield _format_row(
        "the same with `controls=false`, against the careful script", plain, count * careful
    )
    # The error bar that both penalties have reached, as `precision` measures it.
    scale = np.maximum(mean, mean.max(axis=1, keepdims=True) / 10)
    precision = 1.96 * (se / scale).max()
    elapsed, _ = time_raysweep(f"precision={precision:.3g}", "replicates=1000000")
    required_count = (1.96 * (deviation / scale).max() / precision) ** 2
    description = f"to an error bar of ±{precision:.3%}, against the careful script"
    yield _format_row(description, elapsed, required_count * careful)


def _format_row(description, seconds, script_seconds):
    return (
        description,
        f"{seconds:.0f} s",
        f"{script_seconds:,.0f} s",
        f"{script_seconds / seconds:.1f}×",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=62, help="raysweep's time per study")
    print_table(
        ["study", "raysweep", "script, scaled up", "ratio"],
        measure_rows(parser.parse_args().seconds),
    )


if __name__ == "__main__":
    main()
