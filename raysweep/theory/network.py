"""The theory of random features that have a mean, or whose teacher acts on the inputs.

One layer with a teacher on the inputs has scalar equations. Otherwise weights are drawn, and the
teacher's score is t = x·β* plus an independent residual, where β* is its regression on the
features. The column sides of a full covariance then apply to β*, and the residual adds to ρ and P.
Letters follow docs/random_features.md.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import NetworkModel, NoiseMixture
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.channel import Channel, is_class_valued
from raysweep.model.losses import Loss
from raysweep.model.network import draw_weights
from raysweep.model.penalties import Penalty
from raysweep.theory import single_output, spectrum
from raysweep.theory.columns import dense
from raysweep.theory.columns.input_teacher import InputTeacherColumns
from raysweep.theory.coupled import CoupledSystem
from raysweep.theory.intercept import compute_intercept_terms, solve_score_mean
from raysweep.theory.interfaces import ColumnMoments, ColumnSide, EffectiveField, RowSide
from raysweep.theory.metrics import HELD_OUT_RISK
from raysweep.theory.path import FixedPointProblem, solve_path
from raysweep.theory.prediction import Prediction
from raysweep.theory.system import NamedArrays

MAX_SAMPLED_COLUMNS = 2000
MAX_BLOCK_COUNT = 12
MAX_ODD_MOMENT = 0.01
"""Labels count as symmetric if their standardised odd moments are below this."""


def get_unsupported_reason(
    model: NetworkModel, loss: Loss, penalty: Penalty, intercept: bool
) -> str | None:
    """Return the reason why these equations do not apply, as a sentence, or None."""
    if _has_closed_form(model, loss, penalty, intercept):
        return None
    if get_penalty_capabilities(penalty).l1_ratio is None:
        return "For these random features, the theory needs ridge, the lasso or the elastic net."
    if not model.has_input_teacher and model.labels != "linear":
        return "If the features have a mean, the theory of a link needs teacher=inputs."
    if len(model.b) > MAX_SAMPLED_COLUMNS:
        return f"For these random features, the theory is limited to p = {MAX_SAMPLED_COLUMNS:,}."
    if _must_fit_mean(model, loss, intercept) and not _is_least_squares(model, loss):
        return "For features with a mean and skewed labels, this theory needs intercept=true."
    return None


def has_spectral_form(model: NetworkModel) -> bool:
    """Return whether the equations are scalar, unless the fit must use the features' mean."""
    return model.has_input_teacher and len(model.network.layers) == 1 < len(model.b)


def _has_closed_form(model: NetworkModel, loss: Loss, penalty: Penalty, intercept: bool) -> bool:
    """Return whether the limiting spectrum determines the prediction, without drawn weights."""
    l1_ratio = get_penalty_capabilities(penalty).l1_ratio
    if not has_spectral_form(model):
        return False
    if l1_ratio is None:  # The penalty may not be even, so that û has a mean.
        return intercept or not model.network.has_mean
    return l1_ratio == 0 or not _must_fit_mean(model, loss, intercept)


def _must_fit_mean(model: NetworkModel, loss: Loss, intercept: bool) -> bool:
    """Return whether the fit uses the features' mean in place of an intercept."""
    return model.network.has_mean and not intercept and not _is_symmetric(model, loss)


def compute_prediction(
    model: NetworkModel, loss: Loss, penalty: Penalty, lam: Array, intercept: bool
) -> Prediction:
    """Return the prediction for a supported combination, at each of `lam`."""
    added_variance = 0.0
    if _has_closed_form(model, loss, penalty, intercept):
        problem = _build_spectral_problem(model, loss, penalty, intercept)
    else:
        gain, label_mean = 1.0, 0.0
        if isinstance(model.labels, Channel) and _is_least_squares(model, loss):
            # Least squares depends on y only through its regression on t and 1, and the residual.
            moments = model.labels.build_mixture(1.0).compute_label_moments()
            label_mean, gain, mean_square = map(float, moments)
            added_variance = max(mean_square - gain**2 - label_mean**2, 0)
            noise = NoiseMixture.create_gaussian(added_variance**0.5)
            model = replace(model, labels="linear", noise=noise)
        l1_ratio = get_penalty_capabilities(penalty).l1_ratio or 0.0
        problem = _build_sampled_problem(model, loss, l1_ratio, intercept, gain, label_mean)
    prediction = solve_path(problem, lam)
    if model.labels == "linear":
        prediction.values[HELD_OUT_RISK] = prediction.values["prediction_risk"] + added_variance
        if prediction.errors:
            prediction.errors[HELD_OUT_RISK] = prediction.errors["prediction_risk"]
    return prediction


