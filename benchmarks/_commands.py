"""Measure the wall-clock time of commands, and print Markdown tables."""

import os
import subprocess
import sys
import time
from pathlib import Path


def time_python(*arguments, directory, environment=None, exit_status=0):
    """Return the wall-clock seconds of `python ARGUMENTS`, from its start to its exit."""
    start_time = time.perf_counter()
    result = subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    seconds = time.perf_counter() - start_time
    if result.returncode != exit_status:
        output = result.stdout + result.stderr
        raise RuntimeError(f"{arguments} exited with status {result.returncode}:\n{output}")
    return seconds


def build_checkout_environment(checkout):
    """Return an environment in which Python imports raysweep from the directory `checkout`."""
    if not Path(checkout, "raysweep", "__init__.py").exists():
        raise SystemExit(f"{checkout} is not a checkout of raysweep.")
    return os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}


def time_study(*overrides, **options):
    return time_python("-m", "raysweep", *overrides, **options)


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
