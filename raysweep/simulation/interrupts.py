"""Ensures that an exception raised by a SIGINT or SIGTERM handler reaches the caller."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def propagate_interrupts() -> Iterator[Callable[[], None]]:
    """Re-raise a signal handler's exception that the enclosed code converted or suppressed.

    Numba converts a KeyboardInterrupt into a SystemError, finalizers and ctypes callbacks discard
    it, and some estimators catch it and return an unfinished fit.

    Yields:
        A function that re-raises the pending exception, if any. It is also called on exit.
    """
    interrupts: list[BaseException] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {
        number: handler
        for number in STOP_SIGNALS
        if is_main_thread and callable(handler := signal.getsignal(number))
    }

    def handle_signal(number: Any, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as interrupt:
            interrupts.append(interrupt)
            raise

    def raise_pending_interrupt() -> None:
        if interrupts:
            raise interrupts[0]

    try:
        for number in handlers:
            signal.signal(number, handle_signal)
        yield raise_pending_interrupt
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        raise_pending_interrupt()