def _is_least_squares(model: NetworkModel, loss: Loss) -> bool:
    return get_loss_capabilities(loss).is_squared and not is_class_valued(model.labels)


def _is_symmetric(model: NetworkModel, loss: Loss) -> bool:
    """Return whether the best constant to add to the scores is 0, by symmetry."""
    if not get_loss_capabilities(loss).has_closed_form:
        return False
    if model.labels == "linear" and get_loss_capabilities(loss).is_squared:
        return True
    if isinstance(model.labels, Channel):
        mixture = model.labels.build_mixture(1.0)
        y = mixture.y / mixture.compute_label_moments()[2] ** 0.5
        moments = np.array([y, y * mixture.t**2 / 3, np.tanh(3 * y)]) @ mixture.weight
    elif model.labels == "linear":
        moments = np.tanh(3 * model.noise.means / (model.noise.variance**0.5 or 1))
        moments = moments @ model.noise.weights
    else:
        return True
    return bool(np.all(np.abs(moments) < MAX_ODD_MOMENT))


class _ResidualColumns:
    """A `ColumnSide` whose true score has the `variance`, of which `side` explains only a part."""

    def __init__(self, side: ColumnSide, variance: float) -> None:
        self._side, self.rho = side, np.array([variance])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._side, name)

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        moments = self._side.compute_moments(field, lam)
        return replace(moments, P=moments.P + np.maximum(self.rho - self._side.rho, 0))


class _FeatureMeanSystem(CoupledSystem):
    """The fixed point for features whose mean m has the `squared_norm`.

    The coefficient along m adds a constant μ to all scores. For ridge, that is an intercept with
    the penalty λμ²/(2‖m‖²). With an ℓ1 term, μ must be 0 up to terms of order 1/n, and for those
    λ is that of a ridge with the same V.
    """

    def __init__(self, rows: RowSide, columns: ColumnSide, n: int, squared_norm: float) -> None:
        super().__init__(rows, columns, n, intercept=True)
        self.squared_norm = squared_norm

    def _evaluate_rows(
        self, x: Array, moments: ColumnMoments, lam: Array
    ) -> tuple[NamedArrays, NamedArrays]:
        field, columns, ridge_lam = self._unpack_field(x), self.columns, lam[:, None]
        if columns.has_l1_term:
            excess = columns.p / self.n / np.maximum(moments.V, 1e-12) - field.c
            ridge_lam = columns.mean_variance * np.maximum(excess, 0)
        curvature = ridge_lam / self.squared_norm
        terms = compute_intercept_terms(field.c + curvature, field.s2, self.n)
        mean, response = solve_score_mean(self.rows, moments, self.columns.rho, terms, 1, curvature)
        values, mean_square = (
            self._compute_metrics(moments, response, lam),
            mean**2 + terms.variance,
        )
        values["prediction_risk"] += mean_square.ravel()
        values["objective"] += np.ravel(curvature * mean_square / 2)
        return response, values


