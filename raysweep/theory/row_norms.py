"""The prediction for a design with independent rows, from the law of its whitened row norm.

The same equations are solved for the design's law and for the twin's. Only the ratio of the two
solutions is used, so the cheap surrogate system suffices: its error, including that of its Monte
Carlo draws, is common to both.
"""

import time
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics import get_metric
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    ConvolutionModel,
    CorrelatedModel,
    MultiOutputModel,
    NetworkModel,
    SeparableModel,
)
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.covariances import AR1, get_sigma
from raysweep.model.losses import Loss
from raysweep.model.penalties import ElasticNet, Penalty
from raysweep.model.row_norm_laws import RowNormLaw, build_chi_square_law
from raysweep.model.row_norms import GAUSSIAN_SQUARE_VARIANCE, RowNormLaws, RowNormModel
from raysweep.status import Status
from raysweep.theory import dispatch, multi_output, placements, single_output
from raysweep.theory.coupled import CoupledSystem
from raysweep.theory.metrics import INTERCEPT
from raysweep.theory.path import FixedPointProblem, solve_path
from raysweep.theory.prediction import NoTheory, Prediction
from raysweep.theory.row_norm_sides import scale_columns, scale_rows

TIMEOUT_SECONDS = 15.0
"""The CPU time after which the equations of one cell are abandoned."""
MAX_PLACEMENT_COUNT = 32
"""This many placements of a random signal are pooled, which is enough for a ratio."""
MIN_COLUMN_EXCESS = 0.01
"""Below this |Var x² − 2|/min(n, p), column norms change a gap by less than about 0.3 points."""


@dataclass(frozen=True, eq=False)
class RowNormEffect:
    """The surrogate's solutions for the laws of the design and of the twin."""

    design: Prediction
    twin: Prediction


def find_unsupported_model(model: AsymptoticModel, penalty: Penalty) -> str | None:
    """Return why rows cannot be rescaled in `model`, which the Gaussian theory covers, or None."""
    if isinstance(model, MultiOutputModel) and get_penalty_capabilities(penalty).groups_outputs:
        return "The theory of the group lasso on several outputs needs Gaussian rows."
    if isinstance(model, NetworkModel):
        return "Row norms do not predict the gap of features with a mean or with teacher=inputs."
    if isinstance(model, ConvolutionModel) and len(model.b) > dispatch.MAX_SAMPLED_COLUMNS:
        return f"For windows, the theory is limited to p = {dispatch.MAX_SAMPLED_COLUMNS:,}."
    return None


def estimate_effect_seconds(
    model: AsymptoticModel, loss: Loss, penalty: Penalty, lam_count: int, *, intercept: bool = False
) -> float:
    """Estimate the seconds that `compute_effect` takes, given the twin's `model`."""
    seconds = dispatch.estimate_seconds(model, loss, penalty, lam_count, intercept=intercept)
    is_sampled = isinstance(model, CorrelatedModel) and get_penalty_capabilities(penalty).l1_ratio
    factor = 0.6 if is_sampled else 3 if get_loss_capabilities(loss).is_squared else 5
    return min(factor * seconds, TIMEOUT_SECONDS)


