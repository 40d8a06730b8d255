"""Replicates of one cell as arrays: the format between the tasks, the store and the analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from raysweep.arrays import Array
from raysweep.status import Status

STATUSES = tuple(status.value for status in Status)
OK, NO_MINIMISER, NOT_CONVERGED, FAILED = (status.code for status in Status)

SKETCHED_REPLICATE_COUNT = 8
"""The replicates with an index below this store a sketch of their coordinates."""


@dataclass(frozen=True, eq=False)
class Replicates:
    """N replicates of one cell, at L ascending values of λ.

    Attributes:
        indices: The N replicate indices, in ascending order.
        status: The status codes (N × L), which index `STATUSES`.
        values: Each metric's values (N × L), which are NaN where the status is not `OK`.
        controls: The control variates (N × L × K), whose mean is exactly 0.
        control_names: The K names of the control variates, in order of priority.
        causes: The error message of each failed replicate, by index.
        coordinates: Evenly spaced order statistics of √n β̂ (L × Q), by replicate index. Q
            further columns follow for each metric that has a sketch.
    """

    indices: Array
    status: Array
    values: Mapping[str, Array]
    controls: Array
    control_names: tuple[str, ...] = ()
    causes: Mapping[int, str] = field(default_factory=dict)
    coordinates: Mapping[int, Array] = field(default_factory=dict)

    @property
    def is_failed(self) -> Array:
        """The mask of the replicates with the status `NOT_CONVERGED` or `FAILED` at some λ."""
        return np.asarray((self.status >= NOT_CONVERGED).any(axis=1))

    def select_controls(self, names: tuple[str, ...]) -> Array:
        """Return the controls `names` (N × L × K), with NaN for those that these replicates lack.

        Failed replicates have no controls, and an earlier release may have stored fewer.
        """
        if names == self.control_names:
            return self.controls
        controls = np.full((*self.status.shape, len(names)), np.nan)
        for index, name in enumerate(names):
            if name in self.control_names:
                controls[..., index] = self.controls[..., self.control_names.index(name)]
        return controls

    def select_mask(self, mask: Array) -> "Replicates":
        """Return the replicates at which `mask`, of length N, is true."""
        if mask.all():
            return self
        selected = set(self.indices[mask].tolist())
        return Replicates(
            self.indices[mask],
            self.status[mask],
            {name: values[mask] for name, values in self.values.items()},
            self.controls[mask],
            self.control_names,
            {index: cause for index, cause in self.causes.items() if index in selected},
            {index: sketch for index, sketch in self.coordinates.items() if index in selected},
        )

    def select_range(self, indices: range) -> "Replicates":
        """Return the replicates whose index lies in `indices`."""
        return self.select_mask((indices.start <= self.indices) & (self.indices < indices.stop))


def concatenate_replicates(chunks: Sequence[Replicates]) -> Replicates:
    """Return the union of chunks of one cell, which must have no index in common."""
    if len(chunks) == 1:
        return chunks[0]
    indices = np.concatenate([chunk.indices for chunk in chunks])
    order = slice(None) if np.all(np.diff(indices) > 0) else np.argsort(indices)
    names = max((chunk.control_names for chunk in chunks), key=len)
    controls = [chunk.select_controls(names) for chunk in chunks]
    values = {name: [chunk.values[name] for chunk in chunks] for name in chunks[0].values}
    return Replicates(
        indices[order],
        np.concatenate([chunk.status for chunk in chunks])[order],
        {name: np.concatenate(arrays)[order] for name, arrays in values.items()},
        np.concatenate(controls)[order],
        names,
        dict(sorted(item for chunk in chunks for item in chunk.causes.items())),
        {index: sketch for chunk in chunks for index, sketch in chunk.coordinates.items()},
    )
