"""Lets a task on another machine find out whether it sees the same `output` as the driver."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from raysweep.errors import StoreError
from raysweep.redact import redact_text
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore


class SharedOutput(NamedTuple):
    """An `output`, and the name of a file that exists in it for the duration of one run.

    A node can have an unrelated directory at the same `location`, which lacks that file. `user_id`
    is the driver's, which could not replace the files that another user wrote to a disk.
    """

    location: str
    marker_name: str
    user_id: int


@contextmanager
def share_output(directory: StorageDirectory) -> Iterator[SharedOutput | None]:
    """Create the marker file. Yield None if the URI has credentials, which stay on the driver."""
    location = directory.root if directory.is_local else directory.location
    if not directory.is_local and redact_text(location) != location:
        yield None
        return
    output = SharedOutput(location, f"_run-{uuid.uuid4().hex}", os.getuid())
    try:
        directory.write_file(output.marker_name, b"")
        yield output
    finally:
        with suppress(StoreError):
            directory.delete_file(output.marker_name)


@lru_cache(maxsize=4)
def open_shared_store(output: SharedOutput) -> ReplicateStore | None:
    """Return the driver's store, or None if this process cannot use it."""
    with suppress(StoreError):
        directory = StorageDirectory(output.location)
        is_permitted = not directory.is_local or os.getuid() == output.user_id
        if is_permitted and directory.has_file(output.marker_name):
            return ReplicateStore(directory)
    return None