def compute_effect(
    model: RowNormModel, loss: Loss, penalty: Penalty, lam: Array, *, intercept: bool = False
) -> RowNormEffect | NoTheory:
    """Solve the equations for the laws of the design and of the twin.

    Args:
        model: The twin's model and the two laws.
        loss: The estimator's loss.
        penalty: The estimator's penalty.
        lam: The λ values, non-negative and strictly increasing.
        intercept: Whether the estimator fits an intercept.

    Raises:
        TimeoutError: If that takes more than `TIMEOUT_SECONDS` of CPU time.
    """
    gaussian_model, deadline = model.gaussian_model, time.thread_time() + TIMEOUT_SECONDS
    gaussian_model = placements.drop_irrelevant_placements(gaussian_model, penalty)
    if get_penalty_capabilities(penalty).couples_columns and _needs_column_norms(
        gaussian_model, model.laws, loss, penalty
    ):
        return NoTheory("The theory of unequal column norms needs a separable penalty.")
    if (signals := gaussian_model.placements) is not None:
        gaussian_model = replace(gaussian_model, placements=signals[:MAX_PLACEMENT_COUNT])
    if isinstance(gaussian_model, ConvolutionModel):
        gaussian_model, penalty, lam = _convert_windows(gaussian_model, penalty, lam)

    def solve_output(output: AsymptoticModel) -> RowNormEffect:
        problem = _build_problem(output, loss, penalty, intercept)
        effect = _solve_laws(problem, model.laws, lam, deadline)
        if not _needs_column_norms(output, model.laws, loss, penalty):
            return effect
        return _include_column_norms(effect, problem, model.laws.square_variance, deadline)

    if not isinstance(gaussian_model, MultiOutputModel):
        return solve_output(gaussian_model)
    effects = list(map(solve_output, multi_output.split_outputs(gaussian_model)))
    return RowNormEffect(
        multi_output.combine_outputs(gaussian_model, [effect.design for effect in effects]),
        multi_output.combine_outputs(gaussian_model, [effect.twin for effect in effects]),
    )


def apply_effect(effect: RowNormEffect, theory: Prediction | NoTheory) -> Prediction | NoTheory:
    """Return the design's prediction: the twin's `theory`, changed as `effect` changes it.

    A fraction changes by the difference of the two solutions, and other metrics by their ratio.
    """
    return theory if isinstance(theory, NoTheory) else _rescale_prediction(theory, effect)


def _rescale_prediction(theory: Prediction, effect: RowNormEffect) -> Prediction:
    statuses = zip(theory.status, effect.twin.status, effect.design.status, strict=True)
    status = tuple(next((x for x in row if x != Status.OK), Status.OK) for row in statuses)
    is_ok, values, errors = np.array([x == Status.OK for x in status]), {}, {}
    for name in (x for x in theory.values if x in effect.design.values and x != INTERCEPT):
        reference, design, twin = (x.values[name] for x in (theory, effect.design, effect.twin))
        is_fraction = get_metric(name, has_class_labels="test_error" in theory.values).is_fraction
        with np.errstate(all="ignore"):
            is_relative = (twin > 0) & (not is_fraction)
            ratio = np.where(is_relative, design / twin, 1)
            value = np.where(is_relative, reference * ratio, reference + design - twin)
        bounds = np.where(reference < 0, -np.inf, 0), 1 if is_fraction else np.inf
        values[name] = np.where(is_ok, np.clip(value, *bounds), np.nan)
        if name in theory.errors:
            errors[name] = np.where(is_ok, theory.errors[name] * ratio, np.nan)
    if "recovery" in theory.values:
        values["recovery"] = 1 - np.sign(values["estimation_risk"])
    return Prediction(theory.lam, values, status, errors)


def _convert_windows(
    model: ConvolutionModel, penalty: Penalty, lam: Array
) -> tuple[CorrelatedModel, Penalty, Array]:
    """Restate K independent windows per sample as nK rows, with the loss divided by nK."""
    K, a = len(model.shifts), get_penalty_capabilities(penalty).l1_ratio or 0.0
    l1_weight, l2_weight = a / K**0.5, (1 - a) / K
    signals = None if model.placements is None else model.placements * K**0.5
    covariance = get_sigma(AR1(model.correlation), len(model.b), 0).matrix
    return (
        CorrelatedModel(model.n * K, model.b * K**0.5, covariance, model.noise, placements=signals),
        ElasticNet(l1_weight / (l1_weight + l2_weight)),
        lam * (l1_weight + l2_weight),
    )


def _build_problem(
    model: AsymptoticModel, loss: Loss, penalty: Penalty, intercept: bool
) -> FixedPointProblem:
    """Return the Gaussian problem of a model with one output, reduced to its surrogate system."""
    problem = single_output.build_model_problem(model, loss, penalty, intercept)
    is_square = problem.is_square and get_penalty_capabilities(penalty).is_even_and_finite
    return replace(problem, is_square=is_square, exact_system=None, create_block=None)


