"""The project's Numba decorator. Import it only from modules that are loaded lazily."""

import hashlib
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

FASTMATH_SUMS = {"contract", "reassoc"}
"""The `fastmath` flags that vectorise sums and preserve NaN and infinity."""

_IMPORT_PATTERN = re.compile(r"^(?:from (\S+) )?import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile `function` on its first call, cache it on disk, and release the GIL while it runs.

    `options` are passed to `numba.njit`. Division by zero gives inf or NaN, as in NumPy.
    """
    if function is None:
        return partial(kernel, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    compiled = numba.njit(**options)(function)
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return compiled
    try:
        compiled._cache = _KernelCache(function)
    except RuntimeError:  # Neither the package directory nor the home directory is writable.
        numba.config.CACHE_DIR = str(_create_private_directory())  # type: ignore[attr-defined]
        compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache(FunctionCache):
    """Numba's disk cache, keyed by all the sources that are compiled into the kernel."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba checks only the kernel's own file, although callees and constants are compiled into
        # it. The digest is in the file names too, because Numba writes an index before the code
        # that it lists, so that a concurrent process could otherwise load an earlier version.
        digest = _hash_sources(function.__module__)
        file_stem = f"{self._impl.filename_base}-{digest}"
        self._cache_file = IndexDataCacheFile(self.cache_path, file_stem, digest)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Load compiled code with Numba's runtime alone. The compiler's imports take 0.2 s."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


def as_readonly(array: np.ndarray) -> np.ndarray:
    """Return a read-only, C-ordered view, so that a kernel is compiled for one array type only."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


@cache
def _hash_sources(module_name: str) -> str:
    """Hash the source of a module and of all that it imports from its package, transitively."""
    package = module_name.partition(".")[0]
    names, digest = [module_name], hashlib.sha256()
    for name in names:
        source = Path(str(sys.modules[name].__file__)).read_text(encoding="utf-8")
        digest.update(source.encode())
        for parent, members in _IMPORT_PATTERN.findall(source):
            for member in re.findall(r"[\w.]+", members):
                imported = f"{parent}.{member}" if parent else member
                imported = imported if imported in sys.modules else parent
                if imported.partition(".")[0] == package and imported not in names:
                    names.append(imported)
    return digest.hexdigest()[:16]


def _create_private_directory() -> Path:
    """Create a cache directory that only this user can write, since Numba executes its content."""
    directory = Path(tempfile.gettempdir(), f"raysweep-kernels-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    info = directory.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise PermissionError(
            f"Cannot cache compiled code in {directory}: it must be a directory with mode 700 that "
            "the current user owns. Set NUMBA_CACHE_DIR to a writable directory."
        )
    return directory
