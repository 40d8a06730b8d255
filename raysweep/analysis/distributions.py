"""Quantiles at one λ: of the optimal value over replicates, and of the coordinates of √n β̂."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics.base import CellMetric
from raysweep.replicates import Replicates

DISTRIBUTION_METRIC_NAMES = ("objective", "auxiliary_objective")
MAX_LEVEL_COUNT = 128
MAX_REPLICATES = 16_384
"""Only the replicates with a smaller index are used, since more would not change a figure."""


class QuantileCollector:
    """Collects the values of a design or a twin at the λ with index `lam_index`, once set.

    The sketches in `sketch_indices` are collected at their own λ instead.
    """

    def __init__(self, metrics: Sequence[CellMetric] = ()) -> None:
        names = (metric.definition.sketch_name for metric in metrics)
        self._sketch_names = ["coordinate", *filter(None, names)]
        self.lam_index: int | None = None
        self.sketch_indices: dict[str, int] = {}
        self._values: dict[str, list[Array]] = defaultdict(list)
        self._level_counts: dict[str, int] = {}

    def add_chunk(self, chunk: Replicates) -> None:
        if self.lam_index is None or chunk.indices[0] >= MAX_REPLICATES:
            return
        mask = (chunk.indices < MAX_REPLICATES) & ~chunk.is_failed
        for name in DISTRIBUTION_METRIC_NAMES:
            if name in chunk.values:
                self._values[name].append(chunk.values[name][mask, self.lam_index])
        for _, sketch in sorted(chunk.coordinates.items()):
            blocks = np.split(sketch, len(self._sketch_names), axis=1)
            for name, block in zip(self._sketch_names, blocks, strict=True):
                self._values[name].append(block[self.sketch_indices.get(name, self.lam_index)])
                self._level_counts[name] = block.shape[1]

    def compute_quantiles(self) -> dict[str, Array]:
        """Return each quantity's quantiles, at the levels of `compute_midpoint_levels`."""
        quantiles = {}
        for name, arrays in self._values.items():
            values = np.concatenate(arrays)
            values = np.sort(values[np.isfinite(values)])
            if len(values) and name in self._sketch_names[1:]:
                # Finer levels than those of one sketch would understate the tails.
                levels = compute_midpoint_levels(self._level_counts[name])
                quantiles[name] = np.quantile(values, levels, method="hazen")
            elif len(values):
                levels = compute_midpoint_levels(min(MAX_LEVEL_COUNT, len(values)))
                quantiles[name] = values[(levels * len(values)).astype(int)]
        return quantiles


def find_sketch_indices(metrics: Sequence[CellMetric], means: Array) -> dict[str, int]:
    """Return for each sketch the index of the λ where its metric is farthest from the theory."""
    return {
        name: int(np.nan_to_num(np.abs(curve - metric.theory.mean), nan=-1).argmax())
        for metric, curve in zip(metrics, means.T, strict=True)
        if (name := metric.definition.sketch_name) and metric.theory
    }


def compute_midpoint_levels(count: int) -> Array:
    return (np.arange(count) + 0.5) / count