def _solve_laws(
    problem: FixedPointProblem, laws: RowNormLaws, lam: Array, deadline: float
) -> RowNormEffect:
    twin = _solve_law(problem, laws.twin, lam, deadline, np.zeros(len(lam), dtype=bool))
    is_solvable = np.array([status == Status.OK for status in twin.status])
    return RowNormEffect(_solve_law(problem, laws.design, lam, deadline, is_solvable), twin)


def _solve_law(
    problem: FixedPointProblem, law: RowNormLaw, lam: Array, deadline: float, can_retry: Array
) -> Prediction:
    """Refine the Gaussian solution for `law`. Where that fails and `can_retry`, start afresh."""
    system = scale_rows(cast(CoupledSystem, problem.system), law, deadline)
    refined = _refine_path(problem, system, lam)
    has_failed = np.array([status == Status.NOT_CONVERGED for status in refined.status])
    # Rows of norm 0 move the interpolation threshold, so the limit λ → 0 needs its own analysis.
    indices = np.flatnonzero(can_retry & (has_failed | (lam == 0)))
    if not len(indices):
        return refined
    is_square = problem.is_square and bool(law.nodes.all())
    retried = solve_path(replace(problem, system=system, is_square=is_square), lam[indices])
    status = list(refined.status)
    for index, value in zip(indices, retried.status, strict=True):
        status[index] = value
    for name, values in refined.values.items():
        values[indices] = retried.values[name]
    return replace(refined, status=tuple(status))


def _refine_path(problem: FixedPointProblem, system: CoupledSystem, lam: Array) -> Prediction:
    """Solve `system` from the solution for Gaussian rows."""
    surrogate = cast(CoupledSystem, problem.system)
    if len(system.initial_x) != len(surrogate.initial_x):
        # An intercept has unknowns of its own as soon as a row type's factor differs from 1.
        surrogate = scale_rows(surrogate, RowNormLaw(np.full(1, 1 + 1e-12), np.ones(1)), np.inf)
    return solve_path(replace(problem, system=surrogate, exact_system=system), lam)


def _needs_column_norms(
    model: AsymptoticModel, laws: RowNormLaws, loss: Loss, penalty: Penalty
) -> bool:
    excess = abs(laws.square_variance - GAUSSIAN_SQUARE_VARIANCE) / min(model.n, len(model.b))
    return (
        excess >= MIN_COLUMN_EXCESS
        and isinstance(model, SeparableModel)
        and model.labels == "linear"
        and get_loss_capabilities(loss).is_squared
        and get_penalty_capabilities(penalty).l1_ratio != 0
    )


def _include_column_norms(
    effect: RowNormEffect, problem: FixedPointProblem, square_variance: float, deadline: float
) -> RowNormEffect:
    """Move the part of the effect that is due to the entries' kurtosis from rows to columns.

    Independent entries spread the norms of the rows and of the columns. For ridge, either spread
    predicts the same gap. A nonlinear penalty acts on each column, so only the second is correct.
    """
    system, lam = cast(CoupledSystem, problem.system), effect.design.lam
    n, p = problem.model.n, len(problem.model.b)
    systems = (
        scale_columns(system, build_chi_square_law(square_variance / n), deadline),
        scale_columns(system, build_chi_square_law(GAUSSIAN_SQUARE_VARIANCE / n), deadline),
        scale_rows(system, build_chi_square_law(square_variance / p), deadline),
    )
    columns, twin_columns, rows = (_refine_path(problem, x, lam) for x in systems)
    for item in (columns, twin_columns):
        # A test row does not have the scales of the sample's columns.
        item.values["prediction_risk"] = item.values["estimation_risk"]
    design = _rescale_prediction(effect.design, RowNormEffect(columns, twin_columns))
    design = _rescale_prediction(design, RowNormEffect(effect.twin, rows))
    values = {
        name: np.where(np.isnan(x), effect.design.values[name], x)
        for name, x in design.values.items()
    }
    return replace(effect, design=replace(effect.design, values=values))
