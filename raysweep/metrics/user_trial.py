"""Trial calls of a user's metric, which find its names and refuse invalid results early."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from raysweep.errors import InputError
from raysweep.hashing.version import get_id_version
from raysweep.metrics import validate_user_metric_name
from raysweep.metrics.base import Metric
from raysweep.metrics.fit import Fit, FitSpec
from raysweep.metrics.user import (
    InvalidResultError,
    MetricFunction,
    UserMetric,
    create_draw,
    create_random_fit,
)
from raysweep.model.streams import RandomStreams
from raysweep.solvers.user_estimator import MAX_TRIAL_COUNT, MAX_TRIAL_ENTRIES
from raysweep.status import Status

Keys = tuple[Any, ...] | None
"""The keys of the dict that a function returns, or None if it returns one number."""


def expand_metric(metric: Metric, spec: FitSpec) -> tuple[Metric, ...]:
    """Return a metric for each key of the dict that a user's `metric` returns, or else `metric`.

    Raises:
        InputError: If the function's results are invalid in each of the first replicates of `spec`.
    """
    # A study of id version 1 is only being replayed, and has no metric that returns a dict.
    if not isinstance(metric, UserMetric) or get_id_version() == 1:
        return (metric,)
    metric.validate(spec)
    with np.errstate(all="ignore"):
        keys = _find_keys(metric.function, spec)
    if keys is None:
        return (metric,)
    for key in keys:
        validate_user_metric_name(key, f"that key of {metric.name}")
    return tuple(metric.select_key(key, keys) for key in keys)


def _find_keys(function: MetricFunction, spec: FitSpec) -> Keys:
    """Return the function's keys. Its own exceptions are left to fail the replicates.

    Substitutes for the two ends of a path need no solver. Only if the function fails on them do
    real fits decide, since it need not be defined for an estimate that never occurs.
    """
    keys: Keys = None
    with suppress(Exception, SystemExit):
        fit = create_random_fit(spec, create_draw(spec, 0))
        keys = _evaluate_keys(function, fit)
        if _evaluate_keys(function, replace(fit, lam=spec.lam[-1:], coef=0 * fit.coef)) == keys:
            return keys
    is_small = spec.model.row_count * spec.model.p <= MAX_TRIAL_ENTRIES
    errors = []
    for replicate in range(MAX_TRIAL_COUNT if is_small or keys is None else 0):
        with suppress(Exception, SystemExit):
            try:
                if (fit := _fit_replicate(spec, replicate)).is_ok.any():
                    return _evaluate_keys(function, fit)
            except InvalidResultError as error:
                errors.append(error)
        if not is_small:
            break
    if len(errors) == MAX_TRIAL_COUNT:
        raise InputError(str(errors[0]))
    return keys


def _fit_replicate(spec: FitSpec, replicate: int) -> Fit:
    draw, streams = create_draw(spec, replicate), RandomStreams(spec.model.seed, replicate)
    path = spec.estimator.fit_replicate(draw.problem, spec.lam[::-1].copy(), streams)
    is_ok = np.array([status == Status.OK for status in reversed(path.status)])
    return Fit(draw, spec.estimator, spec.lam, path.coef[::-1], path.intercept[::-1], is_ok)


def _evaluate_keys(function: MetricFunction, fit: Fit) -> Keys:
    """Return the keys of the function's results on `fit`, which must be finite numbers."""
    results = function.evaluate_path(fit)
    keys = tuple(results[0]) if isinstance(results[0], Mapping) else None
    if keys == ():
        raise InvalidResultError(f"{function.subject} returned an empty dict.")
    values = function.convert_results(results, keys)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        location = f" under {keys[column]!r}" if keys else ""
        position = f"{fit.estimator.path_name or 'lam'} = {fit.lam[fit.is_ok][row]:.3g}"
        hint = "" if fit.coef[fit.is_ok][row].any() else ", where beta_hat is 0"
        raise InvalidResultError(
            f"{function.subject} returned {values[row, column]}{location} at {position}{hint}. "
            "It must return finite numbers."
        )
    return keys
