"""The design that draws its rows with user code, and the validation of that code."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.code_digest import compute_code_digest
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.hashing.version import get_id_version
from raysweep.model.covariances import Covariance, ExplicitCovariance, Identity, get_sigma
from raysweep.model.designs.base import CorrelatedPopulation, Design, IsotropicDesign
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population
from raysweep.model.streams import RandomStreams
from raysweep.plugins.independence import find_row_dependence, subsample_columns
from raysweep.plugins.loading import get_object_name, instantiate_target, wrap_user_errors
from raysweep.plugins.moments import find_dependent_moment_mismatch, find_moment_mismatch

_MAX_INITIAL_FAILURES = 8
_DEPENDENT_DRAW_COUNT = 32


def create_custom_design(
    draw: Any, params: dict[str, Any] | None = None, key: str = "design.custom.draw"
) -> "Custom":
    """Create a design from a function `draw(rng, n, p)`, or a class or object with that method."""
    source = instantiate_target(key, draw, params)
    if not callable(getattr(source, "draw", source)):
        raise InputError(
            "A design must be a function draw(rng, n, p), or have one; got a "
            f"{get_object_name(source)}. To resample your data, use design=table or raysweep.Table."
        )
    with wrap_user_errors(f"Reading the design {get_object_name(source)}"):
        return Custom(source, compute_code_digest(source))


def admit_dependent_rows(design: Design) -> Design:
    """Return `design` without the requirement of independent rows, which a Gaussian twin has."""
    if not isinstance(design, Custom):
        return design
    return replace(design, admits_dependent_rows=True, _draw_digests={})


@dataclass(frozen=True, eq=False)
class Custom(IsotropicDesign):
    """Rows drawn by user code: isotropic, unless `source` has a method `covariance(p)`.

    Results of the user code are cached per instance, and every study creates its own instance. A
    cache keyed by `digest` would survive a change to a file that the code reads.
    """

    name: ClassVar[str] = "custom"
    has_exact_moments = False
    source: Any
    digest: str
    admits_dependent_rows: bool = False
    _draw_digests: dict[tuple[int, int], str] = field(default_factory=dict, repr=False)
    _covariances: dict[int, Covariance] = field(default_factory=dict, repr=False)
    _probes: dict[tuple[int, int, int], Array] = field(default_factory=dict, repr=False)

    def identity(self) -> Any:
        return self.name, get_object_name(self.source), self.digest

    def __getstate__(self) -> dict[str, Any]:
        # A task's population holds the covariance for its own p, and needs no other.
        return vars(self) | {"_covariances": {}, "_probes": {}}

    def draw_rows(self, streams: RandomStreams, n: int, p: int) -> Array:
        # The stream is keyed by name, not by digest, so that refactoring the code keeps its draws.
        return self.draw(streams(self.name, get_object_name(self.source), n, p), n, p)

    @property
    def has_intrinsic_covariance(self) -> bool:  # type: ignore[override]
        return hasattr(self.source, "covariance")

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        label = f"The X of {get_object_name(self.source)}(rng, {n}, {p})"
        X = validation.validate_array(
            label, getattr(self.source, "draw", self.source)(rng, n, p), 2
        )
        if X.shape != (n, p):
            raise InputError(f"{label} must have shape {(n, p)}; got {X.shape}.")
        return X.copy()  # The user code may retain its array.

    def get_draw_digest(self, n: int, p: int) -> str:
        if (n, p) not in self._draw_digests:
            self._draw_digests[n, p] = _validate_draws(self, n, p)
        return self._draw_digests[n, p]

    def validate_parameters(self, parameters: ModelParameters) -> None:
        self.get_draw_digest(parameters.n, parameters.p)

    def has_changed(self) -> bool:
        """Return whether the code no longer draws what it drew when it was validated."""
        return not all(
            np.allclose(probe, _project_rows(_draw_with_seed(self, *key)), rtol=1e-9, atol=1e-9)
            for key, probe in self._probes.items()
        )

    def get_stated_covariance(self, p: int) -> Covariance:
        """Return the covariance that `source` states for `p` columns, or else the identity."""
        if self.has_intrinsic_covariance and p not in self._covariances:
            label = f"{get_object_name(self.source)}.covariance"
            with wrap_user_errors(label):
                stated = self.source.covariance
                values = stated(p) if callable(stated) else stated
            self._covariances[p] = ExplicitCovariance(
                validation.validate_array(label, values, 1, 2).copy(), label
            )
        return self._covariances.get(p, Identity())

    def get_twin_covariance(self, parameters: ModelParameters) -> Covariance:
        if self.has_intrinsic_covariance:
            return self.get_stated_covariance(parameters.p)
        return parameters.covariance

    def create_population(self, parameters: ModelParameters) -> Population:
        if not self.has_intrinsic_covariance:
            return super().create_population(parameters)
        covariance = self.get_stated_covariance(parameters.p)
        return UserCovariancePopulation(parameters.replace_covariance(covariance), self)


class UserCovariancePopulation(CorrelatedPopulation):
    """A population whose rows already have their covariance, and are not transformed."""

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        return self.design.draw_rows(streams, n, self.parameters.p)


def _generate_draws(design: Custom, n: int, p: int, count: int) -> Iterator[tuple[int, Array]]:
    """Yield the seed and the X of each of `count` trial draws that succeeds."""
    errors: list[InputError] = []
    for seed in range(count):
        try:
            yield seed, _draw_with_seed(design, seed, n, p)
        except InputError as error:
            # An occasional failure is a failed replicate, not an invalid design.
            errors.append(error)
            if len(errors) == seed + 1 == min(count, _MAX_INITIAL_FAILURES):
                raise errors[0] from errors[0].__cause__


def _draw_with_seed(design: Custom, seed: int, n: int, p: int) -> Array:
    with wrap_user_errors(f"The design {get_object_name(design.source)}"):
        return design.draw(np.random.default_rng(seed), n, p)


def _project_rows(X: Array) -> Array:
    return X @ np.cos(np.arange(X.shape[1]))


def _validate_draws(design: Custom, n: int, p: int) -> str:
    """Validate the design on trial draws, and return a digest of those draws."""
    label = f"The design {get_object_name(design.source)}"
    covariance = design.get_stated_covariance(p)
    row_count = min(20_000, max(500, 4_000_000 // p))
    rng = np.random.default_rng(0)
    row_weights, column_weights = rng.standard_normal(n), rng.standard_normal(p)
    seeds: list[int] = []
    leading_rows, subsamples, projection = [], [], 0.0
    for seed, X in _generate_draws(design, n, p, max(4, math.ceil(row_count / n))):
        if not seeds:
            design._probes[seed, n, p] = _project_rows(X)
        seeds.append(seed)
        leading_rows.append(X[:row_count].copy())
        subsamples.append(subsample_columns(X))
        projection += float(row_weights @ X @ column_weights)
    first = leading_rows[0]
    if get_id_version() == 1:  # A released study is being replayed; it passed that release's tests.
        return compute_fingerprint(first[:50].astype(np.float32), covariance)

    hint = "Take all its randomness from rng."
    repeated = _draw_with_seed(design, seeds[0], n, p)[:row_count]
    if not np.allclose(first, repeated, rtol=1e-9, atol=1e-12):
        raise InputError(f"{label} returned two different X for the same rng. {hint}")
    if len(seeds) > 1 and all(np.array_equal(first, X) for X in leading_rows):
        raise InputError(f"{label} returned the same X for every rng. {hint}")
    dependence = find_row_dependence(np.array(subsamples))
    if dependence and not design.admits_dependent_rows:
        raise InputError(
            f"{label} does not have independent rows, so its Gaussian twin would be wrong: "
            f"{dependence}. Draw each row independently of the others, or set twin to a design "
            "with the same dependence."
        )
    sigma = get_sigma(covariance, p, 0)
    if dependence:
        draws = (X for _, X in _generate_draws(design, n, p, _DEPENDENT_DRAW_COUNT))
        extent = f"{_DEPENDENT_DRAW_COUNT} draws"
        mismatch = find_dependent_moment_mismatch(draws, sigma)
    else:
        X = np.concatenate([X[: math.ceil(row_count / len(seeds))] for X in leading_rows])
        mismatch, extent = find_moment_mismatch(X, sigma), f"{len(X):,} rows"
    if mismatch:
        affected = "prediction risk" if design.admits_dependent_rows else "Gaussian twin"
        claim = "as its covariance states" if design.has_intrinsic_covariance else "isotropic"
        raise InputError(
            f"{label} is not {claim}, so its {affected} would be wrong: in {extent}, "
            f"{mismatch}. Centre and whiten it with its population mean and covariance, or use a "
            "class with a method covariance(p)."
        )
    # The projection depends on every entry. Single precision removes the rounding of the BLAS.
    return compute_fingerprint(np.float32(projection), covariance)
