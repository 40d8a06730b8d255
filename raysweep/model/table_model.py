"""The description of a finite table, from which rows are resampled, that the theory takes."""

from dataclasses import dataclass
from typing import Literal

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import NoiseMixture
from raysweep.model.channel import Channel


@dataclass(frozen=True, eq=False)
class TableModel:
    """n of the N rows of `X`, drawn uniformly at random. The test rows are those not drawn.

    Attributes:
        n: The number of rows drawn.
        X: The N × p table, whose columns have mean 0 and variance 1.
        replace: Whether rows are drawn with replacement.
        is_gaussian: Whether `X` and `target` are one random rotation of a table. The prediction
            is then for the average over all rotations.
        labels: How labels are simulated from the scores x·β0, or the type of `target`: "numeric"
            (mean 0 and variance 1) or "classes" (±1).
        target: The N real labels, or None if labels are simulated.
        signals: For simulated labels, a p × K matrix of K equally likely values of β0. K is 1 if
            the placement is fixed. Otherwise the columns are independent placements.
        noise: The noise of simulated linear labels, which is drawn anew for each drawn row.
        intercept: Whether the estimator fits an unpenalised intercept.
        label_imbalance: If the theory sets it, the equations are conditioned on the mean of the
            drawn class labels, which is this many standard deviations from its expectation.
    """

    n: int
    X: Array
    replace: bool
    is_gaussian: bool
    labels: Literal["linear", "sign", "logistic", "numeric", "classes"] | Channel
    target: Array | None = None
    signals: Array | None = None
    noise: NoiseMixture | None = None
    intercept: bool = False
    label_imbalance: float | None = None
