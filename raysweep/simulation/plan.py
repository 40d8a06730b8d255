"""The plan of a study: its cells, replicate count, precision and margin."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.simulation.cell import Cell

ANALYSIS_VERSION = 2
"""Increment this with any change to means, bands or verdicts, so that a rerun is a new study."""


@dataclass(frozen=True, eq=False)
class Plan:
    """All inputs that determine a study's tables.

    Attributes:
        requested_cells: The cells of the user's grid, without the twins that they imply.
        leading_metrics: The name of each requested cell's leading metric, by cell id.
        replicate_count: The replicates per cell; the maximum if `precision` is set.
        precision: The relative half-width of the leading metric's interval at which a cell stops.
        margin: The largest gap that counts as agreement, unless a cell has its own for a metric.
        tuning_rules: The rules that select a λ in each replicate.
    """

    requested_cells: tuple[Cell, ...]
    leading_metrics: Mapping[str, str]
    replicate_count: int
    precision: float | None
    margin: float
    tuning_rules: tuple[str, ...] = ()

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """The requested cells and their twins by id, each twin after its first requested cell."""
        by_id = {cell.id: cell for cell in self.requested_cells}
        return {
            c.id: by_id.get(c.id, c) for cell in self.requested_cells for c in (cell, cell.twin)
        }

    @cached_property
    def id(self) -> str:
        """The suffix of the name of the study's directory."""
        cells = sorted(
            (cell.id, cell.theory_id, self.leading_metrics[cell.id], *cell.user_reference_ids)
            for cell in self.requested_cells
        )
        stale_twins = sorted(
            {cell.twin.id for cell in self.requested_cells if cell.twin.generation}
        )
        margins = sorted({item for cell in self.requested_cells for item in cell.margins.items()})
        settings = self.replicate_count, self.precision, self.margin, *margins, *self.tuning_rules
        return compute_fingerprint(ANALYSIS_VERSION, cells, *settings, *stale_twins)[:8]
