"""Signals, noise and labels."""

import numpy as np
import pytest
from scipy import stats

from raysweep.model.covariances import StrongWeak, UniformBlocks
from raysweep.model.designs.base import Gaussian
from raysweep.model.designs.gwas import Gwas
from raysweep.model.distributions import DISTRIBUTION_NAMES, draw_normals
from raysweep.model.model import Model
from raysweep.model.noise import Noise
from raysweep.model.signal import Signal
from raysweep.model.streams import RandomStreams


def make_beta(signal, p=10, **parameters):
    return Model(Gaussian(), 100, p, signal=signal, **parameters).create_population().beta


def test_signal_exact_proportions():
    b = 10 * make_beta(Signal((0, 2, -1), (0.5, 0.3, 0.2)))
    assert sorted(b) == [-1] * 2 + [0] * 5 + [2] * 3
    assert np.array_equal(b, 10 * make_beta(Signal((-1, 0, 2), (0.2, 0.5, 0.3))))
    assert not np.array_equal(b, 10 * make_beta(Signal((0, 2, -1), (0.5, 0.3, 0.2)), seed=1))


@pytest.mark.parametrize(("placement", "columns"), [("strongest", [0, 1]), ("weakest", [8, 9])])
def test_signal_placement_by_variance(placement, columns):
    fraction = 0.2 if placement == "strongest" else 0.8
    beta = make_beta(Signal((0, -3), (0.8, 0.2), placement), covariance=StrongWeak(fraction))
    assert np.flatnonzero(beta).tolist() == columns


def test_signal_snr_scaling():
    beta = make_beta(Signal(snr=3), covariance=UniformBlocks(), noise=Noise(scale=2))
    assert beta**2 @ UniformBlocks().build_sigma(10, 0).variances == pytest.approx(12)


@pytest.mark.parametrize(
    "noise",
    [
        *(Noise(law, scale=2, df=9) for law in DISTRIBUTION_NAMES),
        Noise(("rademacher", "laplace", "uniform"), 0.5, outlier_rate=0.1, outlier_scale=3),
    ],
    ids=repr,
)
def test_noise_mixture_matches_draws(noise):
    xi = noise.draw_values(RandomStreams(0, 0), 200_000, 1)
    mixture = noise.build_mixture(len(xi))
    assert mixture.weights @ (mixture.means**2 + mixture.scales**2) == pytest.approx(
        mixture.variance, rel=1e-3
    )
    expectations = [(xi, 0), (xi**2, mixture.variance)]
    for t in 0.3, 1:
        cosine_means = np.cos(t * mixture.means) * np.exp(-((t * mixture.scales) ** 2) / 2)
        expectations.append((np.cos(t * xi), mixture.weights @ cosine_means))
    for values, mean in expectations:
        assert abs(values.mean() - mean) <= 5 * stats.sem(values) + 1e-9


def test_draw_normals_equals_numpy():
    actual_rng, expected_rng = RandomStreams(0, 1)("x"), RandomStreams(0, 1)("x")
    for shape in (3000, 200), (5,), (1000,):  # The first has about 150 values in the tail.
        assert np.array_equal(draw_normals(actual_rng, shape), expected_rng.standard_normal(shape))
        # A 32-bit draw leaves half a word in the generator's state.
        assert actual_rng.random(dtype=np.float32) == expected_rng.random(dtype=np.float32)


def test_noise_laws_cycle_over_rows():
    xi = Noise(("rademacher", "gaussian")).draw_values(RandomStreams(0, 0), 11, 1)
    assert (np.abs(xi) == 1).tolist() == [True, False] * 5 + [True]


def test_noise_output_correlation():
    xi = Noise(scale=2, correlation=0.6).draw_values(RandomStreams(0, 0), 100_000, 3)
    np.testing.assert_allclose(np.cov(xi.T), 4 * (0.6 + 0.4 * np.eye(3)), atol=0.1)


def test_twin_shares_noise_and_signal():
    model = Model(Gwas(), 30, 20, noise=Noise("laplace"))
    sample = model.create_population().draw_sample(5)
    twin = model.twin.create_population().draw_sample(5)
    assert np.array_equal(sample.noise, twin.noise) and np.array_equal(sample.beta, twin.beta)
    assert not np.array_equal(sample.noise, model.create_population().draw_sample(6).noise)


def test_class_labels_follow_link():
    signal = Signal((300,), (1,))
    sample = (
        Model(Gaussian(), 50_000, 2, signal=signal, labels="sign")
        .create_population()
        .draw_sample(0)
    )
    assert np.array_equal(sample.y, np.sign(sample.X @ sample.beta))
    sample = (
        Model(Gaussian(), 50_000, 2, signal=signal, labels="logistic")
        .create_population()
        .draw_sample(0)
    )
    scores = sample.X @ sample.beta
    logistic_gradient = ((sample.y > 0) - 1 / (1 + np.exp(-scores))) * scores
    assert abs(logistic_gradient.mean()) < 5 * stats.sem(logistic_gradient)
