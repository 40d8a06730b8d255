"""Full-batch gradient descent as an estimator, whose path is the iteration count."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.capabilities import LossCapabilities, get_loss_capabilities
from raysweep.model.losses import Loss, Squared
from raysweep.model.model import Model
from raysweep.model.penalties import Ridge
from raysweep.plugins.loading import get_object_name
from raysweep.solvers.estimator import Estimator, Penalized
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.status import Status

MAX_ITERATIONS, MAX_SQUARED_ITERATIONS = 10**5, 10**7
MAX_DEFAULT_STEP_SIZE = 0.1
MAX_TRIAL_ENTRIES = 2 * 10**7
"""For a larger X, a step size that diverges is detected only by the fits and the theory."""


@dataclass(frozen=True, eq=False)
class GradientDescent(Estimator):
    """β ← β − step_size·∇ (1/n) Σ_i loss(y_i, b + x_i·β) from β = 0, without a penalty.

    Attributes:
        step_size: The constant, positive step size.
        loss: A loss that is differentiable in the score.
        intercept: Whether b descends too, as the coefficient of a column of ones.
    """

    path_name, default_path = "iteration", "log:1:1000:30"
    step_size: float = MAX_DEFAULT_STEP_SIZE
    loss: Loss = field(default_factory=Squared)
    intercept: bool = False
    _ridge: Penalized = field(init=False, repr=False)
    _max_curvature: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        validation.validate_number("step_size", self.step_size, 0, 1e30, strict=True)
        # Ridge with the same loss validates a user's loss and its labels, and identifies it.
        object.__setattr__(self, "_ridge", Penalized(self.loss, Ridge(), self.intercept))
        object.__setattr__(self, "_max_curvature", _estimate_max_curvature(self.loss))

    def identity(self) -> Any:
        return "gradient_descent", {"step_size": self.step_size, "terms": self._ridge}

    def with_intercept(self) -> Estimator:
        return replace(self, intercept=True)

    @property
    def loss_capabilities(self) -> LossCapabilities:
        return get_loss_capabilities(self.loss)

    @property
    def is_sparse(self) -> bool:
        return False

    def round_path(self, lam: Array) -> Array:
        if lam.min() < 1:
            raise InputError(
                f"With estimator=gradient_descent, lam lists iteration counts, which must be at "
                f"least 1; got {lam.min():g}. The default is lam={self.default_path}."
            )
        return np.round(lam)

    def get_equivalent_lam(self, lam: Array) -> Array:
        return 1 / (self.step_size * lam)

    def check(self, model: Model, lam: Array) -> None:
        self._ridge.check(model, lam)
        is_squared = self.loss_capabilities.is_squared
        max_count = MAX_SQUARED_ITERATIONS if is_squared else MAX_ITERATIONS
        validation.validate_integer("The iteration count in lam", lam.max(), 1, max_count)
        if (problem := _draw_trial_problem(model)) is None:
            return
        # The estimate is a lower bound, so the fit itself decides near the limit.
        eigenvalue = _estimate_max_eigenvalue(self._append_intercept(problem))
        if self.step_size * self._max_curvature * eigenvalue > 1.8:
            self.fit(problem, lam[::-1])

    def fit(self, problem: Problem, lam: Array) -> Path:
        is_squared = self.loss_capabilities.is_squared
        solve = self._compute_spectral_iterates if is_squared else self._compute_iterates
        coef = solve(self._append_intercept(problem), lam[::-1].astype(int))[::-1]
        status = (Status.OK,) * len(lam)
        return (
            Path(lam, coef[:, :-1], status, coef[:, -1])
            if self.intercept
            else Path(lam, coef, status)
        )

    def _append_intercept(self, problem: Problem) -> Problem:
        if not self.intercept:
            return problem
        return Problem(np.column_stack([problem.X, np.ones(len(problem.X))]), problem.y, problem.n)

    def _compute_spectral_iterates(self, problem: Problem, iterations: Array) -> Array:
        """Return the squared loss's iterates (1 − (1 − ηS)^t) S⁻¹ Xᵀy/n, where S = XᵀX/n."""
        X, y = problem.X, problem.y.reshape(len(problem.X), -1)
        eigenvalues, basis = np.linalg.eigh(problem.smaller_gram)
        eigenvalues = np.maximum(eigenvalues / problem.n, 0)
        if self.step_size * eigenvalues[-1] > 2:
            raise self._make_divergence_error(eigenvalues[-1])
        rates, t = np.maximum(self.step_size * eigenvalues, 1e-100), iterations[:, None]
        slow_gains = -np.expm1(t * np.log1p(-np.minimum(rates, 0.5)))
        gains = np.where(rates < 0.5, slow_gains, 1 - (1 - rates) ** t) / rates
        projections = (y.T if problem.is_wide else y.T @ X) @ basis * (self.step_size / problem.n)
        coef = (gains * projections[:, None]) @ basis.T
        coef = np.moveaxis(coef @ X if problem.is_wide else coef, 0, -1)
        return coef.reshape(*coef.shape[:2], *problem.y.shape[1:])

    def _compute_iterates(self, problem: Problem, iterations: Array) -> Array:
        """Return the iterates at the increasing `iterations`, from one pass."""
        X, y, rate = problem.X, problem.y, self.step_size / problem.n
        coef, scores = np.zeros((X.shape[1], *y.shape[1:])), np.zeros_like(y)
        max_loss, iterates = self.loss.value(y, scores).sum(), []
        max_loss += 1e-9 * abs(max_loss)
        capabilities, label_scale = self.loss_capabilities, float(np.abs(y).mean()) or 1.0
        with np.errstate(over="ignore", invalid="ignore"):
            for step_count in np.diff(iterations, prepend=0):
                for _ in range(step_count):
                    slopes = _differentiate_loss(self.loss, capabilities, y, scores, label_scale)
                    coef = coef - X.T @ (rate * slopes)
                    scores = X @ coef
                if not self.loss.value(y, scores).sum() <= max_loss:
                    raise self._make_divergence_error(_estimate_max_eigenvalue(problem))
                iterates.append(coef)
        return np.array(iterates)

    def _make_divergence_error(self, max_eigenvalue: float) -> InputError:
        limit = 2 / (self._max_curvature * max_eigenvalue)
        return InputError(
            f"Gradient descent diverges with estimator.gradient_descent.step_size="
            f"{self.step_size:g}: XᵀX/n has the eigenvalue {max_eigenvalue:.3g}, so this loss "
            f"decreases only for step sizes up to about {limit:.3g}. Try {limit / 2:.1g}."
        )


