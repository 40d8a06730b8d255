"""Each design has its documented mean, covariance and dependence structure."""

import itertools

import numpy as np
import pytest
from scipy import stats

from raysweep.model.covariances import AR1, UniformBlocks
from raysweep.model.designs.base import Gaussian
from raysweep.model.designs.blocks import Additive, Functional, SignedBasis, compute_block_sizes
from raysweep.model.designs.convolution import Convolution
from raysweep.model.designs.dependent import Banded, Elliptical
from raysweep.model.designs.groups import Mixture, MultiSource
from raysweep.model.designs.gwas import Gwas
from raysweep.model.designs.iid import IID
from raysweep.model.designs.lindeberg import Lindeberg
from raysweep.model.designs.random_features import RandomFeatures, compute_layer_gains, draw_weights
from raysweep.model.distributions import DISTRIBUTION_NAMES, ScalarDistribution
from raysweep.model.model import Model
from raysweep.model.streams import RandomStreams

N = 60_000
BLOCK_DESIGNS = [Additive, Functional, Gwas, SignedBasis]


def draw_design(design, p, n=N):
    return design.draw(np.random.default_rng(1), n, p)


def compute_z_scores(A, B, expected):
    """Return the absolute z-scores of the sample means of A_i B_j against `expected`."""
    mean = A.T @ B / len(A)
    standard_error = np.sqrt(np.maximum((A**2).T @ B**2 / len(A) - mean**2, 1e-12) / len(A))
    return np.abs(mean - expected) / standard_error


def compute_dependence(X):
    """Return the z-scores of the covariances between squared entries."""
    squares = X**2 - (X**2).mean(axis=0)
    return compute_z_scores(squares, squares, 0)


@pytest.mark.parametrize(
    "design",
    [
        Gaussian(),
        Elliptical(),
        Elliptical((1, 3), (0.8, 0.2)),
        Banded(0),
        Banded(3),
        Gwas(4, (0.5, 0.3, 0.2), (0.05, 0.5, 0.95), 0.9),
        *(IID(law, df=9) for law in DISTRIBUTION_NAMES),
        *(design_class(size) for design_class in BLOCK_DESIGNS for size in (1, 4, 5, (2, 3), 50)),
    ],
    ids=repr,
)
def test_design_isotropic(design):
    X = draw_design(design, 12)
    assert X.shape == (N, 12) and X.dtype == np.float64 and X.flags.c_contiguous
    assert compute_z_scores(np.ones((N, 1)), X, 0).max() < 5
    assert compute_z_scores(X, X, np.eye(12)).max() < 5


@pytest.mark.parametrize("design_class", BLOCK_DESIGNS)
@pytest.mark.parametrize(("size", "sizes"), [(4, [4, 4, 3]), ((2, 5), [2, 5, 2, 2])])
def test_block_design_dependence_only_within_blocks(design_class, size, sizes):
    design = (
        Gwas(size, emission=(0.02, 0.9), stay=0.9) if design_class is Gwas else design_class(size)
    )
    assert compute_block_sizes(size, 11).tolist() == sizes
    X, block = draw_design(design, 11), np.repeat(range(len(sizes)), sizes)
    is_other_block = block[:, None] != block
    assert compute_dependence(X)[is_other_block].max() < 5
    assert compute_z_scores(X**2 - 1, X, 0)[is_other_block].max() < 5
    for start in np.cumsum([0, *sizes[:-1]]):
        assert compute_dependence(X)[start, start + 1] > 10


def test_banded_dependence_only_within_band():
    lag = np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
    scores = compute_dependence(draw_design(Banded(3), 12))
    assert scores[lag > 3].max() < 5 and scores[lag <= 3].min() > 10


def test_additive_trigonometric_basis():
    X = draw_design(Additive(5), 5, 1000) / np.sqrt(2)
    angle = np.arctan2(X[:, 1], X[:, 0])
    expected = [np.cos(2 * angle), np.sin(2 * angle), np.cos(3 * angle)]
    np.testing.assert_allclose(X[:, 2:], np.transpose(expected), atol=1e-12)


def test_gwas_genotype_distribution():
    """Compare with the joint distribution of three loci, enumerated from the hidden chain."""
    alpha, theta = np.array([0.2, 0.8]), np.array([0.4, 0.5])
    transition, haplotype = 0.5 * np.eye(2) + 0.5 * alpha, np.zeros((2, 2, 2))
    for z, h in itertools.product(np.ndindex(2, 2, 2), repeat=2):
        emission_probability = np.prod(np.where(h, theta[list(z)], 1 - theta[list(z)]))
        haplotype[h] += alpha[z[0]] * transition[z[:2]] * transition[z[1:]] * emission_probability
    pmf = np.zeros((3, 3, 3))
    for a, b in itertools.product(np.ndindex(2, 2, 2), repeat=2):
        pmf[tuple(np.add(a, b))] += haplotype[a] * haplotype[b]
    genotypes = Gwas().draw_genotypes(np.random.default_rng(0), 400_000, 3)
    counts = np.bincount((genotypes @ [9, 3, 1]).astype(int))
    assert stats.chisquare(counts, 400_000 * pmf.ravel()).pvalue > 1e-4
    points = np.array(list(np.ndindex(3, 3, 3)))
    mean, covariance = Gwas().compute_moments(3)
    assert mean == pytest.approx(0.96)
    np.testing.assert_allclose(covariance, np.cov(points.T, aweights=pmf.ravel(), ddof=0))


