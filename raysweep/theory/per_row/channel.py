"""The distribution of a user's label at each true score of a table, by interpolation."""

import math
from functools import lru_cache

import numpy as np

from raysweep.arrays import Array
from raysweep.model.channel import Channel, assign_label_groups, is_class_valued

GRID_SIZE, DRAW_COUNT = 512, 2048
"""The scores at which labels are drawn, and the draws at each."""
GROUP_COUNT = 24


def list_channel_components(
    channel: Channel, truth: Array, is_squared_loss: bool
) -> list[tuple[Array | float, Array, Array | float]]:
    """Return the weight, mean and variance of normal components of the labels at scores `truth`."""
    # Rounding the range up lets similar scores share one set of draws.
    bound = 2 ** (math.ceil(4 * math.log2(max(np.abs(truth).max(), 1e-12))) / 4)
    has_classes = is_class_valued(channel)
    group_count = 1 if is_squared_loss or has_classes else GROUP_COUNT
    grid, centres, groups = _tabulate_groups(channel, bound, group_count)
    centre = np.interp(truth, grid, centres)
    if has_classes:
        return [((1 + y * centre) / 2, np.full((1, 1), y), 0.0) for y in (1.0, -1.0)]
    # The groups of adjacent scores do not correspond, so only their centre is interpolated.
    nearest = np.searchsorted((grid[1:] + grid[:-1]) / 2, truth)
    return [(weight, centre + shift, variance) for weight, shift, variance in groups[..., nearest]]


@lru_cache(maxsize=8)
def _tabulate_groups(channel: Channel, bound: float, group_count: int) -> tuple[Array, ...]:
    """Return a grid of scores, the centre of the labels at each, and the groups of labels.

    The last has the shape (group, 3, score): a weight, a mean less the centre, and a variance.
    """
    grid = bound * np.sinh(np.linspace(-2, 2, GRID_SIZE)) / np.sinh(2)
    labels = channel.draw_labels(np.random.default_rng(0), np.tile(grid, DRAW_COUNT))
    labels = np.sort(labels.reshape(DRAW_COUNT, GRID_SIZE).T, axis=1)
    centres = labels.mean(axis=1) if group_count == 1 else labels[:, DRAW_COUNT // 2]
    index = assign_label_groups(labels, group_count) * GRID_SIZE + np.arange(GRID_SIZE)[:, None]
    deviations = (labels - centres[:, None]).ravel()
    counts, sums, squares = (
        np.bincount(index.ravel(), x, group_count * GRID_SIZE).reshape(group_count, GRID_SIZE)
        for x in (None, deviations, deviations**2)
    )
    means = sums / np.maximum(counts, 1)
    variances = np.maximum(squares / np.maximum(counts, 1) - means**2, 0)
    return grid, centres, np.stack([counts / DRAW_COUNT, means, variances], axis=1)
