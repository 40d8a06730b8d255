"""The conformance test for designs, penalties and losses, both built-in and user-defined."""

import math
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.config.overrides import parse_overrides
from raysweep.config.spec import ConfigDirectory, build_spec
from raysweep.errors import InputError
from raysweep.model.losses import LOSSES, requires_class_labels
from raysweep.model.model import Model
from raysweep.model.population import Sample
from raysweep.model.sigma import DenseSigma
from raysweep.plugins.moments import Z_THRESHOLD, find_moment_mismatch
from raysweep.plugins.proximal import check_loss, check_penalty
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Penalized
from raysweep.solvers.problem import Problem
from raysweep.validation import to_tuple

MOMENT_TEST_ROW_COUNT = 12_000


def check(*overrides: str, config_dir: ConfigDirectory = None, **keys: Any) -> None:
    """Test that a design, penalty, loss or metric meets raysweep's assumptions.

    A design must be a pure function of its generator, and have the mean and covariance of its
    twin. A penalty or a loss must be convex, its `prox` must match its `value`, and the fitted path
    must minimise the objective. A metric must return a number.

    Args:
        *overrides: Settings as on the command line.
        config_dir: A directory of your own experiments and options.
        **keys: Config keys and Python objects, as for `run`. The default size is n = 60, p = 24.

    Raises:
        InputError: With the first assumption that is violated.
    """
    user_values = parse_overrides(overrides)[0] | keys
    defaults: dict[str, Any] = {"n": 60, "lam": [0.1, 0.3, 1]}
    if "gradient_descent" in to_tuple(user_values.get("estimator")):
        defaults["lam"] = [1, 3, 10]
    if to_tuple(user_values.get("penalty")) == ("none",):
        del defaults["lam"]
    if "ratio" not in user_values:
        defaults["p"] = 24
    losses = (
        LOSSES.get(x, x) if isinstance(x, str) else x for x in to_tuple(user_values.get("loss"))
    )
    if any(requires_class_labels(loss) for loss in losses):
        defaults["labels"] = "logistic"
    keys = {key: value for key, value in defaults.items() if key not in user_values} | keys
    cells = build_spec(overrides, keys, config_dir).plan.requested_cells
    for model in {cell.model.id: cell.model for cell in cells}.values():
        _check_design(model)
    for cell in cells:
        _check_estimator(cell)


def _check_design(model: Model) -> None:
    subject, population = f"The design {model.design.name}", model.create_population()
    first, repeated, second = (population.draw_sample(replicate) for replicate in (0, 0, 1))
    if first.X.shape != (model.row_count, model.p) or not first.X.flags.c_contiguous:
        raise InputError(
            f"{subject} must give a C-ordered X of shape {(model.row_count, model.p)}."
        )
    if not (np.array_equal(first.X, repeated.X) and np.array_equal(first.y, repeated.y)):
        raise InputError(f"{subject} gave two different samples for one replicate.")
    if np.array_equal(first.X, second.X):
        raise InputError(f"{subject} gave the same X in two replicates.")
    sample_count, twin = (
        max(50, math.ceil(MOMENT_TEST_ROW_COUNT / model.n)),
        model.twin.create_population(),
    )
    samples = [population.draw_sample(replicate) for replicate in range(sample_count)]
    differences = np.array(
        [_compute_moments(x) - _compute_moments(twin.draw_sample(i)) for i, x in enumerate(samples)]
    )
    standard_errors = differences.std(axis=0, ddof=1) / math.sqrt(sample_count)
    # A network's covariance approaches that of its Gaussian equivalent only for wide layers.
    tolerance = (
        1e-12 if population.get_replicate_sigma(0) is population.sigma else 1 / math.sqrt(model.p)
    )
    if np.any(np.abs(differences.mean(axis=0)) > Z_THRESHOLD * standard_errors + tolerance):
        raise InputError(f"{subject} does not have the mean and covariance of its twin.")
    if first.has_iid_rows and first.sigma is not None:
        X = np.concatenate([sample.X for sample in samples])
        if mismatch := find_moment_mismatch(X, DenseSigma(first.sigma.matrix)):
            raise InputError(f"{subject} does not have the covariance that it states: {mismatch}.")


def _compute_moments(sample: Sample) -> Array:
    """Return the first and second moments of the first 50 columns."""
    X = sample.X[:, :50]
    return np.concatenate([X.mean(axis=0), (X.T @ X).ravel() / len(X)])


def _check_estimator(cell: Cell) -> None:
    estimator, population = cell.estimator, cell.model.create_population()
    subject = f"The fit of {cell.option_names['loss']} with {cell.option_names['penalty']}"
    (replicate,), _ = simulate_batch(population, [cell], range(1))
    if replicate.causes:
        raise InputError(f"{subject} failed: {replicate.causes[0]}")
    if not isinstance(estimator, Penalized) or replicate.status.any():
        return
    sample = population.draw_sample(0)
    problem, lam = Problem(sample.X, sample.y, sample.n), cell.lam[::-1].copy()
    path = estimator.fit(problem, lam)
    coef = path.coef
    check_loss(estimator.loss)
    check_penalty(estimator.penalty)

    def compute_objective(coef: Array) -> Array:
        return estimator.compute_objective(
            problem, lam, coef, np.array([sample.X @ c for c in coef]) + path.intercept[:, None]
        )

    minimum, rng = compute_objective(coef), np.random.default_rng(0)
    for scale in np.geomspace(1e-4, 1e-1, 200):
        # A dense perturbation would always increase a non-smooth penalty, so this one is sparse.
        perturbation = scale * rng.standard_normal(coef.shape) * (rng.random(coef.shape) < 0.1)
        if np.any(compute_objective(coef + perturbation) < minimum - 1e-6 * np.abs(minimum)):
            raise InputError(f"{subject} does not minimise the objective that their values define.")
