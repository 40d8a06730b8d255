"""Estimates the time of a replicate, and the remaining time of a run."""

from collections.abc import Sequence

from raysweep.simulation.cell import Cell

PRIOR_SECONDS = 5.0
"""The utilization estimate starts from this many seconds of fully busy workers."""


class CostModel:
    """Calibrates the cells' a priori time estimates against measurements.

    Attributes:
        scale_factors: The ratio of measured to estimated time, by model id. A model that has not
            been measured uses the most recent ratio.
    """

    def __init__(self) -> None:
        self.scale_factors: dict[str, float] = {}
        self._latest_factor = 1.0

    def estimate_seconds(self, cells: Sequence[Cell]) -> float:
        """Return the expected time of one replicate of `cells`, which share a model."""
        factor = self.scale_factors.get(cells[0].model.id, self._latest_factor)
        return factor * sum(cell.estimated_seconds for cell in cells)

    def record_seconds(self, cells: Sequence[Cell], seconds: float) -> None:
        self._latest_factor = max(seconds, 1e-6) / sum(cell.estimated_seconds for cell in cells)
        self.scale_factors[cells[0].model.id] = self._latest_factor


class EtaEstimator:
    """Estimates the remaining time from the workers' utilization.

    Utilization is the completed work divided by the available slot time. It is below 1 on a loaded
    machine, or if memory reservations leave CPUs idle.
    """

    def __init__(self) -> None:
        self._work_seconds: float | None = None
        self._slot_seconds, self._last_time = 0.0, 0.0

    def record_work(self, seconds: float) -> None:
        # The first batch only starts the measurement, because it includes the workers' startup.
        self._work_seconds = 0.0 if self._work_seconds is None else self._work_seconds + seconds

    def estimate_seconds(self, work_seconds: float, slot_count: int, now: float) -> float | None:
        """Return the wall time of `work_seconds` of work, or None before the first batch."""
        elapsed_seconds, self._last_time = now - self._last_time, now
        if self._work_seconds is None:
            return None
        self._slot_seconds += slot_count * elapsed_seconds
        prior = PRIOR_SECONDS * slot_count
        utilization = (self._work_seconds + prior) / (self._slot_seconds + prior)
        return work_seconds / (slot_count * utilization)
