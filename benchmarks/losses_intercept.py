"""The CPU time of a path with an intercept, relative to the same path without one."""

import argparse
import time

import numpy as np
from losses import GROUP_OUTPUT_COUNT, LAM, draw_data
from threadpoolctl import threadpool_limits

import raysweep
from raysweep.model.losses import LOSSES

PENALTIES = ("elastic_net", "lasso", "ridge", "group_lasso")
SHAPES = [(200, 100), (1000, 500), (300, 900)]
MIN_TOTAL_SECONDS = 0.4


def measure_ratio(loss, penalty, shape):
    """Return the minimum CPU seconds with an intercept, divided by the minimum without one."""
    output_count = GROUP_OUTPUT_COUNT if penalty == "group_lasso" else 1
    X, y, _ = draw_data(shape, LOSSES[loss].classes, output_count)
    raysweep.fit_path(X[:20, :10], y[:20], LAM, penalty, loss, True)  # Loads the kernels.
    seconds = [[], []]
    while len(seconds[0]) < 2 or np.sum(seconds) < MIN_TOTAL_SECONDS:
        for intercept in False, True:
            start = time.process_time()
            path = raysweep.fit_path(X, y, LAM, penalty, loss, intercept)
            seconds[intercept].append(time.process_time() - start)
            if set(path.status) != {"ok"}:
                raise RuntimeError(f"loss={loss}, penalty={penalty}: a fit is not certified.")
    return min(seconds[True]) / min(seconds[False])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", nargs="+", choices=LOSSES, default=list(LOSSES))
    losses = parser.parse_args().losses
    print("| loss | penalty |", " | ".join(f"{n} × {p}" for n, p in SHAPES), "|")
    print("|---" * (2 + len(SHAPES)) + "|")
    for loss in losses:
        for penalty in PENALTIES:
            # The method of multipliers takes minutes at these sizes.
            is_slow = penalty == "group_lasso" and loss in ("absolute", "hinge")
            shapes = [(60, 20)] if is_slow else SHAPES
            ratios = [f"{measure_ratio(loss, penalty, shape):.2f}" for shape in shapes]
            label = f"{penalty}, at 60 × 20" if is_slow else penalty
            print(f"| {loss} | {label} |", " | ".join(ratios), "|", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
