"""Designs whose rows form groups with separate covariances: data sources and classes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    NoiseMixture,
    RowType,
    SeparableModel,
    SeveralCovariancesModel,
)
from raysweep.model.covariances import Covariance, RepeatedVariances, get_sigma
from raysweep.model.designs.base import DerivedDesign, Gaussian
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import HOLDOUT_ROWS, NOT_GAUSSIAN_REASON, Population, Sample
from raysweep.model.sigma import DenseSigma, DiagonalSigma
from raysweep.model.signal import apportion_counts
from raysweep.model.streams import RandomStreams


@dataclass(frozen=True)
class GroupedDesign(DerivedDesign):
    """Group l has the fraction `shares[l]` of the rows, up to rounding, and `covariances[l]`."""

    shares: tuple[float, ...] = (0.7, 0.3)
    covariances: tuple[Any, ...] = (1.0, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        validation.validate_proportions(
            "shares", self.shares, "covariances", self.group_covariances
        )

    def identity(self) -> tuple[str, dict[str, object]]:
        groups = {"shares": self.shares, "covariances": self.covariances}
        return self.name, {"base": self.base, **groups}

    @cached_property
    def group_covariances(self) -> tuple[Covariance, ...]:
        """`covariances`, with each variance or list of variances converted to a `Covariance`."""
        return tuple(
            item
            if isinstance(item, Covariance)
            else RepeatedVariances(validation.validate_numbers("covariances", item, 0))
            for item in validation.to_tuple(self.covariances)
        )

    def validate_parameters(self, parameters: ModelParameters) -> None:
        self.base.validate_parameters(parameters)
        for covariance in self.group_covariances:
            covariance.validate_column_count(parameters.p)

    def get_theory_revision(self, parameters: ModelParameters) -> int:
        # Revision 0 had no theory for full covariances.
        p, seed = parameters.p, parameters.seed
        return int(any(x.is_full(p, seed) for x in self.group_covariances))

    def count_group_rows(self, n: int) -> Array:
        return apportion_counts(self.shares, n)


class GroupedPopulation(Population):
    """The rows are ordered by group. `sigma` is the weighted mean of the groups' covariances."""

    has_iid_rows = False
    has_sorted_rows = True

    def __init__(self, parameters: ModelParameters, design: GroupedDesign) -> None:
        self.design = design
        self.has_exact_sigma = design.base.has_exact_moments
        self.sigmas = [
            get_sigma(c, parameters.p, parameters.seed) for c in design.group_covariances
        ]
        self.fractions = design.count_group_rows(parameters.n) / parameters.n
        is_diagonal = all(isinstance(sigma, DiagonalSigma) for sigma in self.sigmas)
        arrays = [sigma.variances if is_diagonal else sigma.matrix for sigma in self.sigmas]
        mean = np.tensordot(self.fractions, arrays, 1)
        super().__init__(parameters, DiagonalSigma(mean) if is_diagonal else DenseSigma(mean))

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        X = self.design.base.draw_rows(streams, n, self.parameters.p)
        groups = np.split(X, np.cumsum(self.design.count_group_rows(n))[:-1])
        for rows, sigma in zip(groups, self.sigmas, strict=True):
            rows[:] = sigma.multiply_by_root(rows)
        return X

    def _build_separable_model(
        self, noises: list[NoiseMixture], signs: list[int], b: Array, **fields: Any
    ) -> AsymptoticModel | str:
        """Describe each nonempty group as a row type with the given noise and sign of the mean."""
        if not isinstance(self.design.base, Gaussian):
            return NOT_GAUSSIAN_REASON
        if self.parameters.outputs > 1:
            return "The theory of groups of rows needs one output."
        row_types = tuple(
            RowType(float(fraction), self.sigmas[i].variances, noises[i], signs[i])
            for i, fraction in enumerate(self.fractions)
            if fraction > 0
        )
        sigmas = [self.sigmas[i] for i in np.flatnonzero(self.fractions)]
        if all(isinstance(sigma, DiagonalSigma) for sigma in sigmas):
            return SeparableModel(self.parameters.n, b, row_types, **fields)
        fields["covariances"] = tuple(sigma.matrix for sigma in sigmas)
        return SeveralCovariancesModel(self.parameters.n, b, row_types, **fields)


