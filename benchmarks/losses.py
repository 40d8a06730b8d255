"""Time the general path solvers against other libraries, and print a Markdown table.

    python benchmarks/losses.py [--quick]

Times are CPU time on one thread, for 30 values of λ from 5 to 0.05. raysweep's path must be
certified at every λ. At the smallest λ, its estimation risk must be within 1e-4, relative, of that
of the method of multipliers, which shares no code with the path solvers. Each peer library runs at
the loosest tolerance at which its risk is within 1e-4 of raysweep's at every λ. cvxpy is used for
the problems that no other peer solves.
"""

import argparse
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from _loss_peers import PEERS, fit_cvxpy
from _path_peers import ACCURACY, compute_risk_error, measure_min_time, measure_time_at_accuracy
from threadpoolctl import threadpool_limits

from raysweep.model.capabilities import get_penalty_capabilities
from raysweep.model.losses import resolve_loss
from raysweep.model.penalties import resolve_penalty
from raysweep.solvers.general import multipliers
from raysweep.solvers.general.dispatch import solve_path
from raysweep.solvers.problem import Problem
from raysweep.status import Status

LAM = np.geomspace(5, 0.05, 30)
SHAPES = ((400, 200), (200, 600), (2000, 1000))
GROUP_OUTPUT_COUNT = 3


@dataclass(frozen=True)
class CaseResult:
    """The timings of one case. If all peers timed out, `peer_seconds` is the timeout."""

    loss: str
    penalty: str
    shape: tuple[int, int]
    seconds: float
    error: float
    peer: str
    peer_seconds: float
    is_timed_out: bool

    @property
    def speedup(self):
        return self.peer_seconds / self.seconds


def draw_data(shape, has_class_labels, output_count):
    """Return Gaussian X, y and β0 with half zeros. y is logistic, or has 10% of outliers."""
    (n, p), rng = shape, np.random.default_rng(0)
    X = rng.standard_normal(shape)
    beta = rng.choice([-2, 2], (p, output_count)) * (rng.random((p, 1)) < 0.5) / math.sqrt(n)
    beta = beta if output_count > 1 else beta[:, 0]
    z = X @ beta
    if has_class_labels:
        return X, np.sign(z + rng.logistic(size=z.shape)), beta
    return X, z + rng.normal(0, np.where(rng.random(z.shape) < 0.1, 3, 0.5)), beta


def measure_case(loss_name, penalty_name, shape, timeout_seconds=2.0, excluded_peers=()):
    """Time raysweep and its peers on one case.

    A peer's timeout is the larger of `timeout_seconds` and three times raysweep's time, but at
    most the time of the fastest peer so far.
    """
    loss, penalty = resolve_loss(loss_name), resolve_penalty(penalty_name)
    capabilities = get_penalty_capabilities(penalty)
    output_count = GROUP_OUTPUT_COUNT if capabilities.groups_outputs else 1
    X, y, beta = draw_data(shape, loss.classes, output_count)
    solve_path(Problem(X[:20], y[:20], 20), LAM, loss, penalty)  # Loads the kernels.
    seconds, path = measure_min_time(lambda: solve_path(Problem(X, y, len(X)), LAM, loss, penalty))
    coef, beta = path.coef.reshape(len(LAM), -1), beta.ravel()
    risk = ((coef - beta) ** 2).sum(axis=1)

    problem = Problem(X, y, len(X))
    start = multipliers.make_cold_start(problem)._replace(coef=path.coef[-1])
    reference = multipliers.solve_at_lambda(problem, LAM[-1], loss.prox, penalty, start)
    error = compute_risk_error(reference.coef.reshape(1, -1), beta, risk[-1:])
    if set(path.status) != {Status.OK} or not reference.is_certified or not error <= ACCURACY:
        raise RuntimeError(
            f"loss={loss_name}, penalty={penalty_name}, shape={shape}: a fit is not certified, "
            f"or the relative risk error {error:.1e} exceeds {ACCURACY}."
        )

    all_peers = PEERS[loss_name, penalty_name]
    peers = {name: peer for name, peer in all_peers.items() if name not in excluded_peers}
    peers = peers or {"cvxpy": partial(fit_cvxpy, loss_name)}
    fastest_peer, min_seconds = None, max(timeout_seconds, 3 * seconds)
    for name, peer in peers.items():
        peer_seconds = measure_time_at_accuracy(
            peer, X, y, LAM, capabilities.l1_ratio, beta, risk, min_seconds
        )
        if peer_seconds < min_seconds:
            fastest_peer, min_seconds = name, peer_seconds
    label, is_timed_out = fastest_peer or ", ".join(peers), fastest_peer is None
    return CaseResult(
        loss_name, penalty_name, shape, seconds, error, label, min_seconds, is_timed_out
    )


def measure_cases(shapes=SHAPES, **options):
    """Return the result for each loss and penalty at each of `shapes`."""
    return [measure_case(*pair, shape, **options) for shape in shapes for pair in PEERS]


def format_table(results):
    """Return `results` as a Markdown table."""
    lines = [
        "| n × p | loss | penalty | raysweep, ms | fastest peer | its ms | speed-up | our error |",
        "|---|---|---|---:|---|---:|---:|---:|",
    ]
    for result in results:
        prefix = "> " if result.is_timed_out else ""
        lines.append(
            f"| {result.shape[0]:,} × {result.shape[1]:,} | {result.loss} | {result.penalty} "
            f"| {1e3 * result.seconds:,.1f} | {result.peer} "
            f"| {prefix}{1e3 * result.peer_seconds:,.0f} | {prefix}{result.speedup:.1f}× "
            f"| {result.error:.0e} |"
        )
    return "\n".join(lines)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one shape, without skglm")
    arguments = parser.parse_args(argv)
    with threadpool_limits(1):
        if arguments.quick:
            results = measure_cases(SHAPES[:1], timeout_seconds=0.7, excluded_peers=["skglm"])
        else:
            results = measure_cases()
    print(format_table(results))
    print("\n> marks peers that timed out before they reached the required accuracy.")


if __name__ == "__main__":
    main()
