"""The result types of the theory."""

from dataclasses import dataclass, field

import numpy as np

from raysweep.arrays import Array
from raysweep.status import Status

QUANTILE_LEVELS = (np.arange(128) + 0.5) / 128
"""The levels at which the distribution of a coordinate is reported."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """The predicted metrics along a λ path.

    Attributes:
        lam: The λ values, in increasing order.
        values: Each metric at each λ: NaN unless the status is OK, and inf if its mean is infinite.
        status: The status at each λ.
        errors: The standard errors of the values that are Monte Carlo estimates.
        coordinates: For each λ, the quantiles of √n β̂_j at `QUANTILE_LEVELS`.
    """

    lam: Array
    values: dict[str, Array]
    status: tuple[Status, ...]
    errors: dict[str, Array] = field(default_factory=dict)
    coordinates: Array | None = None


@dataclass(frozen=True)
class NoTheory:
    """The reason why no theory applies, as a sentence for the report."""

    reason: str


def compute_quantiles(samples: Array) -> Array:
    """Return the quantiles of `samples` at `QUANTILE_LEVELS`, along the last axis."""
    return np.sort(samples)[..., (QUANTILE_LEVELS * samples.shape[-1]).astype(int)]


def merge_predictions(
    parts: list[Prediction], values: dict[str, Array], errors: dict[str, Array]
) -> Prediction:
    """Return `values` and `errors` with the worst status and the pooled coordinates of `parts`."""
    statuses_by_lam = zip(*(part.status for part in parts), strict=True)
    status = tuple(max(statuses, key=lambda status: status.code) for statuses in statuses_by_lam)
    pooled = np.hstack([part.coordinates for part in parts if part.coordinates is not None])
    coordinates = np.where(np.isnan(pooled).any(axis=1)[:, None], np.nan, compute_quantiles(pooled))
    return Prediction(parts[0].lam, values, status, errors, coordinates)
