"""An adapter for linear scikit-learn estimators, with λ mapped to one of their parameters."""

import copy
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.hashing.version import get_id_version
from raysweep.model.model import Model
from raysweep.plugins.loading import get_object_name, resolve_target, wrap_user_errors
from raysweep.solvers.estimator import Estimator, get_class_labels_hint
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.solvers.user_estimator import UserEstimator
from raysweep.status import Status

_TRIAL_SIZE = 200
_CHECKED_ROW_COUNT = 16


class Sklearn(UserEstimator):
    """Fit a linear scikit-learn estimator at each λ, in place of a loss and a penalty.

    `parameter` is set to factor · λ^lam_power · n^n_power. `fit_intercept` follows the study's
    `intercept`, and `random_state` is 0 unless the estimator has a seed. The estimator is refused
    if its predictions (for a classifier, its decision function) differ from X·coef_, plus a
    constant if the study has an intercept.

    Args:
        model: An estimator that has `coef_` after fitting, its class, or the class's dotted name.
        parameter: The name of the estimator's parameter that depends on λ. With None, the estimator
            is fitted once, as it is. "auto" means `alpha` if it has that parameter, else None.
        factor: The constant factor in the value of `parameter`.
        lam_power: The exponent of λ in the value of `parameter`.
        n_power: The exponent of the sample size n in the value of `parameter`.
        params: Other parameters to set on the estimator.
    """

    name = "sklearn"
    non_convergence_message = (
        "scikit-learn did not converge; try a larger +estimator.sklearn.params.max_iter"
    )

    def __init__(
        self,
        model: Any,
        parameter: str | None = "auto",
        factor: float = 1.0,
        lam_power: float = 1.0,
        n_power: float = 0.0,
        params: Mapping[str, Any] | None = None,
    ) -> None:
        if (params or {}).get("fit_intercept"):
            raise InputError(
                "params cannot set fit_intercept: use intercept=true. With intercept=false, the "
                "model has no intercept."
            )
        target = resolve_target("estimator.sklearn.model", model)
        with wrap_user_errors(f"Setting up the estimator {model}"):
            self.model = clone(target() if isinstance(target, type) else target)
            model_params = self.model.set_params(**params or {}).get_params()
        self._has_unmapped_c = (
            parameter in ("auto", "alpha") and "alpha" not in model_params and "C" in model_params
        )
        if parameter == "auto":
            parameter = "alpha" if "alpha" in model_params else None
        elif self._has_unmapped_c:
            raise self._create_c_error()
        if parameter is None:
            self.path_name = ""
            if (factor, lam_power, n_power) != (1, 1, 0):
                raise InputError(
                    "factor, lam_power and n_power have no effect, since no parameter of "
                    f"{type(self.model).__name__} depends on λ. Set parameter to its name."
                )
        else:
            name = f"parameter of {type(self.model).__name__}"
            validation.validate_choice(name, parameter, model_params)
        self.parameter = parameter
        for key, value in model_params.items():
            if key.endswith("fit_intercept") or (key.endswith("random_state") and value is None):
                self.model.set_params(**{key: False if key.endswith("fit_intercept") else 0})
        self.factor = validation.validate_number("factor", factor)
        self.lam_power = validation.validate_number("lam_power", lam_power)
        self.n_power = validation.validate_number("n_power", n_power)

    def _create_c_error(self) -> InputError:
        return InputError(
            f"{type(self.model).__name__} has C, not alpha. To set C = 1/λ, pass "
            "raysweep.Sklearn(model, parameter='C', lam_power=-1), or set "
            "estimator.sklearn.parameter=C and estimator.sklearn.lam_power=-1. To keep its own C, "
            "pass parameter=None, or set estimator.sklearn.parameter=null."
        )

    def identity(self) -> Any:
        parts = [self.model, self.parameter, self.factor, self.lam_power, self.n_power]
        return compute_fingerprint(*parts, *(["intercept"] if self.intercept else []))

    def with_intercept(self) -> Estimator:
        estimator = copy.copy(self)
        settings = {key: True for key in self.model.get_params() if key.endswith("fit_intercept")}
        estimator.model, estimator.intercept = clone(self.model).set_params(**settings), True
        return estimator

    def check(self, model: Model, lam: Array) -> None:
        if self._has_unmapped_c and len(lam) > 1:
            raise self._create_c_error()
        if is_classifier(self.model) and not model.has_class_labels:
            raise InputError(
                f"{get_object_name(self.model)} is a classifier. {get_class_labels_hint(model)}."
            )
        if self.lam_power < 0 and not lam.all():
            raise InputError("lam must be above 0, since lam_power is negative.")
        # A study of release 0.1.0 must still replay its samples if its estimator has an intercept.
        if get_id_version() >= 2:
            _validate_by_trial_fit(
                self, model.n, model.p, model.outputs, model.has_class_labels, tuple(lam)
            )

    def create_model(self, lam: float, n: int) -> Any:
        """Return an unfitted clone of `model`, with `parameter` set for `lam` and `n`."""
        if self.parameter is None:
            return clone(self.model)
        value = self.factor * float(lam) ** self.lam_power * float(n) ** self.n_power
        # Counts, such as n_nonzero_coefs, must be int; parameters that take floats accept it.
        setting = int(value) if value.is_integer() and abs(value) < 2**31 else value
        return clone(self.model).set_params(**{self.parameter: setting})

    def fit(self, problem: Problem, lam: Array) -> Path:
        coef, intercepts, status = [], [], []
        repeat_count = 1 if self.parameter else len(lam)
        for model in (self.create_model(value, problem.n) for value in lam[::repeat_count]):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model.fit(problem.X.copy(), problem.y.copy())
            fitted = getattr(model, "best_estimator_", model)  # A search, such as GridSearchCV.
            if not hasattr(fitted, "coef_"):
                raise InputError(f"{type(fitted).__name__} has no coef_, and the metrics need it.")
            coef.append(np.reshape(np.transpose(fitted.coef_), (-1, *problem.y.shape[1:])))
            rows = problem.X[:_CHECKED_ROW_COUNT]
            intercepts.append(_compute_intercept(model, rows, coef[-1], self.intercept))
            has_warned = any(issubclass(w.category, ConvergenceWarning) for w in caught)
            status.append(Status.NOT_CONVERGED if has_warned else Status.OK)
        return Path(
            lam,
            np.array(coef * repeat_count, dtype=float),
            tuple(status * repeat_count),
            np.array(intercepts * repeat_count),
        )


