"""Records the replicate that each thread is computing, so that a monitor can identify a hang.

The record has a fixed binary layout. In a memory-mapped buffer, another process can therefore read
it even while the computation holds the GIL.
"""

import mmap
import struct
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

# Monotonic start time (0 if the process is idle), replicate index, cell id, step.
_LAYOUT = struct.Struct("dq32s128s")
RECORD_BYTES = _LAYOUT.size

_buffers: defaultdict[int, bytearray | mmap.mmap] = defaultdict(lambda: bytearray(RECORD_BYTES))
"""The record of each thread, by its id."""


class Activity(NamedTuple):
    """A `step` of a replicate, such as "the fit", that has been running for `elapsed_seconds`."""

    elapsed_seconds: float
    replicate: int
    cell_id: str
    step: str


def set_activity_buffer(buffer: mmap.mmap) -> None:
    _buffers[threading.get_ident()] = buffer


def record_activity(cell_id: str, replicate: int, step: str) -> None:
    buffer = _buffers[threading.get_ident()]
    _LAYOUT.pack_into(buffer, 0, time.monotonic(), replicate, cell_id.encode(), step.encode())


def clear_activity() -> None:
    _buffers[threading.get_ident()][:] = bytes(RECORD_BYTES)


def parse_activities(records: Iterable[bytes], now: float) -> list[Activity]:
    """Decode the records of busy processes. `now` is `time.monotonic()` on their machine."""
    fields = (_LAYOUT.unpack(record) for record in records if len(record) == RECORD_BYTES)
    return [
        Activity(now - start_time, replicate, _decode_text(cell_id), _decode_text(step))
        for start_time, replicate, cell_id, step in fields
        if start_time
    ]


def list_local_activities() -> list[Activity]:
    """Return the activities of the busy threads of this process."""
    return parse_activities(map(bytes, list(_buffers.values())), time.monotonic())


def _decode_text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="ignore")
