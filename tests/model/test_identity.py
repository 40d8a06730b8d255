"""Ids and random streams depend on written identities, and not on the names of fields."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pytest

from raysweep.hashing.fingerprint import compute_fingerprint, extend_identity
from raysweep.model.covariances import AR1, RepeatedVariances, StrongWeak, UniformBlocks
from raysweep.model.designs.base import IsotropicDesign
from raysweep.model.designs.blocks import Additive, Functional, SignedBasis
from raysweep.model.designs.convolution import Convolution
from raysweep.model.designs.dependent import Banded, Elliptical
from raysweep.model.designs.groups import Mixture, MultiSource
from raysweep.model.designs.gwas import Gwas
from raysweep.model.designs.iid import IID
from raysweep.model.designs.lindeberg import Lindeberg
from raysweep.model.designs.random_features import RandomFeatures
from raysweep.model.model import Model
from raysweep.model.noise import Noise


def mark_built_in(cls):
    cls.__module__ = "raysweep.model.designs.example"
    return cls


@mark_built_in
@dataclass(frozen=True)
class RenamedBanded(IsotropicDesign):
    """`Banded` after its class and its field have been renamed."""

    name = "banded"
    max_lag: int = 10

    def identity(self):
        return self.name, {"bandwidth": self.max_lag}

    def draw(self, rng, n, p):
        return Banded(self.max_lag).draw(rng, n, p)


@mark_built_in
@dataclass(frozen=True)
class ExtendedBanded(Banded):
    """`Banded` after a parameter has been added."""

    exponent: float = 0.0

    def identity(self):
        return extend_identity(super().identity(), exponent=(self.exponent, 0.0))


@pytest.mark.parametrize("design_class", [RenamedBanded, ExtendedBanded])
def test_identity_unchanged_by_renamed_or_added_field(design_class):
    expected, actual = Model(Banded(3), 6, 8), Model(design_class(3), 6, 8)
    assert actual.id == expected.id
    assert np.array_equal(
        actual.create_population().draw_sample(0).X, expected.create_population().draw_sample(0).X
    )


def test_extend_identity_non_default_value():
    assert len({compute_fingerprint(ExtendedBanded(3, exponent)) for exponent in (0, 0.5, 1)}) == 3


def test_fingerprint_built_in_without_identity():
    @mark_built_in
    @dataclass
    class Incomplete:
        size: int = 1

    with pytest.raises(TypeError, match="Incomplete must define identity"):
        compute_fingerprint(Incomplete())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (UniformBlocks(), UniformBlocks(3, 0.5, 4)),
        (StrongWeak(), StrongWeak(0.5, 2, 0.3)),
        (AR1(), AR1(0.1)),
        (RepeatedVariances((1,)), RepeatedVariances((1, 2))),
        *((cls(), cls(7)) for cls in (Additive, Functional, SignedBasis, Banded)),
        (Gwas(), Gwas(3, (0.5, 0.5), (0.1, 0.9), 0.7, False)),
        (Elliptical(), Elliptical((1, 2), (0.1, 0.9))),
        (Convolution(), Convolution(IID(), (0, 3), 0.1, False)),
        (MultiSource(), MultiSource(IID(), (0.5, 0.5), (2, 3), (1, 4))),
        (Mixture(), Mixture(IID(), (0.5, 0.5), (2, 3))),
        (Lindeberg(), Lindeberg(IID(), 0.1)),
        (RandomFeatures(), RandomFeatures((2,), (5,), "erf", True, "inputs")),
        (
            Noise(("student_t", "sparse"), outlier_rate=0.1, outlier_scale=2),
            Noise("laplace", 2, 7, 0.5, 0.2, 3, 0.4),
        ),
    ],
    ids=lambda instance: type(instance).__name__,
)
def test_identity_covers_every_field(first, second):
    """A field that is missing from an identity would let different models share stored results."""
    for field in fields(first):
        changed = replace(first, **{field.name: getattr(second, field.name)})
        assert compute_fingerprint(changed) != compute_fingerprint(first), field.name
