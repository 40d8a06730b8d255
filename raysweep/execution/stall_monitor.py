"""Reports a replicate that runs far longer than expected, as when a user's function hangs."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from raysweep.simulation.activity import Activity
from raysweep.simulation.cell import Cell

MIN_STALL_SECONDS = 60.0
"""Long enough that compiling the kernels is not reported as a stall."""
POLL_INTERVAL_SECONDS = 10.0
ESTIMATE_FACTOR = 10
"""A cell's threshold is extended by this multiple of its estimated time per replicate."""


def format_cell(cell: Cell) -> str:
    """Identify a cell in a message, by its id and its main parameters."""
    design, penalty = cell.option_names["design"], cell.option_names["penalty"]
    return f"cell {cell.id} ({design}, {penalty}, n={cell.model.n}, p={cell.model.p})"


@contextmanager
def monitor_stalls(
    cells: Iterable[Cell], list_activities: Callable[[], list[Activity]], log: Callable[[str], None]
) -> Iterator[None]:
    """Poll `list_activities` on a thread, and log each step that exceeds its cell's threshold.

    A slow function cannot be distinguished from one that hangs, so the run continues. After a
    message, the cell's threshold becomes twice the reported time, which keeps the log short.
    """
    cells_by_id = {cell.id: cell for cell in cells}
    reported_seconds: dict[str, float] = {}
    stop_event = threading.Event()

    def check_activity(activity: Activity, cell: Cell) -> None:
        threshold = MIN_STALL_SECONDS + ESTIMATE_FACTOR * cell.estimated_seconds
        if activity.elapsed_seconds > max(threshold, 2 * reported_seconds.get(cell.id, 0)):
            reported_seconds[cell.id] = activity.elapsed_seconds
            log(
                f"Replicate {activity.replicate} of {format_cell(cell)} has spent "
                f"{activity.elapsed_seconds:.0f} s in {activity.step}. If that function hangs, "
                "press Ctrl-C: finished batches are stored."
            )

    def poll_activities() -> None:
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            for activity in sorted(list_activities(), reverse=True):
                if activity.cell_id in cells_by_id:
                    check_activity(activity, cells_by_id[activity.cell_id])

    thread = threading.Thread(target=poll_activities, name="raysweep-stall-monitor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
