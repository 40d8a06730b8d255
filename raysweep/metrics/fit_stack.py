"""Several replicates of one cell, with the sums that the built-in metrics share.

Every array has the replicate as its first axis. See `solvers.stack` for the rule that they follow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from raysweep.arrays import Array
from raysweep.caching import cached_property
from raysweep.metrics.fit import Draw, Fit
from raysweep.model.column_groups import find_nonzero_groups
from raysweep.model.sigma import DiagonalSigma
from raysweep.solvers.estimator import Estimator
from raysweep.solvers.stack import ProblemStack, stack_arrays


@dataclass(frozen=True, eq=False)
class DrawStack:
    """Draws of one model, with a `cache` that its cells share."""

    members: Sequence[Draw]
    cache: dict[str, Any] = field(default_factory=dict)

    @property
    def first(self) -> Draw:
        """A draw from which to read what all of them have in common, such as n."""
        return self.members[0]

    @cached_property
    def problems(self) -> ProblemStack:
        return ProblemStack([draw.problem for draw in self.members])

    @cached_property
    def beta(self) -> Array:
        """β0, or zeros if the design has none."""
        X, y = self.first.sample.X, self.first.sample.y
        if self.first.sample.beta is None:
            return np.zeros((len(self.members), X.shape[1], *y.shape[1:]))
        return np.array([draw.sample.beta for draw in self.members], dtype=np.float64, order="C")

    @cached_property
    def variances(self) -> Array | None:
        """The diagonal of Σ if it is diagonal and there is one output and a β0; otherwise None."""
        sample, population = self.first.sample, self.first.population
        if sample.beta is None or sample.y.ndim > 1:
            return None
        if not isinstance(self.first.sigma, DiagonalSigma):
            return None
        sigmas = (population.get_replicate_sigma(draw.replicate) for draw in self.members)
        return np.array([sigma.variances for sigma in sigmas])


class CoefficientSums(NamedTuple):
    """Sums over all coefficients at each λ, with e = β̂ − β0, and the maximum of |e|.

    `weighted_squared_error` is eᵀΣe if `DrawStack.variances` is not None.
    """

    squared_error: Array
    weighted_squared_error: Array
    max_error: Array
    l1_norm: Array
    squared_norm: Array
    selected_count: Array
    true_positive_count: Array


class SelectionCounts(NamedTuple):
    """The counts of selected coefficients at each λ, and the mask of the support of β0."""

    selected_count: Array
    true_positive_count: Array
    is_true: Array


@dataclass(frozen=True, eq=False)
class FitStack:
    """One estimator's paths on several samples. The fields are those of `Fit`."""

    draws: DrawStack
    estimator: Estimator
    lam: Array
    coef: Array
    intercept: Array
    is_ok: Array

    @classmethod
    def from_fit(cls, fit: Fit) -> Self:
        arrays = (stack_arrays([array]) for array in (fit.coef, fit.intercept, fit.is_ok))
        stack = cls(DrawStack([fit.draw]), fit.estimator, fit.lam, *arrays)
        vars(stack)["members"] = [fit]
        return stack

    @cached_property
    def members(self) -> list[Fit]:
        rows = zip(self.draws.members, self.coef, self.intercept, self.is_ok, strict=True)
        return [Fit(draw, self.estimator, self.lam, *arrays) for draw, *arrays in rows]

    @cached_property
    def residual_squares(self) -> Array:
        """The sum of the squared training residuals, at each λ."""
        from raysweep.metrics import kernels  # Loads Numba.

        problems = self.draws.problems
        intercept = self.intercept if self.estimator.intercept else np.zeros(self.intercept.shape)
        return kernels.sum_squared_residuals(problems.X, problems.y, self.coef, intercept)

    @cached_property
    def sums(self) -> CoefficientSums:
        from raysweep.metrics import kernels  # Loads Numba.

        coef = np.ascontiguousarray(self.coef).reshape(*self.is_ok.shape, -1)
        beta, variances = self.draws.beta.reshape(len(coef), -1), self.draws.variances
        weights = beta if variances is None else variances
        return CoefficientSums(*kernels.sum_coefficients(coef, beta, weights))

    @cached_property
    def prediction_risk(self) -> Array:
        """`Fit.prediction_risk`."""
        if self.draws.variances is None:
            return np.array([fit.prediction_risk for fit in self.members])
        risk = self.sums.weighted_squared_error
        return risk + self.intercept**2 if self.estimator.intercept else risk

    @cached_property
    def selection(self) -> SelectionCounts:
        """The counts of non-zero coefficients, or of the penalty's groups if it has any."""
        is_true, group_size = self.draws.beta != 0, self.estimator.penalty_capabilities.group_size
        if not self.estimator.is_grouped and group_size == 1:
            counts = self.sums.selected_count, self.sums.true_positive_count
            return SelectionCounts(*counts, is_true.reshape(len(is_true), -1))
        is_selected = self.coef != 0
        if is_selected.ndim == 4 and self.estimator.is_grouped:
            is_selected, is_true = is_selected.any(axis=3), is_true.any(axis=2)
        is_selected, is_true = (find_nonzero_groups(x, group_size) for x in (is_selected, is_true))
        is_selected = is_selected.reshape(*self.is_ok.shape, -1)
        is_true = is_true.reshape(len(is_true), -1)
        is_true_positive = is_selected & is_true[:, None]
        return SelectionCounts(is_selected.sum(axis=2), is_true_positive.sum(axis=2), is_true)