@dataclass(frozen=True)
class MultiSource(GroupedDesign):
    """Data sources with a common β0, and separate covariances and noise levels.

    Args:
        base: The isotropic design that generates the rows.
        shares: The fraction of the rows from each source.
        covariances: For each source, a covariance, a variance or a list of variances to repeat.
        noise_scales: The factor on the noise of each source.
    """

    name = "multi_source"
    covariances: tuple[Any, ...] = (1.0, (0.2, 3.0))
    noise_scales: tuple[float, ...] = (0.5, 1.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        scales = validation.validate_numbers("noise_scales", self.noise_scales, 0)
        validation.validate_proportions("shares", self.shares, "noise_scales", scales)

    def identity(self) -> tuple[str, dict[str, object]]:
        return self.name, super().identity()[1] | {"noise_scales": self.noise_scales}

    def compute_noise_variance(self, parameters: ModelParameters) -> float:
        mean_square = (
            self.count_group_rows(parameters.n)
            @ np.square(validation.to_tuple(self.noise_scales))
            / parameters.n
        )
        return float(mean_square) * super().compute_noise_variance(parameters)

    def create_population(self, parameters: ModelParameters) -> Population:
        return MultiSourcePopulation(parameters, self)


class MultiSourcePopulation(GroupedPopulation):
    design: MultiSource

    def draw_sample(self, replicate: int) -> Sample:
        sample = super().draw_sample(replicate)
        if sample.noise is None:
            return sample
        scales = np.repeat(self.design.noise_scales, self.design.count_group_rows(sample.n))
        xi = (sample.noise.T * scales).T
        y = sample.X @ sample.beta + xi
        return replace(sample, y=y, noise=xi, noise_variance=None, has_gaussian_noise=False)

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        parameters, scales = self.parameters, validation.to_tuple(self.design.noise_scales)
        noises = [parameters.noise.build_mixture(parameters.n, scale) for scale in scales]
        signs = [0] * len(noises)
        return self._build_separable_model(noises, signs, self.b, labels=parameters.labels)


@dataclass(frozen=True)
class Mixture(GroupedDesign):
    """The classes y = +1 and y = −1, with the means ±m/√n. The signal defines m instead of b.

    Args:
        base: The isotropic design that generates the rows.
        shares: The fractions of the rows in the classes +1 and −1.
        covariances: For each class, a covariance, a variance or a list of variances to repeat.
    """

    name = "mixture"
    has_beta, has_class_labels = False, True
    covariances: tuple[Any, ...] = (1.0, (0.5, 3.0))

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.group_covariances) != 2:
            raise InputError(f"shares must have two entries, one per class; got {self.shares}.")

    def get_positive_fraction(self, n: int) -> float:
        return float(self.count_group_rows(n)[0] / n)

    def create_population(self, parameters: ModelParameters) -> Population:
        return MixturePopulation(parameters, self)


class MixturePopulation(GroupedPopulation):
    """`beta` is the mean of the class +1."""

    def _make_labels(self, n: int) -> Array:
        return np.repeat([1.0, -1.0], self.design.count_group_rows(n))

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        X = super().draw_features(streams, n)
        positive_count = self.design.count_group_rows(n)[0]
        mean = self.get_beta(streams.replicate)
        X[:positive_count] += mean
        X[positive_count:] -= mean
        return X

    def draw_sample(self, replicate: int) -> Sample:
        streams, n = RandomStreams(self.parameters.seed, replicate), self.parameters.n
        return Sample(self.draw_features(streams, n), self._make_labels(n), n)

    def draw_holdout(self, replicate: int) -> tuple[Array, Array]:
        return super().draw_holdout(replicate)[0], (1 + self._make_labels(HOLDOUT_ROWS)) / 2

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        zeros = [NoiseMixture.create_gaussian(0)] * 2
        return self._build_separable_model(
            zeros, [1, -1], 0 * self.b, labels="mixture", mean=self.b
        )