def choose_step_size(models: Iterable[Model]) -> float:
    """Return the default step size for all of `models` and their twins.

    It is at most `MAX_DEFAULT_STEP_SIZE` and half the squared loss's limit in any first replicate,
    and is rounded down to 1, 2 or 5 times a power of 10.
    """
    distinct_models = {x.id: x for model in models for x in (model, model.twin)}
    problems = filter(None, map(_draw_trial_problem, distinct_models.values()))
    eigenvalue = max(map(_estimate_max_eigenvalue, problems), default=0.0)
    if eigenvalue * MAX_DEFAULT_STEP_SIZE <= 1:
        return MAX_DEFAULT_STEP_SIZE
    mantissa, exponent = f"{1 / eigenvalue:e}".split("e")
    return float(f"{max(x for x in (1, 2, 5) if x <= float(mantissa))}e{exponent}")


def _draw_trial_problem(model: Model) -> Problem | None:
    """Return the first replicate, or None if X has more than `MAX_TRIAL_ENTRIES` entries."""
    if model.row_count * model.p > MAX_TRIAL_ENTRIES:
        return None
    sample = model.create_population().draw_sample(0)
    return Problem(sample.X, sample.y, sample.n)


def _differentiate_loss(
    loss: Loss, capabilities: LossCapabilities, y: Array, z: Array, label_scale: float
) -> Array:
    """Return the derivative in z: in closed form, or else by a central difference."""
    if capabilities.threshold is not None:
        return np.clip(z - y, -capabilities.threshold, capabilities.threshold)
    if capabilities.is_logistic:
        return -y / (1 + np.exp(y * z))
    h = 1e-6 * (label_scale + np.abs(z))
    return (loss.value(y, z + h) - loss.value(y, z - h)) / (2 * h)


def _estimate_max_curvature(loss: Loss) -> float:
    """Return the largest second derivative in the score, or raise InputError at a kink."""
    capabilities = get_loss_capabilities(loss)
    if capabilities.is_smooth:
        return 0.25 if capabilities.is_logistic else 1.0

    def measure_curvature(spacing: float) -> float:
        y, z = np.broadcast_arrays([[-1.0], [1.0]], np.arange(-5, 5, spacing))
        return float(np.diff(loss.value(y, z), 2).max()) / spacing**2

    # At a kink, the second difference quotient is inversely proportional to the spacing.
    coarse, fine = measure_curvature(1e-3), measure_curvature(1e-4)
    if not fine <= 3 * coarse:
        name = loss.name if capabilities.has_closed_form else get_object_name(loss)
        raise InputError(
            f"estimator=gradient_descent needs a differentiable loss, such as squared, huber or "
            f"logistic; the loss {name} has a kink."
        )
    return coarse


def _estimate_max_eigenvalue(problem: Problem) -> float:
    """Return a lower bound on the largest eigenvalue of XᵀX/n, by the power method."""
    X, eigenvalue = problem.X, 1.0
    vector = np.random.default_rng(0).standard_normal((X.shape[1],))
    for _ in range(40):
        vector = (X @ (vector / (eigenvalue or 1))) @ X / problem.n
        eigenvalue = float(np.linalg.norm(vector))
    return eigenvalue
