"""The solution of a fixed-point problem along a λ path, including the limits λ → 0 and σ → 0."""

from dataclasses import dataclass

import numpy as np

from raysweep.arrays import Array
from raysweep.metrics import get_metric
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.column_groups import GroupSize, find_nonzero_groups
from raysweep.status import Status
from raysweep.theory.metrics import (
    CONSTANTS,
    HELD_OUT_RISK,
    INTERCEPT,
    RISK_METRICS,
    SOLUTION_SIZE,
    compute_selection_metrics,
)
from raysweep.theory.newton import solve_system
from raysweep.theory.prediction import QUANTILE_LEVELS, Prediction, compute_quantiles
from raysweep.theory.refine import BlockFactory, FixedPointSolution, average_blocks, refine_solution
from raysweep.theory.staged_refinement import refine_in_stages
from raysweep.theory.system import FixedPointSystem, NamedArrays


@dataclass(frozen=True, eq=False)
class FixedPointProblem:
    """A model's equations, and the properties of the model that determine their limits."""

    system: FixedPointSystem
    """Solved first. It is only a surrogate if `exact_system` or `create_block` is set."""
    model: AsymptoticModel
    nonzero_columns: Array
    """The mask of the columns that are not identically 0."""
    min_eigenvalue_ratio: float
    """The smallest positive eigenvalue of the covariance, divided by their mean."""
    is_square: bool
    """Whether at λ = 0 the estimator solves as many equations as there are unknowns."""
    is_squared: bool = True
    """Whether the loss is the squared loss, which cannot recover β0 exactly at λ > 0."""
    exact_system: FixedPointSystem | None = None
    is_exact_system_costly: bool = False
    create_block: BlockFactory | None = None
    max_blocks: int = 0
    group_size: GroupSize = 1
    """The groups of columns that the selection metrics count."""


def solve_path(problem: FixedPointProblem, lam: Array) -> Prediction:
    """Return the prediction at each of `lam`, which is non-negative and strictly increasing."""
    system, noise, has_zero_lam = problem.system, problem.system.noise_level, lam[0] == 0
    if noise.variance == 0 and not problem.model.signals[:, problem.nonzero_columns].any():
        return _predict_zero_labels(problem, lam)
    grid = np.where(lam > 0, lam, _choose_min_lam(problem))
    # A second small λ shows which metrics converge, vanish or diverge as λ → 0.
    probe_grid = np.r_[grid, 100 * grid[:1]] if has_zero_lam else grid
    x, converged = solve_system(system, probe_grid)
    probe = system.compute_residual(x, probe_grid)[1]
    solution = _refine_path(problem, FixedPointSolution(x, converged, probe), grid)
    values, errors = solution.values, solution.errors
    intercept = values.pop(INTERCEPT, None)
    status = np.where(solution.converged, Status.OK, Status.NOT_CONVERGED).astype(object)
    coordinates = _compute_coordinates(problem, solution, grid)

    if has_zero_lam and problem.is_square:
        status[0], coordinates[0] = Status.OK, np.nan
        risks = dict.fromkeys((*RISK_METRICS, HELD_OUT_RISK), np.inf if noise.variance else 0)
        _assign_exact(solution, 0, risks | {"train_error": 0, "objective": 0, "test_error": 0.5})
        _assign_exact(solution, 0, _measure_selection(problem, problem.nonzero_columns))
    elif has_zero_lam and not converged[-1]:
        status[0] = Status.NOT_CONVERGED
    elif has_zero_lam and converged[0]:
        vanishing = [name for name, value in probe.items() if value[0] < value[-1] / 3]
        _assign_exact(solution, 0, dict.fromkeys(vanishing, 0.0))
        if "V" in probe and probe["V"][0] > 3 * probe["V"][-1]:
            _assign_exact(solution, 0, {"V": np.inf})
        if "objective" in vanishing and probe[SOLUTION_SIZE][0] > 1.05 * probe[SOLUTION_SIZE][-1]:
            status[0] = Status.NO_MINIMISER if "test_error" in values else Status.NOT_CONVERGED
    if noise.has_noiseless_rows:
        _assign_exact_recovery(problem, solution, lam, coordinates)

    del values[SOLUTION_SIZE]
    has_nan = np.isnan([x for name, x in values.items() if name not in CONSTANTS]).any(axis=0)
    status[has_nan & (status == Status.OK)] = Status.NOT_CONVERGED
    failed = status != Status.OK
    coordinates[failed] = np.nan
    for name, value in values.items():
        upper_bound = (
            1 if get_metric(name, has_class_labels="test_error" in values).is_fraction else np.inf
        )
        # These are negative if the labels decrease with the score.
        lower_bound = -np.inf if name in ("bias_factor", "alpha", "d", "R") else 0
        values[name] = np.where(failed, np.nan, np.clip(value, lower_bound, upper_bound))
    if intercept is not None:
        values[INTERCEPT] = intercept
    for name in values.keys() & {INTERCEPT, *CONSTANTS}:
        values[name] = np.where(failed | (problem.is_square & (lam == 0)), np.nan, values[name])
    errors = {name: np.where(failed, np.nan, errors[name]) for name in values if name in errors}
    return Prediction(lam, values, tuple(map(Status, status)), errors, coordinates)


