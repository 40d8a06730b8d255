"""Signals that arrive during a replicate, and replicates that hang."""

import contextlib
import ctypes
import os
import re
import signal
import time

import pytest
from support import INLINE, TINY, build_first_cell, list_part_paths, run_tiny_study

import raysweep
from raysweep import runner
from raysweep.execution import stall_monitor
from raysweep.report.progress import TerminalDisplay
from raysweep.simulation.activity import list_local_activities


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A test runner that is started in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def raise_signal_in_replicate(signal_number):
    if list_local_activities():  # Not in the driver's trial calls.
        signal.raise_signal(signal_number)


def convert_interrupt(beta_hat, beta, X, y):
    """Behave like a Numba kernel that is interrupted while it boxes its result."""
    try:
        raise_signal_in_replicate(signal.SIGINT)
    except KeyboardInterrupt as interrupt:
        raise SystemError("returned a result with an exception set") from interrupt
    return 0.0


def suppress_interrupt(beta_hat, beta, X, y):
    with contextlib.suppress(KeyboardInterrupt):
        raise_signal_in_replicate(signal.SIGINT)
    return 0.0


def suppress_sigterm(beta_hat, beta, X, y):
    with contextlib.suppress(KeyboardInterrupt):
        raise_signal_in_replicate(signal.SIGTERM)
    return 0.0


@pytest.mark.parametrize("metric", [convert_interrupt, suppress_interrupt, suppress_sigterm])
def test_interrupt_in_replicate_stops_run(metric, tmp_path, capsys):
    with pytest.raises(KeyboardInterrupt) as caught:
        raysweep.run(*INLINE, f"output={tmp_path}", metrics=[metric])
    assert isinstance(caught.value, runner.SigtermInterrupt) == (metric is suppress_sigterm)
    assert "Interrupted. The 0 replicates" in capsys.readouterr().out
    assert not list_part_paths(tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("worker_count", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_stall_monitor_names_cell_and_replicate(worker_count, tmp_path, monkeypatch):
    run_tiny_study(tmp_path / "warm_up", "replicates=1")  # Loads the kernels.
    monkeypatch.setattr(stall_monitor, "MIN_STALL_SECONDS", 0.2)
    monkeypatch.setattr(stall_monitor, "POLL_INTERVAL_SECONDS", 0.1)
    trigger_value = build_first_cell(TINY).model.create_population().draw_sample(5).X[0, 0]
    messages = []

    def block_on_trigger(beta_hat, beta, X, y):
        deadline = time.monotonic() + 120
        while X[0, 0] == trigger_value and time.monotonic() < deadline:
            if worker_count:
                ctypes.PyDLL(None).usleep(100_000)  # Holds the GIL.
            else:
                time.sleep(0.02)
        return 0.0

    def stop_on_message(self, message):
        if (
            message.startswith("Replicate 5 ")
            and "the metric block_on_trigger" in message
            and not messages
        ):
            messages.append(message)
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(TerminalDisplay, TerminalDisplay.log.__name__, stop_on_message)
    with pytest.raises(KeyboardInterrupt):
        raysweep.run(
            *TINY, f"ray.workers={worker_count}", f"output={tmp_path}", metrics=[block_on_trigger]
        )
    pattern = (
        r"Replicate 5 of cell \w+ \(gaussian, ridge, n=20, p=10\) has spent \d+ s in the metric"
    )
    assert re.match(pattern, messages[0])