@pytest.mark.parametrize("covariance", [UniformBlocks(3), AR1(0.7)], ids=repr)
def test_covariance_applied_to_rows(covariance):
    population = Model(Functional(4), N, 8, covariance).create_population()
    X = population.draw_sample(0).X
    assert compute_z_scores(X, X, population.sigma.matrix).max() < 5


def test_uniform_blocks_periodic_scales():
    scales = np.sqrt(UniformBlocks().build_sigma(35, seed=3).variances)
    assert np.array_equal(scales[10:], scales[:-10]) and len(set(scales)) == 10
    assert scales.min() >= 1 and scales.max() <= 2


def test_layer_gains_known_values():
    np.testing.assert_allclose(
        compute_layer_gains("tanh", 2), [(0.605706, 0.165576), (0.763550, 0.081078)], atol=1e-6
    )
    np.testing.assert_allclose(
        compute_layer_gains("sign", 1)[0], np.sqrt([2 / np.pi, 1 - 2 / np.pi])
    )
    assert compute_layer_gains("erf", 1)[0][0] == pytest.approx(2 / np.sqrt(3 * np.pi))


def test_random_features_weights_shared_with_twin():
    model = Model(RandomFeatures(sizes=(150, 120)), 20_000, 6)
    sigma = np.eye(150)
    weights = draw_weights((150, 120, 6), RandomStreams(0, 2)("weights", (150, 120, 6)))
    for W, (rho1, rho2) in zip(weights, compute_layer_gains("tanh", 2), strict=True):
        sigma = rho1**2 * W.T @ sigma @ W + rho2**2 * np.eye(W.shape[1])
    twin = model.twin.create_population().draw_sample(2).X
    X = model.create_population().draw_sample(2).X
    assert compute_z_scores(twin, twin, sigma).max() < 5
    np.testing.assert_allclose(model.twin.create_population().get_replicate_sigma(2).matrix, sigma)
    # The features and their twin share only the linear function of the input.
    linear_variance = np.prod([rho1**2 for rho1, _ in compute_layer_gains("tanh", 2)])
    expected = linear_variance / model.create_population().sigma.variances[0]
    assert np.diag(np.corrcoef(X.T, twin.T), 6).mean() == pytest.approx(expected, abs=0.02)
    assert (
        np.abs(np.corrcoef(X.T, model.create_population().draw_sample(3).X.T)[:6, 6:]).max() < 0.05
    )


def test_multi_source_group_moments():
    design = MultiSource(Functional(2), (0.75, 0.25), ((1, 4), AR1(0.5)), (0.5, 2))
    sample = Model(design, N, 4).create_population().draw_sample(0)
    np.testing.assert_allclose(sample.y - sample.X @ sample.beta, sample.noise, atol=1e-12)
    expected = np.diag([1, 4, 1, 4]), AR1(0.5).build_sigma(4, 0).matrix
    for rows, sigma, scale in zip(
        np.split(np.arange(N), [45_000]), expected, (0.5, 2), strict=True
    ):
        assert compute_z_scores(sample.X[rows], sample.X[rows], sigma).max() < 5
        assert sample.noise[rows].std() == pytest.approx(scale, rel=0.03)


def test_mixture_class_moments():
    population = Model(Mixture(IID(), (0.7, 0.3), (1, 9)), 100, 4).create_population()
    samples = [population.draw_sample(replicate) for replicate in range(400)]
    assert samples[0].beta is None and samples[0].y.sum() == 40
    X, y = np.concatenate([s.X for s in samples]), np.concatenate([s.y for s in samples])
    for label, variance in (1, 1), (-1, 9):
        centred = X[y == label] - label * population.beta
        np.testing.assert_allclose(centred**2, variance)
        assert compute_z_scores(np.ones((len(centred), 1)), centred, 0).max() < 5


@pytest.mark.parametrize("shared", [True, False])
def test_convolution_overlap_only_if_shared(shared):
    X = (
        Model(Convolution(shifts=(0, 2), correlation=0.6, shared=shared), N, 5)
        .create_population()
        .draw_sample(0)
        .X
    )
    first, second = np.split(X, 2)
    assert np.array_equal(first[:, 2:], second[:, :3]) == shared
    for rows in first, second:
        assert compute_z_scores(rows, rows, AR1(0.6).build_sigma(5, 0).matrix).max() < 5


def test_lindeberg_swapped_rows_nested():
    model = Model(Functional(), 50, 20)
    base_sample = model.create_population().draw_sample(3)
    twin = model.twin.create_population().draw_sample(3)
    previously_swapped = np.zeros(50, dtype=bool)
    for fraction in 0, 0.3, 0.6, 1:
        sample = Model(Lindeberg(Functional(), fraction), 50, 20).create_population().draw_sample(3)
        swapped = (sample.X == twin.X).all(axis=1)
        assert swapped.sum() == 50 * fraction and swapped[previously_swapped].all()
        assert np.array_equal(sample.X[~swapped], base_sample.X[~swapped])
        np.testing.assert_allclose(
            sample.y, sample.X @ base_sample.beta + base_sample.noise, atol=1e-12
        )
        previously_swapped = swapped


@pytest.mark.parametrize("df", [2.1, 5, 40])
@pytest.mark.parametrize("bit_generator", [np.random.SFC64, np.random.PCG64])
def test_student_t_values_match_numpy_gamma(df, bit_generator):
    first, second = (np.random.Generator(bit_generator(1)) for _ in range(2))
    z, g = first.standard_normal((50, 200)), first.standard_gamma(df / 2, (50, 200))
    actual = ScalarDistribution("student_t", df, 1).draw_values(second, (50, 200))
    np.testing.assert_allclose(actual, z * np.sqrt((df / 2 - 1) / g), rtol=1e-14)
    assert first.random() == second.random()
