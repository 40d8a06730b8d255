"""Starts one of raysweep's modules as a process that the driver talks to through pipes."""

import os
import subprocess
import sys

# At the default threshold, collecting the libraries' long-lived objects takes a fifth of the time.
_START_CODE = """\
import gc, importlib, sys
gc.set_threshold(500_000)
importlib.import_module(sys.argv[1]).main()
"""


def start_module(name: str, **environment: str) -> "subprocess.Popen[bytes]":
    """Run `main` of the module `name` on the driver's import path. The caller must end the process.

    It has its own session, so that Ctrl-C reaches the driver alone.
    """
    environment |= {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _START_CODE, name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | environment,
        start_new_session=True,
    )


def detach_standard_output() -> int:
    """Return a descriptor of the pipe to the driver, which a library's prints then cannot reach."""
    descriptor = os.dup(1)
    os.dup2(2, 1)
    return descriptor
