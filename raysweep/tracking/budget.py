"""Limit the CPU time that live updates take from the workers."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

CPU_FRACTION = 0.008
"""The fraction of the run's cores for one budget. Analysis and logging have one budget each."""
MAX_CORE_COUNT = 8
"""More cores do not raise the budget, because the analysis shares the driver's GIL."""
MIN_INTERVAL_SECONDS = 2.0


class CpuBudget:
    """Spaces the repetitions of a task by its measured CPU time.

    Args:
        core_count: The number of cores that the run uses on this machine.
    """

    def __init__(self, core_count: int) -> None:
        self._rate = CPU_FRACTION * min(core_count, MAX_CORE_COUNT)
        self._next_time = time.monotonic()

    @property
    def delay_seconds(self) -> float:
        """The time until the next repetition may start."""
        return max(self._next_time - time.monotonic(), 0.0)

    @contextmanager
    def charge_cpu_time(self) -> Iterator[None]:
        """Charge the calling thread's CPU time inside the context to the budget."""
        start_time, start_cpu_time = time.monotonic(), time.thread_time()
        try:
            yield
        finally:
            interval = (time.thread_time() - start_cpu_time) / self._rate
            self._next_time = start_time + max(interval, MIN_INTERVAL_SECONDS)
