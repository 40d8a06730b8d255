"""Measure the CPU time and the rate of MLflow's live updates during a study.

Usage: python benchmarks/live_updates.py [OVERRIDE ...]

It samples a study for `SAMPLE_SECONDS`, from its first provisional figure on, and then interrupts
it. The cost is the CPU time of the provisional analysis and of the whole logging process.
"""

import contextlib
import os
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

import raysweep

SAMPLE_SECONDS, CORE_COUNT = 60, 2
DEFAULT_OVERRIDES = "+experiment=functional", "replicates=100000"


def read_live_page(directory: Path) -> str:
    """Return the current content of the overview, or "" if there is none yet."""
    return "".join(path.read_text() for path in directory.glob("mlflow/*/*/overview/update.mjs"))


def read_cpu_seconds() -> tuple[float, float]:
    """Return the CPU time so far of the provisional analysis and of the logging process."""
    driver = psutil.Process()
    (thread_id,) = (t.native_id for t in threading.enumerate() if t.name == "raysweep-provisional")
    (thread,) = (thread for thread in driver.threads() if thread.id == thread_id)
    (worker,) = (p for p in driver.children() if "raysweep.tracking.worker" in p.cmdline())
    return thread.user_time + thread.system_time, sum(worker.cpu_times()[:2])


def sample_study(directory: Path) -> None:
    """Print the cost and the rate of the updates, and then interrupt the study."""
    try:
        while "<figure>" not in read_live_page(directory):
            time.sleep(0.5)
        start_seconds, deadline, pages = (
            read_cpu_seconds(),
            time.monotonic() + SAMPLE_SECONDS,
            set(),
        )
        while time.monotonic() < deadline:
            pages.add(read_live_page(directory))
            time.sleep(0.5)
        stop_seconds = read_cpu_seconds()
        for index, name in enumerate(("analysis", "logging")):
            fraction = (stop_seconds[index] - start_seconds[index]) / (CORE_COUNT * SAMPLE_SECONDS)
            print(f"{name}: {fraction:.2%} of {CORE_COUNT} cores")
        figures = {"".join(re.findall("<figure>.*</figure>", page)) for page in pages}
        print(f"{len(pages) - 1} updates and {len(figures) - 1} new figures in {SAMPLE_SECONDS} s")
    finally:
        os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    with tempfile.TemporaryDirectory() as output, contextlib.suppress(KeyboardInterrupt):
        threading.Thread(target=sample_study, args=(Path(output),), daemon=True).start()
        settings = f"output={output}", f"mlflow.uri=sqlite:///{output}/mlflow.db"
        raysweep.run(*(sys.argv[1:] or DEFAULT_OVERRIDES), *settings, f"ray.workers={CORE_COUNT}")


if __name__ == "__main__":
    main()
