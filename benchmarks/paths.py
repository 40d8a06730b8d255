"""Time lasso, elastic net and ridge paths against peer libraries, and print Markdown tables.

    python benchmarks/paths.py [--quick | --held-out] [--adelie-python PATH] [--rscript PATH]

Times are CPU time on one thread, Gram matrix included. Every fit must have its
estimation risk within 1e-4, relative, of the exact minimiser's at every λ. The speed-up is that of
the solver as a study calls it; `fit_path` also checks its input, which the peers do not.
adelie needs NumPy 1, so it runs in an environment of its own:
`uv venv adelie && uv pip install -p adelie adelie`. glmnet needs R:
`micromamba create -p ./glmnet -c conda-forge r-glmnet`, then `--rscript glmnet/bin/Rscript`.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import _path_peers as peers
import numpy as np
from _path_cases import HELD_OUT, PAPER, TUNED, Case, solve_reference_path
from _path_glmnet import start_glmnet_server
from scipy import linalg, optimize
from threadpoolctl import threadpool_limits

from raysweep import fit_path
from raysweep.model.penalties import ElasticNet
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.elastic_net import solve_path
from raysweep.status import Status

TIMEOUT_SECONDS = 5.0
"""The CPU time after which a peer's path is stopped."""
TIMEOUT_RATIO = 1.1
"""A peer is also stopped once it takes this multiple of the fastest peer's time, and 20 ms."""

SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
PEERS = {
    "scikit-learn, Gram": peers.fit_scikit_learn_gram,
    "scikit-learn": peers.fit_scikit_learn,
    "LARS": peers.fit_lars,
    "skglm": peers.fit_skglm,
    "celer": peers.fit_celer,
}


@dataclass(frozen=True)
class BenchmarkResult:
    """The measurements for one case.

    Attributes:
        case: The description of the case.
        seconds: raysweep's time as a study calls it, and through `fit_path`.
        error: raysweep's relative error.
        peers: Each peer's time in seconds, or infinity if it was stopped.
    """

    case: str
    seconds: tuple[float, float]
    error: float
    peers: dict[str, float]

    @property
    def speedup(self):
        """The speed-up over the fastest peer. It is a lower bound if all were stopped."""
        return min(*self.peers.values(), TIMEOUT_SECONDS) / self.seconds[0]


def _measure_raysweep(X, y, lam, l1_ratio):
    def fit():
        return solve_path(Problem(X, y, len(X)), lam, l1_ratio)

    seconds, path = min(
        (peers.measure_min_time(fit, 0.05) for _ in range(2)), key=lambda result: result[0]
    )  # The first call may load kernels.
    if set(path.status) != {Status.OK}:
        raise RuntimeError(f"raysweep did not converge at {X.shape}.")
    fit_path_seconds, _ = peers.measure_min_time(
        partial(fit_path, X, y, lam, ElasticNet(l1_ratio)), 0.05
    )
    return (seconds, fit_path_seconds), path.coef


def _validate_error(error, case):
    if not error <= peers.ACCURACY:
        raise RuntimeError(f"raysweep's relative error is {error:.1e} in the case {case}.")
    return error


@contextmanager
def _start_adelie_server(python):
    """Yield a function that times adelie in the interpreter `python`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(
            [python, peers.__file__], env=os.environ | SINGLE_THREAD_ENVIRONMENT, **pipes
        ) as server,
    ):

        def measure_adelie(**arguments):
            np.savez(file := Path(directory, "case.npz"), **arguments)
            print(file, file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        yield measure_adelie


def _order_peers(case, names):
    """Return `names` with the likely fastest first, so that the others are stopped early."""
    first = ["scikit-learn", "celer", "adelie", "glmnet"]
    if case.lam_count > 1:
        first = (
            ["LARS"] * (case.p > case.n) + ["scikit-learn, Gram"] * (case.p < 3 * case.n) + first
        )
    return sorted(names, key=lambda name: first.index(name) if name in first else len(first))


def benchmark_sparse_paths(cases, l1_ratio, timers):
    """Time lasso or elastic net paths against `timers`, which maps peers' names to functions."""
    rows, names = [], [name for name in timers if l1_ratio == 1 or name != "LARS"]
    for case in cases:
        sample, lam = case.draw_sample(), case.lam
        X, y, beta = sample.X, sample.y, sample.beta
        seconds, coef = _measure_raysweep(X, y, lam, l1_ratio)
        risk = ((solve_reference_path(X, y, lam, l1_ratio, coef) - beta) ** 2).sum(axis=1)
        error = _validate_error(peers.compute_risk_error(coef, beta, risk), case)
        task = {"X": np.asfortranarray(X), "y": y, "beta": beta, "risk": risk}
        task["alphas"], task["r"] = peers.convert_parameters(X, lam, l1_ratio)
        times = dict.fromkeys(names, math.inf)
        for name in _order_peers(case, names):
            cap = min(TIMEOUT_SECONDS, max(TIMEOUT_RATIO * min(times.values()), 0.02))
            times[name] = timers[name](**task, cap=cap)
        rows.append(BenchmarkResult(str(case), seconds, error, times))
    return rows


