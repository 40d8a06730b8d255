"""Control variates have mean 0, and reduce the variance of the mean."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from raysweep.analysis.cell import compute_cell_result
from raysweep.analysis.inputs import AnalysisInput
from raysweep.analysis.means import estimate_means
from raysweep.metrics import get_metric
from raysweep.metrics.base import CellMetric
from raysweep.metrics.fit import Draw, Fit
from raysweep.metrics.fit_stack import FitStack
from raysweep.model.covariances import AR1, UniformBlocks
from raysweep.model.designs.base import Gaussian
from raysweep.model.designs.blocks import Additive, Functional, SignedBasis
from raysweep.model.designs.convolution import Convolution
from raysweep.model.designs.dependent import Elliptical
from raysweep.model.designs.groups import Mixture, MultiSource
from raysweep.model.designs.gwas import Gwas
from raysweep.model.designs.iid import IID
from raysweep.model.designs.lindeberg import Lindeberg
from raysweep.model.designs.random_features import RandomFeatures
from raysweep.model.losses import Huber, Squared
from raysweep.model.model import Model
from raysweep.model.noise import Noise
from raysweep.model.penalties import ElasticNet, Lasso, Ridge
from raysweep.model.population import Sample
from raysweep.model.sigma import DiagonalSigma
from raysweep.replicates import concatenate_replicates
from raysweep.simulation.batch import simulate_batch
from raysweep.simulation.cell import Cell
from raysweep.simulation.control_kernels import compute_resolvent_forms
from raysweep.simulation.controls import CONTROL_NAMES, compute_control_variates
from raysweep.simulation.threshold_control import _compute_ramp_moments
from raysweep.solvers.estimator import Penalized
from raysweep.solvers.problem import Problem

LAM = np.array([0, 0.05, 0.5])
LASSO, RIDGE = (Penalized(Squared(), penalty) for penalty in (Lasso(), Ridge()))


def simulate_replicates(model, estimator, count, lam=LAM):
    (replicates,), _ = simulate_batch(
        model.create_population(), [Cell(model, estimator, lam, {})], range(count)
    )
    assert not replicates.causes
    return replicates


def compute_ridge_controls(X, beta, xi, **moments):
    """Return ridge's controls by name and its path, for one sample with noise of variance 1."""
    sample = Sample(X, X @ beta + xi, len(X), beta, xi, 1.0, **moments)
    problem = Problem(X, sample.y, len(X))
    lam = LAM[1:]
    coef = RIDGE.fit(problem, lam[::-1]).coef[::-1]
    fit = Fit(Draw(None, None, 0, sample, problem), RIDGE, lam, coef, 0 * lam, lam > 0)
    names, (values,) = compute_control_variates(FitStack.from_fit(fit))
    return dict(zip(names, values.T, strict=True)), coef


@pytest.mark.parametrize("size", [1, 2, 30])
def test_resolvent_forms_match_dense_inverses(size):
    rng = np.random.default_rng(0)
    B = np.diag(rng.standard_normal(size)) + np.diag(rng.standard_normal(size - 1), 1)
    T, V, shifts = B.T @ B, rng.standard_normal((size, 3)), np.array([1e-3, 1, 1e3])
    a, b, c = V.T
    forms = compute_resolvent_forms(np.diag(T).copy(), np.diag(T, 1).copy(), V.T.copy(), shifts)
    for shift, actual in zip(shifts, np.transpose(forms), strict=True):
        R = np.linalg.inv(T + shift * np.eye(size))
        exact = a @ R @ a, a @ R @ R @ a, np.trace(R), np.trace(R @ R), b @ R @ R @ a, c @ R @ a
        np.testing.assert_allclose(actual, exact, rtol=1e-8)


@pytest.mark.parametrize("shape", [(3, 2), (2, 3)])
def test_control_means_are_exactly_zero_over_all_outcomes(shape):
    n, p = shape
    probabilities = {2.0: 0.2, -0.5: 0.8}  # mean 0 and variance 1
    beta, variances = np.arange(p) - 1.0, np.arange(p) + 0.5
    total = magnitude = 0
    for outcome in itertools.product(probabilities, repeat=n * p + n):
        X, xi = np.reshape(outcome[n:], shape) * np.sqrt(variances), np.array(outcome[:n])
        by_name, _ = compute_ridge_controls(
            X, beta, xi, sigma=DiagonalSigma(variances), has_iid_rows=True
        )
        probability = np.prod([probabilities[value] for value in outcome])
        term = probability * np.array(list(by_name.values()))
        total, magnitude = total + term, magnitude + np.abs(term)
    assert len(by_name) == 11
    assert (np.abs(total) < 1e-12 * magnitude).all()


@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_two_controls_explain_noise_term_of_ridge_risk(shape):
    rng = np.random.default_rng(1)
    X, beta = rng.standard_normal(shape), rng.standard_normal(shape[1])
    remainders = []
    for xi in rng.standard_normal((3, len(X))):
        by_name, coef = compute_ridge_controls(X, beta, xi)
        noise_terms = by_name["ridge_variance"] - 2 * len(X) * LAM[1:] * by_name["ridge_cross"]
        remainders.append(((coef - beta) ** 2).sum(axis=1) - noise_terms)
    np.testing.assert_allclose(remainders, [remainders[0]] * 3, rtol=1e-9)


