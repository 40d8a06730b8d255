"""The last layer of a network with random weights, and its Gaussian equivalent model."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.caching import cache_last_call
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import extend_identity
from raysweep.model.activations import ACTIVATIONS, Activation, UserActivation, apply_activation
from raysweep.model.asymptotic_models import AsymptoticModel, NetworkModel, RandomFeatureModel
from raysweep.model.designs.base import Design
from raysweep.model.distributions import draw_normals
from raysweep.model.network import (
    EquivalentNetwork,
    Gains,
    Network,
    build_network,
    compute_layers,
    draw_weights,
)
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import HOLDOUT_ROWS, NOT_GAUSSIAN_REASON, Population
from raysweep.model.sigma import DiagonalSigma, EmpiricalSigma, Sigma
from raysweep.model.streams import RandomStreams

MAX_NETWORK_BYTES = 8 * 10**9


def compute_layer_gains(activation: Activation, depth: int) -> Gains:
    """Return (ρ1, ρ2) per layer: act(αZ) = ρ0 + ρ1·αZ + a residual of variance ρ2²."""
    return build_network(activation, (1,) * (depth + 1)).gains


def draw_layer_eigenvalues(
    sizes: tuple[int, ...], gains: Gains, rng: np.random.Generator
) -> list[Array]:
    """Draw one set of weights, and return the eigenvalues of Σ_l for each layer."""
    factors = [rho1 * W for W, (rho1, _) in zip(draw_weights(sizes, rng), gains, strict=True)]
    equivalent = EquivalentNetwork(factors, [np.array(rho2) for _, rho2 in gains], np.zeros(1))
    return [np.linalg.eigvalsh(sigma.matrix) for sigma in equivalent.build_sigmas()]


@cache_last_call
def _get_weights(seed: int, replicate: int | None, sizes: tuple[int, ...]) -> list[Array]:
    """Return a replicate's weights, cached because its training and test rows share them."""
    return draw_weights(sizes, RandomStreams(seed, replicate)("weights", sizes))


@dataclass(frozen=True)
class RandomFeatures(Design):
    """Standard normal inputs through layers z ↦ activation(Wz), with new weights in each replicate.

    Args:
        widths: The widths of the input and of the hidden layers, as fractions of p.
        sizes: The same widths as integers. If set, it replaces `widths`.
        activation: The name of a built-in activation, or a user's.
        equivalent: Whether to replace each activation by its mean and its linear part, plus
            Gaussian noise.
        teacher: `features` for the true score x·β0, or `inputs` for θ·z₀ with ‖θ‖ = 1.
    """

    name = "random_features"
    has_intrinsic_covariance = True
    widths: tuple[float, ...] = (0.5,)
    sizes: tuple[int, ...] | None = None
    activation: Activation = "tanh"
    equivalent: bool = False
    teacher: str = "features"

    def __post_init__(self) -> None:
        if not isinstance(self.activation, UserActivation):
            choices = [*ACTIVATIONS, "MODULE.FUNCTION"]
            validation.validate_choice("activation", self.activation, choices)
        validation.validate_choice("teacher", self.teacher, ("features", "inputs"))
        validation.validate_bool("equivalent", self.equivalent)
        validation.validate_numbers("widths", self.widths, 0, strict=True)
        if self.sizes is not None:
            for size in validation.validate_numbers("sizes", self.sizes, 1):
                validation.validate_integer("sizes", size)
        compute_layers(self.activation, len(self.compute_layer_sizes(1)) - 1)

    def identity(self) -> object:
        key, layers = ("widths", self.widths) if self.sizes is None else ("sizes", self.sizes)
        identity = self.name, key, validation.to_tuple(layers), self.activation, self.equivalent
        return extend_identity(identity, teacher=(self.teacher, "features"))

    @property
    def has_beta(self) -> bool:  # type: ignore[override]
        return self.teacher == "features"

    @property
    def has_latent_teacher(self) -> bool:  # type: ignore[override]
        return self.teacher == "inputs"

    def compute_layer_sizes(self, p: int) -> tuple[int, ...]:
        """Return the dimension of each layer, from the input to the p features."""
        if self.sizes is not None:
            return (*map(int, validation.to_tuple(self.sizes)), p)
        return (*(max(1, round(width * p)) for width in validation.to_tuple(self.widths)), p)

    def get_derived_parameters(self, p: int) -> dict[str, Any]:
        return {"sizes": self.compute_layer_sizes(p)}

    def validate_parameters(self, parameters: ModelParameters) -> None:
        if self.has_latent_teacher and parameters.outputs > 1:
            raise InputError(
                f"design.random_features.teacher=inputs has one output; got "
                f"outputs={parameters.outputs}."
            )
        if (byte_count := self.estimate_extra_bytes(parameters)) > MAX_NETWORK_BYTES:
            raise InputError(
                f"The layers {list(self.compute_layer_sizes(parameters.p))} would need "
                f"{byte_count / 1e9:,.0f} GB; the limit is {MAX_NETWORK_BYTES / 1e9:.0f} GB. "
                "design.random_features.widths are fractions of p; for counts, set "
                "design.random_features.sizes."
            )

    def estimate_extra_bytes(self, parameters: ModelParameters) -> int:
        sizes = self.compute_layer_sizes(parameters.p)
        activation_count = 2 * max(parameters.n, HOLDOUT_ROWS) * max(sizes)
        return 8 * (sum(map(math.prod, pairwise(sizes))) + activation_count)

    @property
    def twin_design(self) -> Design:
        return replace(self, equivalent=True)

    def create_population(self, parameters: ModelParameters) -> Population:
        return RandomFeaturesPopulation(parameters, self)


