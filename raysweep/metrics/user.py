"""The metrics that a user's function computes: one, or one for each key of the dict it returns."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.metrics.base import Metric
from raysweep.metrics.fit import Draw, Fit, FitSpec
from raysweep.model.sigma import Sigma
from raysweep.model.streams import RandomStreams
from raysweep.plugins.loading import get_object_name
from raysweep.plugins.signatures import find_named_parameters
from raysweep.solvers.problem import Problem

_LEADING_ARGUMENTS = ("beta_hat", "beta", "X", "y")
_OPTIONAL_ARGUMENTS = ("lam", "covariance", "noise_scale", "rng", "intercept")


class InvalidResultError(InputError):
    """A user's metric returned something other than a number, or the expected dict of numbers."""


class MetricFunction:
    """A user's `function(beta_hat, beta, X, y, …)`, and the optional arguments that it names."""

    def __init__(self, function: Any) -> None:
        self.function, self.name = function, get_object_name(function)
        self.subject = f"The metric {self.name}"
        parameters = find_named_parameters(
            self.subject, function, _LEADING_ARGUMENTS, _OPTIONAL_ARGUMENTS
        )
        # A default such as lam=0.5 or covariance=SIGMA is the user's own constant.
        self.argument_names = tuple(
            name
            for name, parameter in parameters.items()
            if parameter.default is None
            or parameter.default is parameter.empty
            or (name == "intercept" and parameter.kind is parameter.KEYWORD_ONLY)
        )

    def evaluate_path(self, fit: Fit) -> list[Any]:
        """Return the function's result at each λ that has a fit."""
        sample, model = fit.draw.sample, fit.draw.model
        views = [_view_read_only(array) for array in (sample.beta, sample.X, sample.y)]
        streams = RandomStreams(model.seed, fit.draw.replicate)
        factories = {
            "lam": lambda index: fit.lam[index],
            "covariance": lambda _: _get_matrix(fit.draw.sigma),
            "noise_scale": lambda _: model.noise.scale,
            # Every λ gets the same draws, so that they add no noise to the shape of the curve.
            "rng": lambda _: streams("metric"),
            "intercept": lambda index: fit.intercept[index].copy(),
        }
        return [
            self.function(
                fit.coef[index].copy(),
                *views,
                **{name: factories[name](index) for name in self.argument_names},
            )
            for index in np.flatnonzero(fit.is_ok)
        ]

    def convert_results(self, results: list[Any], keys: tuple[Any, ...] | None) -> Array:
        """Return `results` as an array (λ × key). With `keys=None`, each must be one number."""
        values = np.empty((len(results), len(keys) if keys else 1))
        for row, result in zip(values, results, strict=True):
            if keys is None:
                row[0] = self._convert_number(result, "")
            elif isinstance(result, Mapping) and result.keys() == set(keys):
                row[:] = [self._convert_number(result[key], f" under {key!r}") for key in keys]
            else:
                got = list(result) if isinstance(result, Mapping) else _describe_value(result)
                raise InvalidResultError(
                    f"{self.subject} must always return the keys {list(keys)}; got {got}."
                )
        return values

    def _convert_number(self, value: Any, location: str) -> float:
        if isinstance(value, float):
            return value
        if not isinstance(value, str) and not np.iscomplexobj(value) and not np.ndim(value):
            with suppress(TypeError, ValueError):
                return float(value)
        raise InvalidResultError(
            f"{self.subject} must return one number, or always a dict of numbers; got "
            f"{_describe_value(value)}{location}."
        )


class UserMetric(Metric):
    """One number of a user's function, in unknown units.

    Attributes:
        function: The function; None if the metric only describes stored results.
        digest: The digest of the function's code and data.
        keys: The keys of the dict that the function returns, which include `name`; None if it
            returns one number.
    """

    peak_fraction = 1e-3

    def __init__(self, name: str, function: Any = None, digest: str = "") -> None:
        self.name = self.label = name
        self.function: Any = None if function is None else MetricFunction(function)
        self.digest = digest
        self.keys: tuple[str, ...] | None = None

    def select_key(self, key: str, keys: tuple[str, ...]) -> "UserMetric":
        """Return the metric for `key`, given that the function returns a dict with `keys`."""
        metric = UserMetric(key, digest=self.digest)
        metric.function, metric.keys = self.function, keys
        return metric

    def identity(self) -> Any:
        return self.name, self.digest

    def validate(self, spec: FitSpec) -> None:
        if "noise_scale" in self.function.argument_names and not spec.model.has_noise:
            raise InputError(
                f"{self.function.subject} names noise_scale, but class labels and real targets "
                "have no simulated noise."
            )

    def compute(self, fit: Fit) -> Array:
        # The metrics of one function share its calls.
        if (cache_key := f"user metric {id(self.function)}") not in fit.cache:
            results = self.function.evaluate_path(fit)
            fit.cache[cache_key] = self.function.convert_results(results, self.keys)
        values = np.zeros(len(fit.lam))
        values[fit.is_ok] = fit.cache[cache_key][:, self.keys.index(self.name) if self.keys else 0]
        return values

    def get_floor(self, spec: FitSpec) -> float:
        """Return a floor in the function's own units, or 0 if none is needed or available.

        Only if λ = 0 is the whole path can all values be rounding errors of an exact fit. The
        floor is then relative to the value for a random estimate with about the norm of β0.
        """
        if spec.lam.any():
            return 0.0
        # The function need not be defined at the random estimate, and a draw may fail.
        with suppress(Exception, SystemExit), np.errstate(all="ignore"):
            (value,) = self.compute(create_random_fit(spec, create_draw(spec, 0)))
            return 1e-8 * abs(value) if np.isfinite(value) else 0.0
        return 0.0


def create_draw(spec: FitSpec, replicate: int) -> Draw:
    """Draw one replicate of `spec` outside a batch."""
    population = spec.model.create_population()
    sample = population.draw_sample(replicate)
    return Draw(spec.model, population, replicate, sample, Problem(sample.X, sample.y, sample.n))


def create_random_fit(spec: FitSpec, draw: Draw) -> Fit:
    """Return a fit at the least λ whose coefficients are random, with about the norm of β0."""
    shape = 1, spec.model.p, *draw.sample.y.shape[1:]
    coef = np.random.default_rng(0).standard_normal(shape)
    coef *= np.sqrt(spec.coefficient_squared_norm / spec.model.p)
    return Fit(
        draw, spec.estimator, spec.lam[:1], coef, np.zeros_like(coef[:, 0]), np.ones(1, bool)
    )


def _view_read_only(array: Array | None) -> Array | None:
    """Return a view that protects an array which other cells share."""
    return None if array is None else np.broadcast_to(array, array.shape)


@lru_cache(maxsize=1)
def _get_matrix(sigma: Sigma) -> Array | None:
    return _view_read_only(sigma.matrix)


def _describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return "None" if value is None else f"a {type(value).__name__}"
