"""The replicates under one `output`, shared by all its studies."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pyarrow as pa

from raysweep.errors import StoreError
from raysweep.replicates import Replicates, concatenate_replicates
from raysweep.store import parts
from raysweep.store.blocks import BlockLayout
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.parts import FORMAT_VERSION, PartHeader, check_format
from raysweep.store.ranges import RangeSet

_PART_PATTERN = re.compile(r"\d{9}-\d{9}\.parquet")
_CHUNK_ROWS = 131_072
_MAX_MERGE_ATTEMPTS = 3

T = TypeVar("T")


class MissingReplicatesError(StoreError):
    """Expected replicates of the cell `cell_id` are absent, or their part is corrupt."""

    def __init__(self, display_path: str, problem: str, cell_id: str) -> None:
        super().__init__(
            f"{display_path} {problem}. Run the study's command again to recompute it."
        )
        self.cell_id = cell_id


def get_block_layout(header: PartHeader) -> BlockLayout:
    return BlockLayout.from_sizes(header.keys["n"], header.keys["p"], len(header.lam))


def _format_part_name(cell_id: str, block: range) -> str:
    return f"replicates/{cell_id}/{block.start:09d}-{block.stop - 1:09d}.parquet"


def _merge_part(
    header: PartHeader, old: Replicates, content: bytes | memoryview, name: str
) -> bytes:
    old, new = map(header.complete_replicates, (old, parts.decode_part(bytes(content), name)))
    return parts.encode_part(header, parts.merge_replicates(old, new))


class ReplicateStore:
    """Reads and writes parts. With `repair`, it quarantines corrupt parts and calls `log`."""

    def __init__(
        self, directory: StorageDirectory, log: Callable[[str], None] = print, repair: bool = False
    ) -> None:
        self.directory, self.log, self.repair = directory, log, repair
        if marker := directory.read_file("format.json"):
            try:
                check_format(json.loads(marker)["format"], directory.display_path)
            except (ValueError, KeyError, TypeError):
                raise StoreError(
                    f"{directory.format_path('format.json')} is not raysweep's. "
                    "Choose another output."
                ) from None
        self._has_marker = bool(marker)

    def write_format_marker(self) -> None:
        """Record the format version in the directory."""
        if not self._has_marker:
            self.directory.write_file(
                "format.json", json.dumps({"format": FORMAT_VERSION}).encode()
            )
            self._has_marker = True

    def list_cell_ids(self) -> set[str]:
        return set(self.directory.list_names("replicates"))

    def _list_parts(self, cell_id: str, count: float = np.inf) -> list[str]:
        """Return the cell's parts that start below the replicate number `count`, in order."""
        return [
            f"replicates/{cell_id}/{name}"
            for name in self.directory.list_names(f"replicates/{cell_id}")
            if _PART_PATTERN.fullmatch(name) and int(name[:9]) < count
        ]

    def scan_completed(self, cell_ids: Sequence[str], count: int) -> dict[str, RangeSet]:
        """Return each cell's successful replicates in the intact parts that start below `count`."""
        stored_ids = sorted(self.list_cell_ids().intersection(cell_ids))
        intervals: dict[str, list[tuple[int, int]]] = {cell_id: [] for cell_id in cell_ids}

        def scan_part(cell_id: str, name: str) -> None:
            with suppress(MissingReplicatesError):
                ranges = self._read_part(cell_id, name, parts.read_completed_ranges)
                intervals[cell_id].extend(ranges.intervals)

        executor = ThreadPoolExecutor(self.directory.thread_count)
        try:
            listings = executor.map(lambda cell_id: self._list_parts(cell_id, count), stored_ids)
            for future in [
                executor.submit(scan_part, cell_id, name)
                for cell_id, names in zip(stored_ids, listings, strict=True)
                for name in names
            ]:
                future.result()
        finally:
            executor.shutdown(cancel_futures=True)
        return {cell_id: RangeSet.from_intervals(items) for cell_id, items in intervals.items()}

    def read_first_and_last(self, cell_id: str, count: int) -> Replicates | None:
        """Return up to `count` successful replicates from each end of a cell, or None."""

        def read_end(names: Iterable[str], selection: slice) -> Replicates | None:
            for name in names:
                with suppress(MissingReplicatesError):
                    replicates = self._read_part(cell_id, name, parts.decode_part)
                    if len(numbers := replicates.indices[~replicates.is_failed][selection]):
                        return replicates.select_mask(np.isin(replicates.indices, numbers))
            return None

        names = self._list_parts(cell_id)
        first, last = read_end(names, np.s_[:count]), read_end(reversed(names), np.s_[-count:])
        return parts.merge_replicates(first, last) if first and last else None

    def write_part(
        self, header: PartHeader, block: range, content: bytes | memoryview, is_complete: bool
    ) -> None:
        """Store a part. Unless it `is_complete` (full, no failure), merge it with the old one."""
        cell_id = header.keys["cell"]
        name = _format_part_name(cell_id, block)
        with self.directory.lock_file(name):
            if not is_complete:
                with suppress(MissingReplicatesError):
                    old = self._read_part(cell_id, name, parts.decode_part)
                    content = _merge_part(header, old, content, name)
            self.directory.write_file(name, content)

    def try_write_part(
        self, header: PartHeader, block: range, content: bytes | memoryview, is_complete: bool
    ) -> bool:
        """Store a part while many other processes write too. Return whether it was stored.

        A merge is computed without the lock, and is discarded if the old part changes meanwhile.
        An object store has no lock for that check, so there only a complete part is stored.
        """
        directory, name = self.directory, _format_part_name(header.keys["cell"], block)
        if not directory.is_local:
            if is_complete:
                directory.write_file(name, content)
            return is_complete
        if is_complete:
            return directory.write_file_if(name, content, lambda: True)

        def try_merge(old: bytes | None) -> bool:
            merged = content
            if old is not None:
                merged = _merge_part(header, parts.decode_part(old, name), content, name)
            return directory.write_file_if(name, merged, lambda: directory.read_file(name) == old)

        with suppress(parts.CorruptPartError):  # `write_part` quarantines the old part.
            return any(try_merge(directory.read_file(name)) for _ in range(_MAX_MERGE_ATTEMPTS))
        return False

    def iter_blocks(self, header: PartHeader, count: int) -> Iterator[tuple[range, Replicates]]:
        """Yield the first `count` replicates of a cell, block by block."""
        cell_id = header.keys["cell"]
        for block in get_block_layout(header).list_blocks(range(count)):
            name = _format_part_name(cell_id, block)
            replicates = self._read_part(cell_id, name, parts.decode_part).select_range(
                range(count)
            )
            if len(replicates.indices) < min(block.stop, count) - block.start:
                raise MissingReplicatesError(
                    self.directory.format_path(name), "lacks some replicates", cell_id
                )
            yield block, header.complete_replicates(replicates)

    def iter_chunks(self, header: PartHeader, count: int) -> Iterator[Replicates]:
        """Yield the first `count` replicates, in chunks that depend only on the cell's sizes."""
        chunk_size, pending = min(4096, _CHUNK_ROWS // len(header.lam)), []
        for block, replicates in self.iter_blocks(header, count):
            pending.append(replicates)
            if block.stop >= count or block.stop - pending[0].indices[0] >= chunk_size // 2:
                yield concatenate_replicates(pending)
                pending = []

    def iter_tables(self, header: PartHeader, count: int) -> Iterator[pa.Table]:
        """Yield the stored rows of the first `count` replicates, block by block."""
        cell_id = header.keys["cell"]
        for block in get_block_layout(header).list_blocks(range(count)):
            name, stop = _format_part_name(cell_id, block), min(block.stop, count)
            table = self._read_part(cell_id, name, parts.read_table)
            row_count = (stop - block.start) * len(header.lam)
            if len(table) < row_count or table["replicate"][row_count - 1].as_py() != stop - 1:
                raise MissingReplicatesError(
                    self.directory.format_path(name), "lacks some replicates", cell_id
                )
            yield header.complete_table(table.slice(0, row_count).cast(parts.SCHEMA))

    def _read_part(self, cell_id: str, name: str, reader: Callable[[bytes, str], T]) -> T:
        content, display_path = self.directory.read_file(name), self.directory.format_path(name)
        if content is None:
            raise MissingReplicatesError(display_path, "is missing", cell_id)
        try:
            return reader(content, display_path)
        except parts.CorruptPartError:
            if self.repair:
                self._quarantine_part(name, content)
            raise MissingReplicatesError(display_path, "is damaged", cell_id) from None

    def _quarantine_part(self, name: str, content: bytes) -> None:
        target = "damaged/" + name.removeprefix("replicates/").replace("/", "-") + ".damaged"
        with self.directory.lock_directory():
            if self.directory.read_file(name) != content:
                return  # Another run has already moved or rewritten the part.
            self.directory.write_file(target, content)
            self.directory.delete_file(name)
        self.log(
            f"{self.directory.format_path(name)} is truncated or damaged. It was moved to "
            f"{self.directory.format_path(target)}, and will be recomputed."
        )
