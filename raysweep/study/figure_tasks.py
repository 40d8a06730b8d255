"""Distributes the figures of a report over Ray's workers, or over local processes."""

import contextlib
import pickle
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from raysweep.analysis.tables import Tables
from raysweep.execution.event_loop import EventLoop
from raysweep.execution.executor import Task
from raysweep.execution.tasks import SMALL_TASK_BYTES
from raysweep.processes import start_module
from raysweep.report.files import FigureFiles, FigureSource, render_figure

MIN_REMOTE_FIGURE_COUNT = 5
"""The driver draws fewer figures in about the time that a worker takes to import Matplotlib."""
STARTUP_FIGURE_COUNT = 2
"""The number of figures that the driver draws while a local process starts."""
MAX_PROCESS_COUNT = 5


def start_figures(
    loop: EventLoop, core_count: int, tables: Tables, figure_count: int
) -> FigureSource:
    """Start to draw figures in other processes, which end with `loop`, if that saves time.

    A figure whose task fails is omitted, so that the driver draws it or reports why it cannot.
    """
    if figure_count < MIN_REMOTE_FIGURE_COUNT:
        return lambda _: None
    if loop.is_remote and loop.slot_count > 1:
        return _draw_on_ray(loop, tables, figure_count).get
    process_count = min(core_count - 1, figure_count // 4, MAX_PROCESS_COUNT)
    futures: dict[int, Future[dict[int, FigureFiles]]] = {}
    if process_count > 0:
        count = (figure_count - STARTUP_FIGURE_COUNT) * process_count // (process_count + 1)
        threads = loop.enter_context(ThreadPoolExecutor(process_count, "raysweep-figures"))
        for indices in np.array_split(range(figure_count - count, figure_count), process_count):
            with contextlib.suppress(OSError):  # The number of processes may be limited.
                future = _draw_in_process(loop, threads, tables, indices.tolist())
                futures |= dict.fromkeys(indices.tolist(), future)

    def wait_for_figure(index: int) -> FigureFiles | None:
        if index not in futures or futures[index].exception():
            return None
        return futures[index].result().get(index)

    return wait_for_figure


def _draw_in_process(
    stack: contextlib.ExitStack, threads: ThreadPoolExecutor, tables: Tables, indices: list[int]
) -> Future[dict[int, FigureFiles]]:
    request = pickle.dumps((tables, indices))
    process = start_module("raysweep.report.figure_worker")
    stack.callback(process.kill)
    return threads.submit(lambda: pickle.loads(process.communicate(request)[0]))


def _draw_on_ray(loop: EventLoop, tables: Tables, figure_count: int) -> dict[int, FigureFiles]:
    executor = loop.get_executor()
    shared_input, futures = executor.put_input(tables), list[Future[FigureFiles]]()
    for index in range(figure_count):
        if index >= (capacity := executor.capacity):
            futures[index - capacity].exception()  # Waits, so that `ray.workers` is respected.
        task = Task(render_figure, shared_input, (index,), SMALL_TASK_BYTES, f"figure {index}")
        futures.append(executor.submit(task))
    return {i: future.result() for i, future in enumerate(futures) if not future.exception()}