class RandomFeaturesPopulation(Population):
    """`sigma` is the covariance averaged over the weights; that of each replicate differs."""

    caches_last_replicate = True
    has_exact_sigma = False

    def __init__(self, parameters: ModelParameters, design: RandomFeatures) -> None:
        self.design = design
        self.network = build_network(design.activation, design.compute_layer_sizes(parameters.p))
        variances = np.full(parameters.p, self.network.layers[-1].variance)
        super().__init__(parameters, DiagonalSigma(variances))

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        return self._draw_inputs_and_features(streams, n)[1]

    def draw_scored_rows(self, streams: RandomStreams, n: int) -> tuple[Array, Array, Array | None]:
        if self.design.has_beta:
            return super().draw_scored_rows(streams, n)
        # The weights are rotation invariant, so every unit vector θ gives the same distribution.
        inputs, X = self._draw_inputs_and_features(streams, n)
        return X, inputs.sum(axis=1) / math.sqrt(inputs.shape[1]), None

    def _draw_inputs_and_features(self, streams: RandomStreams, n: int) -> tuple[Array, Array]:
        sizes, seed = self.network.sizes, streams.seed
        rng = streams("inputs", sizes, n)
        z = inputs = draw_normals(rng, (n, sizes[0]))
        if self.design.equivalent:
            equivalent = _get_equivalent(self.network, seed, streams.replicate)
            return inputs, equivalent.draw_features(rng, inputs)
        for W in _get_weights(seed, streams.replicate, sizes):
            z = apply_activation(self.design.activation, z @ W)
        # A user's activation may retain its array.
        return inputs, z if isinstance(self.design.activation, str) else z.copy()

    def get_replicate_sigma(self, replicate: int) -> Sigma:
        if not self.design.equivalent:
            return _estimate_moments(self, replicate)[1]
        return _get_equivalent(self.network, self.parameters.seed, replicate).build_sigmas()[-1]

    def get_replicate_mean(self, replicate: int) -> Array | None:
        if not self.design.equivalent:
            return _estimate_moments(self, replicate)[0]
        equivalent = _get_equivalent(self.network, self.parameters.seed, replicate)
        return equivalent.mean if self.network.has_mean else None

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        if not self.design.equivalent:
            return NOT_GAUSSIAN_REASON
        if self.parameters.outputs > 1:
            return "The theory of random features has one output."
        labels: Any = self.parameters.labels
        n, network = self.parameters.n, self.network
        noise = self.parameters.noise.build_mixture(n)
        if not self.design.has_beta:
            return NetworkModel(n, np.ones(self.parameters.p), network, noise, labels, True)
        if network.has_mean:
            return NetworkModel(n, self.b, network, noise, labels, False)
        return RandomFeatureModel(n, self.b, network.sizes, network.gains, noise, labels)


@cache_last_call
def _get_equivalent(network: Network, seed: int, replicate: int | None) -> EquivalentNetwork:
    return network.build_equivalent(_get_weights(seed, replicate, network.sizes))


@cache_last_call
def _estimate_moments(
    population: RandomFeaturesPopulation, replicate: int
) -> tuple[Array | None, Sigma]:
    """Return the mean of the real features, or None if it is 0, and their covariance.

    Both come from test rows. Using those of the equivalent model would assume part of the
    hypothesis under test.
    """
    streams = RandomStreams(population.parameters.seed, replicate, is_holdout=True)
    X = population.draw_features(streams, HOLDOUT_ROWS)
    if not population.network.has_mean:
        return None, EmpiricalSigma(X)
    return (mean := X.mean(axis=0)), EmpiricalSigma(X - mean)
