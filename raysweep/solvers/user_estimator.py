"""Estimators that run user code, and the one that calls a function for the whole path."""

import copy
from typing import Any, Self

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.model import Model
from raysweep.model.streams import RandomStreams
from raysweep.plugins.loading import get_object_name, wrap_user_errors
from raysweep.plugins.signatures import find_named_parameters
from raysweep.solvers.estimator import Estimator
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.status import Status

MAX_TRIAL_ENTRIES = 10**7
"""A trial before the study fits no X with more entries, since the fit would delay the start."""
MAX_TRIAL_COUNT = 8
"""User code is refused if it fails in this many first replicates, which would abort its cell."""
MAX_PATH_NAME_LENGTH = 40
_REVERSAL_DISTANCE_RATIO = 0.01


class UserEstimator(Estimator):
    """Base class of an estimator that runs code from outside raysweep.

    Attributes:
        name: The value of the column `loss`, since the estimator has no loss of raysweep's.
    """

    name: str

    def with_path_name(self, path_name: Any) -> Self:
        """Return a copy whose axis has the label `path_name`, unless it has no path."""
        estimator = copy.copy(self)
        estimator.path_name = self.path_name and _validate_path_name(path_name)
        return estimator


def _validate_path_name(value: Any) -> str:
    if isinstance(value, str) and value.isprintable() and 0 < len(value) <= MAX_PATH_NAME_LENGTH:
        return value
    raise InputError(
        f"path_name must be 1 to {MAX_PATH_NAME_LENGTH} printable characters; got {value!r}."
    )


def create_user_estimator(source: Any) -> Estimator:
    """Return the estimator for a function of the user's, or for a scikit-learn estimator."""
    if isinstance(source, Estimator):
        return source
    if callable(source) and not hasattr(source, "get_params"):
        return FunctionEstimator(source)
    if not hasattr(source, "get_params"):
        raise InputError(
            "An estimator must be a function fit(X, y, lam) or a scikit-learn estimator; got a "
            f"{get_object_name(source)}."
        )
    from raysweep.solvers.scikit import Sklearn  # Importing scikit-learn takes a second.

    return Sklearn(source)


class FunctionEstimator(UserEstimator):
    """A user's `function(X, y, lam)`, which returns a row of coefficients for each ascending `lam`.

    The function may name `rng`, and may return the tuple (coefficients, intercepts).
    """

    name = "function"

    def __init__(self, function: Any) -> None:
        self.function, self._subject = function, f"The estimator {get_object_name(function)}"
        self._takes_rng = bool(
            find_named_parameters(self._subject, function, ("X", "y", "lam"), ("rng",))
        )
        path_name = getattr(getattr(function, "func", function), "path_name", self.path_name)
        self.path_name = _validate_path_name(path_name)
        # The digest precedes the trial, whose calls may change the function's state.
        self._digest = compute_fingerprint(function)
        self._tried_settings: set[tuple[int, bool, bool]] = set()

    def identity(self) -> Any:
        return self.name, self._digest, self.intercept

    def with_intercept(self) -> Estimator:
        estimator = copy.copy(self)
        estimator.intercept = True
        return estimator

    def check(self, model: Model, lam: Array) -> None:
        """Fit the first replicates of one cell for each kind of labels, until a fit succeeds."""
        settings = model.outputs, model.has_class_labels, self.intercept
        if settings in self._tried_settings or model.row_count * model.p > MAX_TRIAL_ENTRIES:
            return
        population, errors = model.create_population(), []
        for replicate in range(MAX_TRIAL_COUNT):
            streams = RandomStreams(model.seed, replicate)
            try:
                with wrap_user_errors(f"On a trial sample, t{self._subject[1:]}"):
                    sample = population.draw_sample(replicate)
                    problem = Problem(sample.X, sample.y, sample.n)
                    coef = self.fit_replicate(problem, lam[::-1], streams).coef[::-1]
            except InputError as error:
                errors.append(error)
                continue
            self._check_row_order(problem, lam, streams, coef)
            self._tried_settings.add(settings)
            return
        raise errors[0]

    def _check_row_order(
        self, problem: Problem, lam: Array, streams: RandomStreams, coef: Array
    ) -> None:
        """Refuse a function that sorts `lam` in descending order, as `lasso_path` does."""
        if len(lam) == 1:
            return
        try:
            ends = [self.fit_replicate(problem, lam[[i]], streams).coef[0] for i in (0, -1)]
        except Exception:  # The function need not accept a path of one value.
            return
        forward, backward = (np.linalg.norm(ends - coef[rows]) for rows in ([0, -1], [-1, 0]))
        if backward < _REVERSAL_DISTANCE_RATIO * forward:
            raise InputError(
                f"{self._subject} returns its rows in reverse order: its fit for lam = "
                f"[{lam[-1]:g}] alone is its first row, not its last. lam is ascending, and row i "
                "must belong to lam[i]."
            )

    def fit(self, problem: Problem, lam: Array) -> Path:
        return self.fit_replicate(problem, lam, RandomStreams(0))

    def fit_replicate(self, problem: Problem, lam: Array, streams: RandomStreams) -> Path:
        # Centring the labels ±1 would destroy the classes, so a classifier fits its own intercept.
        is_centered = self.intercept and not np.all(np.abs(problem.y) == 1)
        data = problem.centered if is_centered else problem
        keywords = {"rng": streams("estimator")} if self._takes_rng else {}
        result = self.function(data.X.copy(), data.y.copy(), lam[::-1].copy(), **keywords)
        shape = len(lam), problem.X.shape[1], *problem.y.shape[1:]
        is_pair = (
            isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]) >= len(shape)
        )
        coef = self._validate_rows("coefficients", result[0] if is_pair else result, shape, lam)
        intercept = np.zeros_like(coef[:, 0])
        if is_pair:
            intercept = self._validate_rows("intercepts", result[1], intercept.shape, lam)
        if intercept.any() and not self.intercept:
            raise InputError(f"{self._subject} returned intercepts. Set intercept=true.")
        if is_centered:
            mean_scores = np.moveaxis(coef, 1, -1) @ problem.column_means
            intercept = intercept + problem.label_means - mean_scores
        elif self.intercept and not is_pair:
            raise InputError(
                f"{self._subject} must return the tuple (coefficients, intercepts) for class "
                "labels with intercept=true. Return both, or set intercept=false."
            )
        return Path(lam, coef, (Status.OK,) * len(lam), intercept)

    def _validate_rows(self, noun: str, rows: Any, shape: tuple[int, ...], lam: Array) -> Array:
        """Return `rows` as finite floats of `shape`, in the descending order of `lam`."""
        expected = f"{self._subject} must return {noun} of shape {shape}, a row per entry of lam"
        if rows is None:
            raise InputError(f"{expected}; got None.")
        try:
            values = np.asarray(rows)
        except ValueError:
            raise InputError(f"{expected}; got rows of different lengths.") from None
        if values.shape != shape:
            got = f"shape {values.shape}" if values.ndim else f"a {type(rows).__name__}"
            raise InputError(f"{expected}; got {got}.")
        if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
            index = tuple(np.argwhere(~is_finite)[0])
            position = f"{self.path_name} = {lam[::-1][index[0]]:.3g}"
            raise InputError(f"{self._subject} returned {values[index]} at {position}.")
        name = f"The {noun} of t{self._subject[1:]}"
        return validation.validate_array(name, rows, len(shape))[::-1].copy()