def _choose_min_lam(problem: FixedPointProblem) -> float:
    """Return the λ that replaces 0: far below the scales of the weakest column and of the noise."""
    system, noise = problem.system, problem.system.noise_level
    if problem.is_square:  # The limit is known in closed form, so any λ that converges will do.
        return system.lam_scale
    noise_ratio = (noise.variance / noise.label_variance) ** 0.5 or 1
    return system.accuracy.min_lam * (system.lam_scale * problem.min_eigenvalue_ratio * noise_ratio)


def _predict_zero_labels(problem: FixedPointProblem, lam: Array) -> Prediction:
    """Return the prediction for labels that are all 0, where β̂ = 0."""
    zeros = dict.fromkeys(("prediction_risk", "train_error", "objective"), 0.0)
    exact = zeros | {"estimation_risk": np.sum(problem.model.b**2) / problem.model.n}
    selection = _measure_selection(problem, np.zeros_like(problem.nonzero_columns))
    values = {name: np.full(len(lam), value) for name, value in (exact | selection).items()}
    coordinates = np.zeros((len(lam), len(QUANTILE_LEVELS)))
    return Prediction(lam, values, (Status.OK,) * len(lam), {}, coordinates)


def _refine_path(
    problem: FixedPointProblem, initial: FixedPointSolution, lam: Array
) -> FixedPointSolution:
    """Return the final solution at `lam`, which is a prefix of the λ values of `initial`."""
    count, surrogate = len(lam), problem.system
    x, converged = initial.x[:count].copy(), initial.converged[:count].copy()
    values = {name: value[:count].copy() for name, value in initial.values.items()}
    k = np.flatnonzero(converged)
    if problem.exact_system and len(k):
        tolerance = max(problem.exact_system.accuracy.tolerance, 1e-6)
        refine = refine_in_stages if problem.is_exact_system_costly else refine_solution
        refined = refine(surrogate, problem.exact_system, x[k], lam[k], tolerance)
    elif problem.create_block and len(k):
        refined = average_blocks(surrogate, problem.create_block, problem.max_blocks, x[k], lam[k])
    else:
        return FixedPointSolution(x, converged, values)
    x[k], converged[k] = refined.x, refined.converged
    errors = {name: np.zeros(count) for name in refined.errors}
    for target, source in ((values, refined.values), (errors, refined.errors)):
        for name in source:
            target[name][k] = source[name]
    return FixedPointSolution(x, converged, values, errors)


def _compute_coordinates(
    problem: FixedPointProblem, solution: FixedPointSolution, lam: Array
) -> Array:
    """Return the quantiles of a coordinate at each λ; NaN where the solver did not converge."""
    system = problem.create_block(0) if problem.create_block else problem.exact_system
    quantiles = np.full((len(lam), len(QUANTILE_LEVELS)), np.nan)
    indices = np.flatnonzero(solution.converged)
    for start in range(0, len(indices), 8):
        k = indices[start : start + 8]
        samples = (system or problem.system).sample_coordinates(solution.x[k], lam[k])
        quantiles[k] = compute_quantiles(samples)
    return quantiles


def _assign_exact_recovery(
    problem: FixedPointProblem, solution: FixedPointSolution, lam: Array, coordinates: Array
) -> None:
    """Write exact values where the remaining error is due only to `Accuracy.min_noise`."""
    noise, is_nonzero, n = problem.system.noise_level, problem.nonzero_columns, problem.model.n
    b, values = problem.model.b.reshape(len(is_nonzero), -1), solution.values
    max_risk = 1e6 * problem.system.accuracy.min_noise**2 * noise.label_variance
    zero_column_risk = np.sum(b[~is_nonzero] ** 2) / n
    can_recover = (lam == 0) | (not problem.is_squared)
    for i in np.flatnonzero(can_recover & (values["prediction_risk"] <= max_risk)).tolist():
        _assign_exact(solution, i, {"prediction_risk": 0.0, HELD_OUT_RISK: 0.0})
        if noise.variance == 0:
            _assign_exact(solution, i, {"train_error": 0.0} | ({} if lam[i] else {"objective": 0}))
        if values["estimation_risk"][i] - zero_column_risk <= 1e-4 * np.sum(b**2) / n:
            selection = _measure_selection(problem, is_nonzero & b.any(axis=1))
            _assign_exact(solution, i, selection | {"estimation_risk": zero_column_risk})
            coordinates[i] = compute_quantiles((b * is_nonzero[:, None]).ravel())


def _measure_selection(problem: FixedPointProblem, is_selected: Array) -> NamedArrays:
    """Return the selection metrics of an estimate whose support is the mask `is_selected`."""
    has_signal = problem.model.b.reshape(len(is_selected), -1).any(axis=1)
    is_selected, has_signal = find_nonzero_groups(
        np.array([is_selected, has_signal]), problem.group_size
    )
    support, true_support = is_selected.mean(), (is_selected & has_signal).mean()
    return compute_selection_metrics(support, true_support, support == 0, has_signal.mean())


def _assign_exact(solution: FixedPointSolution, index: int, exact_values: dict) -> None:
    """Set those of `exact_values` that `solution` has at the λ `index`, with standard error 0."""
    for name in exact_values.keys() & solution.values.keys():
        solution.values[name][index] = exact_values[name]
        if solution.errors:
            solution.errors[name][index] = 0.0
