"""Estimators, which map a sample to a path. Numba kernels are imported only by `fit`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.code_digest import is_built_in
from raysweep.hashing.fingerprint import extend_identity
from raysweep.model.capabilities import (
    LossCapabilities,
    PenaltyCapabilities,
    get_loss_capabilities,
    get_penalty_capabilities,
)
from raysweep.model.losses import Loss, requires_class_labels
from raysweep.model.model import Model
from raysweep.model.penalties import Penalty, compute_total_penalty, validate_lam_for_penalty
from raysweep.model.streams import RandomStreams
from raysweep.plugins.loading import get_object_name
from raysweep.plugins.proximal import (
    check_coupled_penalty,
    check_loss,
    check_penalty,
    is_finite_everywhere,
)
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.solvers.squared.limits import MAX_CONDITION_NUMBER, MAX_NORM_RATIO
from raysweep.solvers.stack import PathStack, ProblemStack
from raysweep.status import Status


def get_class_labels_hint(model: Model) -> str:
    """Return how to give `model` class labels, as a sentence without its full stop."""
    if model.design.has_target:
        return "Set design.table.positive to the target values that form the class +1"
    return "Use labels=sign or labels=logistic"


class Estimator(ABC):
    """Base class of the estimator that a cell fits.

    Attributes:
        non_convergence_message: The cause to record when a fit does not converge.
        path_name: What the values of `lam` are, for axis labels and messages. It does not enter
            ids. It is "" if the fit does not depend on `lam`.
        default_path: The default of the key `lam`, if it is not that of a penalty.
    """

    non_convergence_message = "The solver did not converge at every λ"
    path_name = "λ"
    default_path: str | None = None
    intercept = False

    def round_path(self, lam: Array) -> Array:
        """Return the values at which to fit, given those of the key `lam`."""
        return lam

    def get_equivalent_lam(self, lam: Array) -> Array:
        """Return the λ of a penalty that shrinks about as much, for the control variates."""
        return lam

    def with_intercept(self) -> "Estimator":
        """Return a copy that also fits an unpenalised intercept."""
        raise InputError("This estimator cannot fit an intercept. Set intercept=false.")

    @abstractmethod
    def fit(self, problem: Problem, lam: Array) -> Path:
        """Return the path over `lam`, which must be strictly decreasing."""

    def fit_replicate(self, problem: Problem, lam: Array, streams: RandomStreams) -> Path:
        """Return the result of `fit`. A randomised estimator draws from `streams`."""
        return self.fit(problem, lam)

    def fit_stack(
        self, problems: ProblemStack, lam: Array, streams: Iterable[RandomStreams]
    ) -> PathStack:
        """Return exactly the result of `fit_replicate` for each problem, with its `streams`."""
        pairs = zip(problems.members, streams, strict=True)
        return PathStack.from_paths([self.fit_replicate(problem, lam, s) for problem, s in pairs])

    @abstractmethod
    def check(self, model: Model, lam: Array) -> None:
        """Raise InputError if the estimator does not support `model` or a value in `lam`."""

    def get_revision(self, model: Model, lam: Array) -> int:
        """Return a number that is incremented when a correction invalidates this cell's fits.

        Unless it is 0, it enters the cell id, but not the theory id.
        """
        return 0

    @cached_property
    def loss_capabilities(self) -> LossCapabilities:
        """The declared structure of the loss. The default declares nothing."""
        return LossCapabilities()

    @cached_property
    def penalty_capabilities(self) -> PenaltyCapabilities:
        """The declared structure of the penalty. The default declares nothing."""
        return PenaltyCapabilities()

    @cached_property
    def is_least_squares(self) -> bool:
        """Whether the loss is squared and the penalty is the lasso, ridge or an elastic net."""
        return self.loss_capabilities.is_squared and self.penalty_capabilities.is_elastic_net

    @property
    def is_sparse(self) -> bool:
        """Whether it may set coefficients to exactly 0."""
        return self.penalty_capabilities.l1_ratio != 0

    @property
    def is_grouped(self) -> bool:
        """Whether it selects a column for all outputs at once."""
        return self.penalty_capabilities.groups_outputs


@dataclass(frozen=True, eq=False)
class Penalized(Estimator):
    """The minimiser of (1/n) Σ_i loss(y_i, b + x_i·β) + (λ/n) Σ_j r(√n β_j).

    Attributes:
        loss: The loss.
        penalty: The penalty r.
        intercept: Whether b is fitted, without a penalty. Otherwise it is 0.
        probe_values: The values of a user's loss and penalty on fixed inputs. They enter the
            cell id, so that it changes whenever the user's code computes something else.
    """

    loss: Loss
    penalty: Penalty
    intercept: bool = False
    probe_values: list[Array] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        # A prox that does not match its value would give wrong results without an error.
        for term, check in (self.loss, check_loss), (self.penalty, check_penalty):
            if not is_built_in(term):
                self.probe_values.append(check(term).astype(np.float32))

    def identity(self) -> Any:
        terms = {"loss": self.loss, "penalty": self.penalty, "behaviour": self.probe_values}
        return extend_identity([None, terms], intercept=(self.intercept, False))

    def with_intercept(self) -> Estimator:
        return replace(self, intercept=True)

    def get_revision(self, model: Model, lam: Array) -> int:
        # Revision 0 could certify a wrong fit on badly scaled columns. In the general solvers, that
        # has no known threshold.
        if not self.is_least_squares:
            return 1
        variances = model.design.get_twin_covariance(model).get_variances(model.p, model.seed)
        min_variance = variances.min(where=variances > 0, initial=np.inf)
        is_badly_scaled = variances.max() > MAX_NORM_RATIO**2 * min_variance
        # Ridge was affected only through the SVD. The factor 2 allows for a sample's variation.
        may_use_svd = lam.min() * MAX_CONDITION_NUMBER <= 2 * variances.sum()
        return int(is_badly_scaled and (self.is_sparse or may_use_svd))

    @cached_property
    def loss_capabilities(self) -> LossCapabilities:
        return get_loss_capabilities(self.loss)

    @cached_property
    def penalty_capabilities(self) -> PenaltyCapabilities:
        return get_penalty_capabilities(self.penalty)

    def check(self, model: Model, lam: Array) -> None:
        self.check_path(lam, model.p)
        if requires_class_labels(self.loss) and not model.has_class_labels:
            name = self.loss.name if is_built_in(self.loss) else type(self.loss).__name__
            raise InputError(
                f"The {name} loss needs class labels ±1, not real-valued ones. "
                f"{get_class_labels_hint(model)}, or use a regression loss."
            )

    def check_path(self, lam: Array, p: int) -> None:
        """Raise InputError unless `p` columns can be fitted at each of `lam`."""
        check_coupled_penalty(self.penalty, p)
        self.check_lam(lam, p)

    def check_lam(self, lam: Array, p: int = 1) -> None:
        """Raise InputError if `lam` contains 0 and the limit λ → 0 cannot be computed."""
        validate_lam_for_penalty(self.penalty, lam)
        if lam.all():
            return
        hint = "Use a small positive lam instead."
        if not self.loss_capabilities.has_closed_form:
            raise InputError(
                f"lam = 0 needs a built-in loss: the value and prox of "
                f"{get_object_name(self.loss)} cannot determine whether it has a minimiser. {hint}"
            )
        if not is_finite_everywhere(self.penalty, p):
            raise InputError(
                f"lam = 0 needs a penalty that is finite everywhere, and "
                f"{get_object_name(self.penalty)} is a constraint. {hint}"
            )

    def fit(self, problem: Problem, lam: Array) -> Path:
        if not self.intercept:
            return self._fit_coefficients(problem, lam)
        if not self.loss_capabilities.is_squared:
            from raysweep.solvers.general import intercept

            return intercept.solve_path(problem, lam, self.loss, self.penalty)
        # The optimal b is the mean residual, so centring eliminates it. Interpolation at λ = 0 is
        # faster with linearly independent rows.
        is_interpolating = lam[-1] == 0 and problem.X.shape[1] >= len(problem.X)
        path = self._fit_coefficients(
            problem.reduced if is_interpolating else problem.centered, lam
        )
        mean_scores = np.moveaxis(path.coef, 1, -1) @ problem.column_means
        return replace(path, intercept=problem.label_means - mean_scores)

    def fit_stack(
        self, problems: ProblemStack, lam: Array, streams: Iterable[RandomStreams]
    ) -> PathStack:
        if self.is_least_squares and not self.is_sparse and not self.intercept:
            from raysweep.solvers.squared.ridge import solve_ridge_stack

            coef = solve_ridge_stack(problems, lam * problems.members[0].n)
            if coef is not None and np.isfinite(coef).all():
                status = np.full(coef.shape[:2], Status.OK.code, dtype=np.int8)
                return PathStack(coef, np.zeros(coef.shape[:2]), status)
        return super().fit_stack(problems, lam, streams)

    def _fit_coefficients(self, problem: Problem, lam: Array) -> Path:
        l1_ratio = self.penalty_capabilities.l1_ratio
        if self.is_least_squares and l1_ratio is not None:
            from raysweep.solvers.squared import elastic_net

            return elastic_net.solve_path(problem, lam, l1_ratio)
        solver = self.penalty_capabilities.squared_loss_solver
        if solver and self.loss_capabilities.is_squared and problem.y.ndim == 1:
            from raysweep.solvers import declared_solver

            return declared_solver.solve_path(problem, lam, self.penalty, solver)
        from raysweep.solvers.general import dispatch

        return dispatch.solve_path(problem, lam, self.loss, self.penalty)

    def compute_objective(self, problem: Problem, lam: Array, coef: Array, scores: Array) -> Array:
        """Return the objective at each λ, given the coefficients `coef` and the `scores` b + Xβ."""
        penalty = compute_total_penalty(self.penalty, coef * np.sqrt(problem.n))
        loss = self.loss.value(np.broadcast_to(problem.y, scores.shape), scores)
        return (np.reshape(loss, (len(lam), -1)).sum(axis=1) + lam * penalty) / problem.n
