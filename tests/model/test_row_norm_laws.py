"""The laws of the whitened row norm, against their variances in closed form."""

import numpy as np
import pytest

from raysweep.model.designs.blocks import Functional, SignedBasis
from raysweep.model.designs.dependent import Elliptical
from raysweep.model.designs.groups import MultiSource
from raysweep.model.designs.iid import IID
from raysweep.model.designs.lindeberg import Lindeberg
from raysweep.model.model import Model
from raysweep.model.row_norms import compute_row_norm_laws
from raysweep.plugins.design import create_custom_design

P = 128


def compute_variance(design):
    return compute_row_norm_laws(Model(design, 100, P)).design.variance


@pytest.mark.parametrize(
    ("design", "expected", "tolerance"),
    [
        (IID("gaussian"), 2 / P, 1e-3),
        (IID("rademacher"), 0, 0),
        (IID("sparse", density=0.1), 9 / P, 1e-3),
        (Elliptical(), 1, 1e-9),
        (IID("uniform"), 0.8 / P, 0.05),
        (Functional(16), 16 / P, 1e-4),
        (MultiSource(Functional(16)), 16 / P, 1e-4),
        (SignedBasis(8), 0, 0),
        (Lindeberg(IID("sparse", density=0.1), 0.25), (0.75 * 9 + 0.25 * 2) / P, 1e-3),
    ],
)
def test_law_has_known_variance(design, expected, tolerance):
    np.testing.assert_allclose(compute_variance(design), expected, tolerance, 1e-12)


def test_law_of_unequal_blocks_is_exact():
    assert compute_variance(Functional(50)) == pytest.approx((2 * 50**2 + 28**2) / P**2, 1e-5)


def test_estimated_law_is_deterministic():
    np.testing.assert_array_equal(*(compute_variance(IID("laplace")) for _ in range(2)))


class MixedBlocks:
    """Functional blocks, with columns that are correlated and in very different units."""

    def draw(self, rng, n, p):
        return Functional(16).draw(rng, n, p) @ self.make_factor(p)

    def covariance(self, p):
        return self.make_factor(p).T @ self.make_factor(p)

    def make_factor(self, p):
        return (np.eye(p) + 0.5 * np.eye(p, k=1)) * np.geomspace(1e-3, 1e3, p)


@pytest.mark.slow
def test_law_of_user_design_is_whitened():
    laws = compute_row_norm_laws(Model(create_custom_design(MixedBlocks()), 100, P))
    assert [law.variance for law in (laws.design, laws.twin)] == pytest.approx(
        [16 / P, 2 / P], rel=0.05
    )
