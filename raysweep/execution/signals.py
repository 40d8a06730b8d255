"""Protects critical sections and child processes from SIGINT and SIGTERM."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from raysweep.simulation.interrupts import STOP_SIGNALS


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver the first signal when the context exits, and a second one immediately.

    On exit the previous handlers are restored, even if the enclosed code installed others.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS if is_main_thread}
    pending_signals: list[int] = []

    def restore_handlers() -> None:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def record_signal(number: int, _: Any) -> None:
        pending_signals.append(number)
        restore_handlers()

    for number in handlers:
        signal.signal(number, record_signal)
    try:
        yield
    finally:
        restore_handlers()
        if pending_signals:
            signal.raise_signal(pending_signals[0])


@contextmanager
def block_sigterm() -> Iterator[None]:
    """Block SIGTERM. Processes started in the context inherit the mask, and so survive it."""
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