def _build_spectral_problem(
    model: NetworkModel, loss: Loss, penalty: Penalty, intercept: bool
) -> FixedPointProblem:
    """Build the problem of one layer, from the limiting spectrum of Σ."""
    network, n, p = model.network, model.n, len(model.b)
    # An intercept absorbs the mean. Otherwise one of the p directions fits it.
    squared_norm = 0.0 if intercept else p * network.layers[0].squared_mean
    sizes, gains = (network.sizes[0], p - bool(squared_norm)), network.gains
    nodes, masses = spectrum.build_quadrature_rule(sizes, gains)
    teacher_variances = n * (nodes - gains[0][1] ** 2) / sizes[0]
    columns = InputTeacherColumns(n, sizes[1], penalty, (nodes, masses), teacher_variances)
    rows = single_output.build_single_type_row_side(model, loss)
    if squared_norm:
        system: CoupledSystem = _FeatureMeanSystem(rows, columns, n, squared_norm)
    else:
        system = CoupledSystem(rows, columns, n, intercept)
    eigenvalues = np.resize(nodes[nodes > 0], spectrum.compute_rank(sizes, gains))
    problem = _build_problem(system, model, eigenvalues)
    # A penalty without a closed form may include constraints, which prevent interpolation.
    is_square = problem.is_square and get_penalty_capabilities(penalty).has_closed_form
    return replace(problem, is_square=is_square)


def _build_sampled_problem(
    model: NetworkModel, loss: Loss, l1_ratio: float, intercept: bool, gain: float, mean: float
) -> FixedPointProblem:
    """Build the problem for the true score gain·t + mean. Each block draws its own weights."""
    network, n, p = model.network, model.n, len(model.b)
    rows, mean = single_output.build_single_type_row_side(model, loss), 0.0 if intercept else mean

    def build_system(seed: int, count: int) -> tuple[CoupledSystem, Array]:
        rng = np.random.default_rng([seed, p])
        equivalent = network.build_equivalent(draw_weights(network.sizes, rng))
        # The fit determines the score's mean to within 1/√n, so a constant acts as a Gaussian
        # direction with the same second moment.
        m = 0 * equivalent.mean if intercept else equivalent.mean
        cache = dense.CovarianceCache(equivalent.build_sigmas()[-1].matrix + np.outer(m, m))
        if l1_ratio:
            covariance = cache.factorised
            eigenvalues = covariance.eigenvalues * covariance.sd.min() ** 2
            Z = dense.draw_orthogonal_normals(seed, len(eigenvalues), count)
            count = len(Z)
        if model.has_input_teacher:
            theta = rng.standard_normal((count, network.sizes[0]))
            theta /= np.linalg.norm(theta, axis=1, keepdims=True)
            products = gain * equivalent.apply_linear_part(theta) + mean * m
            b = n**0.5 * _solve_normal_equations(cache.matrix, products)
        else:
            b = rng.permuted(np.tile(model.b, (count, 1)), axis=1)
        if l1_ratio:
            columns: Any = dense.SampledColumns(covariance, b, n, l1_ratio, Z)
        else:
            columns = dense.RidgeColumns(cache, b, n)
            eigenvalues = columns.eigenvalues
        if model.has_input_teacher:
            columns = _ResidualColumns(columns, gain**2 + mean**2)
        return CoupledSystem(rows, columns, n, intercept), eigenvalues

    count = single_output.get_block_pair_count(p, is_table=False)
    surrogate, eigenvalues = build_system(0, max(4, 4000 // p) if l1_ratio else count)
    return replace(
        _build_problem(surrogate, model, eigenvalues),
        create_block=lambda index: build_system(index + 1, count)[0],
        max_blocks=MAX_BLOCK_COUNT,
    )


def _solve_normal_equations(matrix: Array, products: Array) -> Array:
    """Return `products`·matrix⁻¹. A linear activation makes `matrix` singular, so it is shifted."""
    shifted = matrix + 1e-10 * matrix.diagonal().mean() * np.eye(len(matrix))
    return cho_solve(cho_factor(shifted), products.T).T


def _build_problem(
    system: CoupledSystem, model: NetworkModel, eigenvalues: Array
) -> FixedPointProblem:
    is_nonzero = np.ones(len(model.b), dtype=bool)
    if model.has_input_teacher and any(layer.rho2.any() for layer in model.network.layers):
        # The teacher's residual acts as noise, even if the labels have none.
        level = system.noise_level
        variance = level.variance or level.label_variance
        system.noise_level = replace(level, variance=variance, has_noiseless_rows=False)
    return single_output.build_problem(system, model, eigenvalues, is_nonzero)
