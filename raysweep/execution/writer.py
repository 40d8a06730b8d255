"""Stores batches on threads, so that the loop never blocks on I/O and no signal aborts a write."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor

from raysweep.execution.executor import run_as_future
from raysweep.execution.tasks import BatchResult
from raysweep.store.parts import PartHeader
from raysweep.store.replicate_store import ReplicateStore


class BatchWriter:
    """Writes batches to `store`. `written_count` is the number of replicates written so far."""

    def __init__(self, store: ReplicateStore) -> None:
        self.store, self.written_count = store, 0
        self._threads = ThreadPoolExecutor(store.directory.thread_count, "raysweep-writer")
        self._count_lock = threading.Lock()

    def submit(self, headers: list[PartHeader], batch: BatchResult) -> Future[BatchResult]:
        """Start writing `batch`. The future resolves to `batch` when it is stored."""
        has_parts = any(cell_result.parts for cell_result in batch.cells)
        run = self._threads.submit if has_parts else run_as_future
        return run(self._write_batch, headers, batch)

    def _write_batch(self, headers: list[PartHeader], batch: BatchResult) -> BatchResult:
        for header, cell_result in zip(headers, batch.cells, strict=True):
            for part in cell_result.parts:
                self.store.write_part(header, part.block, part.content.data, part.is_complete)
            with self._count_lock:
                self.written_count += len(cell_result.indices)
        return batch

    def close(self) -> None:
        """Wait for the submitted writes."""
        self._threads.shutdown()
