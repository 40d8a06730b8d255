"""Repeated products with one square matrix, which skip the zeros outside its band."""

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import kernel
from raysweep.solvers.gram import allocate_aligned_zeros
from raysweep.solvers.tile import TILE_BYTES, multiply_into

PANEL_WIDTH = TILE_BYTES // 4
NEGLIGIBLE_FRACTION = 2.0**-21
"""Entries below this fraction of the largest are rounding error in single precision."""


class BandedMatrix:
    """A square matrix in single precision, as panels of columns. A full matrix is the widest band.

    Attributes:
        panels: The columns in groups of `PANEL_WIDTH`, each group contiguous.
        row_ranges: For each panel, the start and the end of the rows that are not negligible.
    """

    def __init__(self, matrix: Array) -> None:
        size, starts = len(matrix), range(0, len(matrix), PANEL_WIDTH)
        panels = allocate_aligned_zeros(len(starts) * size, PANEL_WIDTH, np.empty((0, 0), "f4"))
        self.panels = panels.reshape(len(starts), size, PANEL_WIDTH)
        for panel, start in zip(self.panels, starts, strict=True):
            panel[:, : size - start] = matrix[:, start : start + PANEL_WIDTH]
        magnitudes = np.abs(self.panels).max(axis=2)
        is_used = magnitudes > NEGLIGIBLE_FRACTION * magnitudes.max()
        self.row_ranges = np.column_stack([is_used.argmax(1), size - is_used[:, ::-1].argmax(1)])

    def multiply_rows(self, rows: Array) -> Array:
        """Return `rows` times the matrix, in single precision."""
        out = np.empty(rows.shape, np.float32)
        _multiply_panels(np.ascontiguousarray(rows, np.float32), self.panels, self.row_ranges, out)
        return out


@kernel(_nrt=False)
def _multiply_panels(rows: Array, panels: Array, row_ranges: Array, out: Array) -> None:
    for k in range(len(panels)):
        low, high, start = row_ranges[k, 0], row_ranges[k, 1], k * PANEL_WIDTH
        result = out[:, start : start + PANEL_WIDTH]
        multiply_into(result, rows[:, low:high], panels[k, low:high], 1, False)
