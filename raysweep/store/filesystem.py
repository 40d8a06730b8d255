"""A directory on a disk or in an object store, with atomic writes."""

import errno
import os
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import pyarrow as pa
from filelock import FileLock
from pyarrow import fs

from raysweep.errors import StoreError
from raysweep.redact import redact_text


class StorageDirectory:
    """Files under a path or a URI that `pyarrow.fs` opens. Names use forward slashes."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = location = os.fspath(location)
        self.display_path = (
            redact_text(location).partition("?")[0] if "://" in location else location
        )
        with self._translate_errors("open", ""):
            if "://" in location:
                self.filesystem, self.root = fs.FileSystem.from_uri(location)
            else:
                self.filesystem = fs.LocalFileSystem()
                self.root = Path(location).expanduser().resolve().as_posix()
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        self._lock = FileLock(self.get_path("_lock")) if self.is_local else None
        # Concurrent requests hide the latency of an object store.
        self.thread_count = 1 if self.is_local else 16
        self._file_locks = [threading.Lock() for _ in range(256)]

    def get_path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}" if name else self.root

    def format_path(self, name: str) -> str:
        """Return the location of `name` without credentials, for use in messages."""
        return f"{self.display_path.rstrip('/')}/{name}" if name else self.display_path

    def has_file(self, name: str) -> bool:
        with self._translate_errors("read", name):
            return bool(
                self.filesystem.get_file_info(self.get_path(name)).type != fs.FileType.NotFound
            )

    def list_names(self, directory: str) -> list[str]:
        """Return the sorted names of the entries of `directory`; none if it does not exist."""
        with self._translate_errors("list", directory):
            entries = self.filesystem.get_file_info(
                fs.FileSelector(self.get_path(directory), allow_not_found=True)
            )
        return sorted(info.base_name for info in entries)

    def read_file(self, name: str) -> bytes | None:
        """Return the file's content, or None if it does not exist."""
        with (
            self._translate_errors("read", name),
            suppress(FileNotFoundError),
            self.filesystem.open_input_file(self.get_path(name)) as file,
        ):
            return bytes(file.read())
        return None

    def write_file(self, name: str, content: bytes | memoryview | pa.Buffer) -> None:
        """Create or replace the file atomically."""
        path = self.get_path(name)
        with self.lock_directory(), self._translate_errors("write", name):
            if not self.is_local:
                # An object becomes visible only when its upload is complete.
                with self.filesystem.open_output_stream(path, compression=None) as stream:
                    stream.write(content)
                return
            # A fixed name is safe under the lock, and killed runs then leave at most one such file.
            with _write_temporary_file(Path(path).with_name("_writing"), content) as temporary_path:
                temporary_path.replace(path)

    def write_file_if(
        self, name: str, content: bytes | memoryview, condition: Callable[[], bool]
    ) -> bool:
        """Replace a file on a disk if `condition` holds under the lock, and return whether it did.

        The content is written before the lock is taken, so that many processes can write at once.
        """
        path = Path(self.get_path(name))
        with (
            self._translate_errors("write", name),
            _write_temporary_file(path.with_name(f"_writing-{uuid.uuid4().hex}"), content) as file,
            self.lock_directory(),
        ):
            if is_satisfied := condition():
                file.replace(path)
        return is_satisfied

    def delete_file(self, name: str) -> None:
        with self._translate_errors("delete", name), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.get_path(name))

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Exclude other writing processes. In an object store, which has no lock, do nothing."""
        with self._translate_errors("write", ""), self._lock or nullcontext():
            yield

    @contextmanager
    def lock_file(self, name: str) -> Iterator[None]:
        """Exclude other writing processes, and other threads that modify the file `name`."""
        with self.lock_directory(), self._file_locks[hash(name) % len(self._file_locks)]:
            yield

    @contextmanager
    def _translate_errors(self, action: str, name: str) -> Iterator[None]:
        try:
            yield
        except StoreError:
            raise
        except (OSError, pa.ArrowException) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                cause = "the disk is full. Nothing is damaged: free some space and run it again."
            else:
                cause = getattr(error, "strerror", None) or redact_text(str(error))
                if "Cannot parse URI" in cause:
                    cause += ". In a password, write / as %2F, @ as %40 and + as %2B."
            raise StoreError(f"Cannot {action} {self.format_path(name)}: {cause}") from None


@contextmanager
def _write_temporary_file(path: Path, content: bytes | memoryview | pa.Buffer) -> Iterator[Path]:
    """Write `content` to `path`, and delete that file on exit unless it has been renamed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.write_bytes(content)
        yield path
    finally:
        path.unlink(missing_ok=True)