def _compute_intercept(model: Any, X: Array, coef: Array, has_intercept: bool) -> Array:
    """Return the b for which the fitted `model` scores the rows of X by b + X·coef.

    b is the score of a zero row, which differs from `intercept_` if the model centres X.

    Raises:
        InputError: If there is no such b, or if it is not 0 although `has_intercept` is false.
    """
    X = np.vstack([X, np.zeros(X.shape[1])]) if has_intercept else X
    products = X @ coef
    method_name = "decision_function" if is_classifier(model) else "predict"
    if hasattr(model, method_name):
        scores = np.reshape(getattr(model, method_name)(X.copy()), products.shape)
    else:
        scores = products + getattr(model, "intercept_", 0)
    intercept = scores[-1].astype(float) if has_intercept else np.zeros(coef.shape[1:])
    # The tolerance allows for an estimator that computes in single precision.
    tolerance = 1e-5 * (np.abs(X) @ np.abs(coef) + np.abs(intercept)).max()
    if not np.any(np.abs(scores - products - intercept) > tolerance):
        return intercept
    name = type(model).__name__
    if has_intercept:
        raise InputError(
            f"The predictions of {name} are not X·coef_ plus a constant, which raysweep's metrics "
            "assume. Use a linear estimator without a link function, such as LinearSVR or Ridge."
        )
    raise InputError(
        f"The predictions of {name} are not X·coef_: it has an intercept, centres the data or "
        "applies a link function. Set intercept=true, or use a linear estimator with the parameter "
        "fit_intercept, such as LinearSVR or Ridge."
    )


@lru_cache(maxsize=256)
def _validate_by_trial_fit(
    estimator: Sklearn, n: int, p: int, output_count: int, has_classes: bool, lam: tuple[float, ...]
) -> None:
    """Raise InputError for an invalid setting before the study starts, by fitting a sample."""
    name = get_object_name(estimator.model)
    for value in lam if estimator.parameter else ():
        model = estimator.create_model(value, n)
        if hasattr(model, "_parameter_constraints"):
            with wrap_user_errors(f"At lam = {value:g}, {name}"):
                model._validate_params()
    rng = np.random.default_rng(0)
    for shape in (min(n, _TRIAL_SIZE), min(p, _TRIAL_SIZE)), (n, p):
        X = rng.standard_normal(shape)
        # The labels have a nonzero mean, so that an estimator with an intercept uses it.
        if has_classes:
            y = np.resize([1.0, -1.0, 1.0, -1.0, 1.0], len(X))
        else:
            y = 1 + X[:, :1] + rng.standard_normal((len(X), output_count))
        problem = Problem(X, y.ravel() if output_count == 1 else y, n)
        try:
            with wrap_user_errors(f"On a trial sample, {name}"):
                path = estimator.fit(problem, np.array(lam[:1]))
            break
        except InputError as error:
            # A setting that is valid for the cell may need more than the small sample.
            if shape == (n, p) or not isinstance(error.__cause__, ValueError):
                raise
    has_option = any(key.endswith("fit_intercept") for key in estimator.model.get_params())
    if estimator.intercept and not has_option and not path.intercept.any():
        raise InputError(
            f"{name} has no parameter fit_intercept and fits no intercept. Set intercept=false."
        )
