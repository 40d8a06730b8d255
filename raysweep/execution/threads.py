"""Limits BLAS to one thread: tasks fill the cores, and results do not depend on the core count."""

from contextlib import AbstractContextManager
from typing import Any

from threadpoolctl import threadpool_limits


def limit_blas_threads() -> AbstractContextManager[Any]:
    """Apply the limit immediately, and return a context manager that lifts it on exit."""
    import scipy.linalg  # noqa: F401  SciPy has a separate BLAS, which must be loaded first.

    return threadpool_limits(1)
