"""Genotypes with linkage disequilibrium, and with parameters for each locus."""

import itertools

import numpy as np
import pytest

import raysweep
from raysweep.config.spec import build_spec
from raysweep.model.designs.gwas import Gwas
from raysweep.model.model import Model

CHAIN = {
    "frequencies": ((0.3, 0.7), (0.9, 0.1), (0.5, 0.5)),
    "emission": ((0.1, 0.8), (0.05, 0.6), (0.9, 0.2)),
    "stay": (0.6, 0.9, 0.7),
}


def enumerate_moments(loci):
    """Return the mean and the covariance of a block, by summing over all hidden paths."""
    alpha, theta, stay = (np.array(CHAIN[key])[loci] for key in CHAIN)
    mean, product = 0, 0
    for path in itertools.product(range(2), repeat=len(loci)):
        probability = alpha[0, path[0]]
        for j in range(1, len(loci)):
            probability *= stay[j] * (path[j] == path[j - 1]) + (1 - stay[j]) * alpha[j, path[j]]
        allele = theta[np.arange(len(loci)), path]
        mean += probability * allele
        product += probability * (np.outer(allele, allele) + np.diag(allele * (1 - allele)))
    return 2 * mean, 2 * (product - np.outer(mean, mean))


def test_unwhitened_genotypes_and_twin_have_exact_block_covariance():
    model = Model(Gwas(4, **CHAIN, whiten=False), 100_000, 7)
    expected_mean, expected = np.zeros(7), np.zeros((7, 7))
    expected_mean[:4], expected[:4, :4] = enumerate_moments([0, 1, 2, 0])
    expected_mean[4:], expected[4:, 4:] = enumerate_moments([1, 2, 0])
    for population in model.twin.create_population(), model.create_population():
        np.testing.assert_allclose(population.sigma.matrix, expected, atol=1e-14)
        X = population.draw_sample(0).X
        np.testing.assert_allclose(X.T @ X / len(X), expected, atol=0.01)
    assert set(np.round(X + expected_mean, 9).ravel()) == {0, 1, 2}


def test_per_locus_genotypes_are_whitened():
    X = Gwas(4, **CHAIN).draw(np.random.default_rng(0), 100_000, 7)
    np.testing.assert_allclose(X.T @ X / len(X), np.eye(7), atol=0.025)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("whiten=false covariance=ar1", "covariance of its own"),
        ("whiten=false p=10001 n=10", "whiten=false, p must be"),
        ("whiten=false design.gwas.emission=[0,0]", "every genotype constant"),
        ("emission=[[0.1,0.5],[0,0]]", "cannot be whitened"),
        ("emission=[[0.1,0.5],[0.2]]", "same number of states"),
        (
            "emission=[[0.1,0.5],[0.2,0.3]] design.gwas.stay=[0,0,1]",
            "2 for emission and 3 for stay",
        ),
        ("frequencies=[[0.5,0.5],[0.2,0.3]]", "must sum to 1"),
    ],
)
def test_invalid_genotype_parameters(overrides, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_spec(f"design=gwas design.gwas.{overrides}".split(), {})


@pytest.mark.slow
def test_check_accepts_linkage():
    assert raysweep.check("+experiment=linkage", "penalty=ridge") is None
