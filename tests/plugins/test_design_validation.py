"""The tests of row independence and of the top of the spectrum, on custom designs."""

import numpy as np
import pytest
from scipy.signal import lfilter

import raysweep
from raysweep.hashing.version import use_id_version
from raysweep.plugins.design import create_custom_design


def draw_normal(rng, n, p):
    return rng.standard_normal((n, p))


def make_autoregressive(correlation, lag=1):
    def draw(rng, n, p):
        denominator = [1, *[0] * (lag - 1), -correlation]
        innovations = np.sqrt(1 - correlation**2) * draw_normal(rng, n + 40 * lag, p)
        return lfilter([1], denominator, innovations, axis=0)[-n:]

    return draw


def draw_shuffled_near_duplicates(rng, n, p):
    rows = np.repeat(draw_normal(rng, n // 2, p), 2, axis=0) * rng.choice([-1, 1], (n, 1))
    return rng.permutation(0.8 * rows + 0.6 * draw_normal(rng, n, p))


def draw_standardised(rng, n, p):
    X = draw_normal(rng, n, p)
    return (X - X.mean(axis=0)) / X.std(axis=0)


def draw_sparse_blocks(rng, n, p):
    is_active = np.repeat(rng.random((n, p // 5)) < 0.1, 5, axis=1)
    return is_active * rng.choice([-1, 1], (n, p)) / np.sqrt(0.1)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (make_autoregressive(0.5), "lag 1 have correlation 0.50"),
        (make_autoregressive(0.8), "lag 1 have correlation 0.80"),
        (make_autoregressive(-0.3), "lag 1 have correlation -0.30"),
        (make_autoregressive(0.4, lag=12), "lag 12 have correlation 0.40"),
        (lambda rng, n, p: np.kron([[1], [-1]], draw_normal(rng, n // 2, p)), "lag 50 .* -1.00"),
        (lambda rng, n, p: np.tile(draw_normal(rng, n // 2, p), (2, 1)), "5.% .* duplicates"),
        (lambda rng, n, p: rng.choice(draw_normal(rng, n, p), n), "3.% .* duplicates"),
        (lambda rng, n, p: draw_normal(rng, n, p) + 0.1 * draw_normal(rng, 1, p), "of 0.0"),
        (draw_shuffled_near_duplicates, "more collinear"),
        (lambda rng, n, p: np.sqrt(n) * np.linalg.qr(draw_normal(rng, n, p))[0], "less collinear"),
    ],
)
def test_dependent_rows_are_rejected(draw, cause):
    with pytest.raises(raysweep.InputError, match=f"does not have independent rows.*{cause}"):
        raysweep.check(design=draw, n=100, p=30)


def test_dependent_rows_are_accepted_under_released_id_version():
    with use_id_version(1):
        assert len(create_custom_design(make_autoregressive(0.5)).get_draw_digest(100, 30)) == 16


class CommonFactor:
    """Columns with pairwise correlations of ±0.0012, on top of one strong, stated factor."""

    def __init__(self, signs, stated_loading):
        self.signs, self.stated_loading = signs, stated_loading

    def draw(self, rng, n, p):
        X = np.sqrt(1 - 0.0012) * draw_normal(rng, n, p)
        X += np.sqrt(0.0012) * draw_normal(rng, n, 1) * np.resize(self.signs, p)
        X[:, :20] += self.stated_loading * draw_normal(rng, n, 1)
        return X

    def covariance(self, p):
        loadings = self.stated_loading * (np.arange(p) < 20)
        return np.eye(p) + np.outer(loadings, loadings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signs", "stated_loading", "direction"),
    [([1], 0, "sum of the columns"), ([1, -1], 0, "principal"), ([1, -1], 1, "principal")],
)
def test_weak_common_factor_is_rejected(signs, stated_loading, direction):
    with pytest.raises(raysweep.InputError, match=f"common factor.*{direction}"):
        raysweep.check(design=CommonFactor(signs, stated_loading), n=300, p=1000)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n, p: rng.choice([-1, 1], (n, p)),  # With p = 5, most rows repeat by chance.
        lambda rng, n, p: rng.standard_t(2.5, (n, p)) / np.sqrt(5),
        lambda rng, n, p: draw_normal(rng, n, p) / np.sqrt(rng.chisquare(3, (n, 1))),
        lambda rng, n, p: draw_normal(rng, n, p) * rng.choice([0, np.sqrt(2)], (n, 1)),
        draw_sparse_blocks,
        draw_standardised,
    ],
    ids=["signs", "t2.5", "elliptical_t3", "zero_rows", "blocks", "standardised"],
)
@pytest.mark.parametrize(("n", "p"), [(100, 5), pytest.param(3000, 10, marks=pytest.mark.slow)])
def test_valid_design_is_accepted_for_every_seed(draw, n, p):
    digests = set()
    for seed in range(3):

        def draw_reseeded(rng, n, p, seed=seed):
            return draw(np.random.default_rng([seed, rng.integers(2**60)]), n, p)

        digests.add(create_custom_design(draw_reseeded).get_draw_digest(n, p))
    assert len(digests) == 3
