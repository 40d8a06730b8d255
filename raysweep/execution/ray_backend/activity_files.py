"""Exposes each worker's activity record as a file in its node's Ray session directory.

This module is pickled by value and imports no heavy library, so a probe task starts quickly.
"""

import mmap
import os
import tempfile
import time
from contextlib import suppress

from raysweep.execution.ray_backend.source_distribution import get_session_directory

_PREFIX = "raysweep-activity"


def create_activity_file(byte_count: int) -> mmap.mmap:
    """Create the activity file of this worker process, and map it into memory."""
    prefix, directory = f"{_PREFIX}-{os.getpid()}-", get_session_directory()
    with tempfile.NamedTemporaryFile(
        buffering=0, prefix=prefix, dir=directory, delete=False
    ) as file:
        file.write(bytes(byte_count))
        return mmap.mmap(file.fileno(), byte_count)


def read_activity_files() -> tuple[list[bytes], float]:
    """Return the records of this node's live workers, and the node's monotonic time."""
    records = []
    for path in get_session_directory().glob(f"{_PREFIX}-*"):
        with suppress(OSError):
            os.kill(int(path.name.split("-")[2]), 0)  # Signal 0 only tests that the process exists.
            records.append(path.read_bytes())
    return records, time.monotonic()
