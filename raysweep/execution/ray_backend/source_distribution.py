"""Sends raysweep's source to the workers. It is pickled by value, so it cannot import raysweep.

Ray's `py_modules` cannot be used if the caller has started Ray, or in a submitted job that sets
`py_modules` itself.
"""

import hashlib
import importlib.util
import io
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any


def _list_source_files(package: Path) -> list[Path]:
    return sorted(file for file in package.rglob("*.py") if file.is_file())


def compute_source_digest(package: Path) -> str:
    source = b"".join(file.read_bytes() for file in _list_source_files(package))
    return hashlib.sha256(source).hexdigest()[:16]


def create_archive(package: Path) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in _list_source_files(package):
            archive.writestr(f"raysweep/{file.relative_to(package).as_posix()}", file.read_bytes())
    return content.getvalue()


def bootstrap_task(driver_versions: dict[str, str], archive: bytes, *arguments: Any) -> Any:
    """Make the driver's raysweep importable on this worker, and run the task."""
    if "raysweep" not in sys.modules:
        spec, digest = importlib.util.find_spec("raysweep"), driver_versions["raysweep"]
        # An installed copy of the same source is preferred, because its kernels may be compiled.
        if not (spec and spec.origin and compute_source_digest(Path(spec.origin).parent) == digest):
            sys.path.insert(0, str(_extract_archive(archive, digest)))
    worker = importlib.import_module("raysweep.execution.ray_backend.worker")
    return worker.run_task(driver_versions, *arguments)


def get_session_directory() -> Path:
    """Return the directory of the Ray session on this worker's node."""
    import ray

    context = ray.get_runtime_context()
    directory = Path(context.get_temp_dir(), context.get_session_name())
    directory.mkdir(exist_ok=True)
    return directory


def _extract_archive(archive: bytes, digest: str) -> Path:
    """Extract the source once per node, so that its workers share the compiled kernels."""
    directory = get_session_directory() / f"raysweep-{digest}"
    if not directory.exists():
        temporary_path = Path(tempfile.mkdtemp(dir=directory.parent))
        zipfile.ZipFile(io.BytesIO(archive)).extractall(temporary_path)
        try:
            temporary_path.rename(directory)
        except OSError:  # Another worker created the directory first.
            shutil.rmtree(temporary_path)
    if directory.lstat().st_uid != os.getuid():  # Ray's session directory is world-writable.
        raise PermissionError(f"{directory} belongs to another user, so its code is not run.")
    return directory
