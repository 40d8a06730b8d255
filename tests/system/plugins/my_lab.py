"""A user's module: a design that imports a second module, and a metric that a test can block."""

import importlib.machinery
import json
import os
import signal
import sys
import time
from pathlib import Path

import my_lab_helper

from raysweep.simulation.activity import list_local_activities


def draw(rng, n, p):
    return my_lab_helper.draw_signs(rng, (n, p))


def measure_with_gate(beta_hat, beta, X, y):
    """While the gate is closed, block after TEST_GATE_CALLS calls in this process."""
    if "TEST_GATE" in os.environ and list_local_activities():  # Not in the driver's trial calls.
        gate = Path(os.environ["TEST_GATE"])
        with (gate / f"calls-{os.getpid()}").open("ab") as counter_file:
            counter_file.write(b".")
            call_count = counter_file.tell()
        if call_count == 1:
            info = {
                "raysweep": sys.modules["raysweep"].__file__,
                "finds_my_lab": bool(importlib.machinery.PathFinder.find_spec("my_lab")),
                "blocks_sigterm": signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []),
            }
            if "ray" in sys.modules:
                context = sys.modules["ray"].get_runtime_context()
                info["reserved"] = context.get_assigned_resources()
            (gate / f"info-{os.getpid()}").write_text(json.dumps(info))
        while (gate / "closed").exists() and call_count > int(os.environ["TEST_GATE_CALLS"]):
            (gate / f"blocked-{os.getpid()}").touch()
            time.sleep(0.02)
    return float(beta_hat @ beta)
