"""The cost of metrics=[coverage,gcv,alo], as a multiple of a replicate without them.

Times are CPU milliseconds of one replicate on one core, with the default path of 30 values of λ.
"""

import argparse
import time

from threadpoolctl import threadpool_limits

from raysweep.config.spec import build_spec
from raysweep.simulation.batch import simulate_batch

SIZES = ((500, 300), (3000, 1800))
LOSSES = {"squared": "", "huber": "", "logistic": "labels=logistic"}
PENALTIES = ("ridge", "lasso", "elastic_net", "none")
FIRST_INDEX = 8
"""Earlier replicates also store sketches."""


def time_replicate(overrides: list[str], count: int) -> float:
    """Return the CPU seconds per replicate, after a warm-up that loads kernels and the theory."""
    (cell,) = build_spec(overrides, {}).plan.requested_cells
    population, seconds = cell.model.create_population(), []
    for _ in range(4 if count > 1 else 2):
        start_time = time.process_time()
        (replicates,), _ = simulate_batch(
            population, [cell], range(FIRST_INDEX, FIRST_INDEX + count)
        )
        seconds.append((time.process_time() - start_time) / len(replicates.indices))
        if replicates.causes:
            raise RuntimeError(f"{overrides} failed: {replicates.causes}")
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, action="append", metavar=("N", "P"))
    parser.add_argument("--loss", nargs="+", choices=LOSSES, default=list(LOSSES))
    parser.add_argument("--penalty", nargs="+", choices=PENALTIES, default=PENALTIES)
    arguments = parser.parse_args()
    sizes, losses, penalties = arguments.size or SIZES, arguments.loss, arguments.penalty
    print("| n × p | loss | penalty | without (ms) | with (ms) | ratio |\n" + "|---" * 6 + "|")
    for n, p in sizes:
        for loss in losses:
            for penalty in penalties:
                if (loss, penalty) == ("logistic", "none") and p > 0.4 * n:
                    continue  # The MLE does not exist.
                overrides = f"n={n} p={p} loss={loss} penalty={penalty} {LOSSES[loss]}".split()
                count = max(1, 500_000 // (n * p))
                base = time_replicate(overrides, count)
                total = time_replicate([*overrides, "metrics=[coverage,gcv,alo]"], count)
                times = f"{1e3 * base:.1f} | {1e3 * total:.1f} | {total / base:.2f}"
                print(f"| {n} × {p} | {loss} | {penalty} | {times} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
