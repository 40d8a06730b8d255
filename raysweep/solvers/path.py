"""The result type of the solvers."""

from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array
from raysweep.status import Status


@dataclass(frozen=True, eq=False)
class Path:
    """The fits of one estimator over a grid of L values of λ.

    Attributes:
        lam: The values of λ.
        coef: The coefficients, L × p, or L × p × k for k outputs. A row is NaN if no minimiser
            exists at that λ.
        status: The status of each fit: `ok`, `not_converged` or `no_minimiser`.
        intercept: The intercepts, L or L × k. They are 0 unless an intercept was fitted.
            A fitted intercept is NaN if no minimiser exists.
    """

    lam: Array
    coef: Array
    status: tuple[Status, ...]
    intercept: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.intercept is None:
            object.__setattr__(self, "intercept", np.zeros_like(self.coef[:, 0]))