def _solve_ridge_directly(X, y, lam):
    """Solve by one `eigh` of the smaller Gram matrix, or by Cholesky for one λ."""
    n, p = X.shape
    A, b = (X @ X.T, y) if p > n else (X.T @ X, y @ X)
    if len(lam) == 1:
        A.flat[:: len(A) + 1] += n * lam[0]
        factor = linalg.cho_factor(A.T, lower=True, overwrite_a=True, check_finite=False)
        x = linalg.cho_solve(factor, b, check_finite=False)[None]
    else:
        values, V = np.linalg.eigh(A)
        x = (b @ V / (values + n * lam[:, None])) @ V.T
    return x @ X if p > n else x


def benchmark_ridge(cases):
    """Time ridge paths against a direct solver."""

    def measure_case(case):
        sample, lam = case.draw_sample(), case.lam
        seconds, direct = (math.inf, math.inf), math.inf
        solve_directly = partial(_solve_ridge_directly, sample.X, sample.y, lam)
        # Short fits alternate, so that both sides see the same changes in the machine's speed.
        for _ in range(10 if sample.X.size <= 10**4 else 1):
            new_seconds, coef = _measure_raysweep(sample.X, sample.y, lam, 0.0)
            new_direct, minimiser = peers.measure_min_time(solve_directly, 0.1)
            seconds, direct = min(seconds, new_seconds), min(direct, new_direct)
        risk = ((minimiser - sample.beta) ** 2).sum(axis=1)
        error = _validate_error(peers.compute_risk_error(coef, sample.beta, risk), case)
        return BenchmarkResult(str(case), seconds, error, {"eigh, or Cholesky": direct})

    return [measure_case(case) for case in cases]


def benchmark_basis_pursuit():
    """Time λ = 0 at 200 × 400, with and without noise. The error is relative to HiGHS's β."""

    def measure_case(name, X, y):
        seconds, coef = _measure_raysweep(X, y, np.zeros(1), 1.0)
        program = {"c": np.ones(800), "A_eq": np.hstack([X, -X]), "b_eq": y}
        times = {}
        for method in ("highs-ds", "highs-ipm"):
            times[method], result = peers.measure_min_time(
                lambda m=method: optimize.linprog(**program, method=m, options={"presolve": False})
            )
        beta = result.x[:400] - result.x[400:]
        error = np.linalg.norm(coef[0] - beta) / np.linalg.norm(beta)
        return BenchmarkResult(f"200 × 400, {name}", seconds, _validate_error(error, name), times)

    dense, sparse = (
        Case("Gaussian", 200, 400).draw_sample(),
        Case("Gaussian", 200, 400, "sparse").draw_sample(),
    )
    return [
        measure_case("dense, noisy", dense.X, dense.y),
        measure_case("sparse, noiseless", sparse.X, sparse.X @ sparse.beta),
    ]


def format_table(title, rows):
    """Format `rows` as a Markdown table, with the geometric mean of the speed-ups."""

    def format_milliseconds(seconds):
        return "stopped" if math.isinf(seconds) else f"{float(f'{1e3 * seconds:.3g}'):,g}"

    header = ["case", "raysweep, ms", "`fit_path`", *rows[0].peers, "speed-up", "our error"]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for row in rows:
        times = map(format_milliseconds, (*row.seconds, *row.peers.values()))
        prefix = "> " if math.isinf(min(row.peers.values())) else ""
        lines.append([row.case, *times, f"{prefix}{row.speedup:.1f}×", f"{row.error:.0e}"])
    mean = geometric_mean(row.speedup for row in rows)
    lines.append(["geometric mean", *[""] * (len(header) - 3), f"{mean:.1f}×", ""])
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    case_group = parser.add_mutually_exclusive_group()
    case_group.add_argument("--quick", action="store_true", help="the paper's sizes, without skglm")
    case_group.add_argument("--held-out", action="store_true", help="shapes not used for tuning")
    parser.add_argument("--adelie-python", help="an interpreter that has adelie")
    parser.add_argument("--rscript", help="an Rscript that has glmnet")
    options = parser.parse_args(argv)
    cases = PAPER if options.quick else HELD_OUT if options.held_out else PAPER + TUNED
    names = [name for name in PEERS if not (options.quick and name == "skglm")]
    timers = {name: partial(peers.measure_time_at_accuracy, PEERS[name]) for name in names}
    with threadpool_limits(1), ExitStack() as servers:
        if options.adelie_python:
            timers["adelie"] = servers.enter_context(_start_adelie_server(options.adelie_python))
        if options.rscript:
            if not (rscript := shutil.which(options.rscript)):
                parser.error(f"--rscript {options.rscript} is not an executable.")
            environment = os.environ | SINGLE_THREAD_ENVIRONMENT
            server = start_glmnet_server(Path(rscript).absolute(), environment)
            timers["glmnet"] = servers.enter_context(server)
        for title, l1_ratio in (("Lasso", 1.0), ("Elastic net, a = 0.5", 0.5)):
            print(format_table(title, benchmark_sparse_paths(cases, l1_ratio, timers)), flush=True)
        print(format_table("Ridge", benchmark_ridge(cases)), flush=True)
        if not options.held_out:
            print(format_table("Basis pursuit", benchmark_basis_pursuit()))
    print(f"A peer is stopped after 20 ms, once it takes {TIMEOUT_RATIO} times as long as another.")


if __name__ == "__main__":
    main()