SKEWED_NOISE = Noise(law="exponential", scale=2)
OUTLIER_NOISE = Noise(law=("uniform", "laplace"), outlier_rate=0.2, outlier_scale=3)
MODELS = {
    "functional": Model(Functional(), 20, 10, UniformBlocks()),
    "additive, wide": Model(Additive(), 10, 20, AR1(), noise=Noise(scale=0.5)),
    "gwas, skewed noise": Model(Gwas(), 20, 10, noise=SKEWED_NOISE),
    "elliptical, outliers": Model(Elliptical(), 20, 6, noise=OUTLIER_NOISE),
    "duplicate columns": Model(IID(), 3, 12),
    "dependent columns": Model(IID(), 5, 12),
    "zero columns": Model(SignedBasis(), 4, 6),
    "sources": Model(MultiSource(), 20, 10),
    "dependent rows": Model(Convolution(), 6, 10),
    "random features": Model(RandomFeatures(), 15, 10),
    "swapped rows": Model(Lindeberg(), 15, 10),
    "two outputs": Model(Functional(), 15, 10, noise=Noise(correlation=0.8), outputs=2),
    "class labels": Model(Additive(), 20, 10, labels="sign"),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_control_means_are_zero_in_simulation(model):
    values = simulate_replicates(model, LASSO, 2000).controls
    assert values.shape[2] >= 4
    assert (np.abs(values.mean(axis=0)) <= 4.5 * stats.sem(values) + 1e-10).all()


def test_controls_with_unknown_mean_are_omitted():
    def get_control_names(model, estimator=LASSO):
        return set(simulate_replicates(model, estimator, 1, LAM[1:]).control_names)

    model = MODELS["functional"]
    assert get_control_names(model) == set(CONTROL_NAMES) - {"column_noise"}
    assert "stein" not in get_control_names(MODELS["gwas, skewed noise"])
    assert "stein" not in get_control_names(model, Penalized(Squared(), ElasticNet()))
    assert "stein" not in get_control_names(model, Penalized(Huber(), Lasso()))
    assert "signal_pairs" not in get_control_names(MODELS["dependent rows"])
    assert "design_energy" not in get_control_names(MODELS["random features"])
    assert "noise_energy" not in get_control_names(MODELS["sources"])
    assert "signal_noise" not in get_control_names(Model(Gaussian(), 20, 10, noise=Noise(scale=0)))
    assert not get_control_names(Model(Mixture(), 20, 10))


def test_controls_skip_tridiagonal_form_for_short_path_on_large_matrix():
    model = Model(IID(), 500, 460)
    control_names = simulate_replicates(model, LASSO, 1, np.array([2.0])).control_names
    assert "column_noise" in control_names
    assert "ridge_variance" not in control_names


@pytest.mark.slow
@pytest.mark.parametrize(("estimator", "min_gain"), [(LASSO, 3), (RIDGE, 10)])
def test_controls_reduce_variance_at_worst_lam(estimator, min_gain):
    lam, metric = np.geomspace(0.05, 5, 8), "estimation_risk"
    chunk = simulate_replicates(Model(Functional(), 200, 120, UniformBlocks()), estimator, 400, lam)
    metrics = [CellMetric(get_metric(metric))]
    inputs = AnalysisInput(lam=lam, metrics=metrics, leading_metric=metric, design=[chunk].__iter__)
    summary = compute_cell_result(inputs, 0.05).summary
    plain, adjusted = ((summary[se] / summary["mean"]).max() ** 2 for se in ("plain_se", "se"))
    assert plain > min_gain * adjusted


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [Lasso(), ElasticNet(0.8)])
@pytest.mark.parametrize("intercept", [False, True])
def test_threshold_control_has_mean_zero_and_explains_the_risk(penalty, intercept):
    model = Model(Functional(), 100, 60, UniformBlocks(), noise=Noise(scale=0.7))
    estimator = Penalized(Squared(), penalty, intercept)
    replicates = simulate_replicates(model, estimator, 1500, np.array([0.3, 0.7, 1.5]))
    index = replicates.control_names.index("threshold_risk")
    control = replicates.controls[..., index]
    assert (np.abs(control.mean(axis=0)) < 4 * stats.sem(control)).all()
    risk = replicates.values["estimation_risk"][:, 1]

    def compute_residual_variance(controls):
        A = np.column_stack([np.ones(len(risk)), controls / controls.std(axis=0)])
        return np.var(risk - A @ np.linalg.lstsq(A, risk)[0])

    controls = replicates.controls[:, 1]
    without = compute_residual_variance(np.delete(controls, index, axis=1))
    assert compute_residual_variance(controls) < 0.85 * without


def test_soft_threshold_moments_match_normal_integrals():
    for x in np.linspace(-12, 12, 97):
        cdf, pdf = stats.norm.cdf(x), stats.norm.pdf(x)
        expected = cdf, x * cdf + pdf, (x * x + 1) * cdf + x * pdf
        np.testing.assert_allclose(_compute_ramp_moments.py_func(x), expected, rtol=0, atol=1e-9)


def test_means_combine_replicates_that_were_stored_with_fewer_controls():
    cell = Cell(Model(Gaussian(), 20, 10), LASSO, LAM[1:], {})
    replicates = simulate_replicates(cell.model, LASSO, 200, cell.lam)
    names = tuple(name for name in replicates.control_names if name != "threshold_risk")
    reduced = replace(replicates, controls=replicates.select_controls(names), control_names=names)
    chunks = [reduced.select_range(range(100)), replicates.select_range(range(100, 200))]

    def estimate_chunk_means(chunks):
        inputs = AnalysisInput(
            lam=cell.lam,
            metrics=cell.describe_metrics(None, None),
            leading_metric="estimation_risk",
            design=lambda: iter(chunks),
        )
        return estimate_means(inputs.design, inputs)

    expected = estimate_chunk_means([reduced])
    np.testing.assert_allclose(estimate_chunk_means(chunks).mean, expected.mean, rtol=1e-9)
    merged = estimate_chunk_means([concatenate_replicates(chunks)])
    assert (np.abs(merged.mean - expected.mean) <= expected.plain_se).all()
