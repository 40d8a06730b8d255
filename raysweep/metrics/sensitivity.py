"""The sensitivity of a fit to each row, computed once for GCV, ALO and the intervals."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

from raysweep.metrics.fit import Fit, FitSpec
from raysweep.solvers.estimator import Penalized

if TYPE_CHECKING:
    from raysweep.solvers.leverage.path import Sensitivity

INTERPOLATION_CAUSE = "some fits have no residual degrees of freedom"

_T = TypeVar("_T")


def cache_on_fit(function: Callable[[Fit], _T]) -> Callable[[Fit], _T]:
    """Decorate `function`, so that it is evaluated once per fit."""

    @wraps(function)
    def get_cached(fit: Fit) -> _T:
        if function.__name__ not in fit.cache:
            fit.cache[function.__name__] = function(fit)
        return fit.cache[function.__name__]

    return get_cached


def get_sensitivity_requirements(spec: FitSpec) -> dict[str, Any]:
    """Return the conditions of `compute_fit_sensitivity`, mapped to whether each holds."""
    loss, penalty = spec.estimator.loss_capabilities, spec.estimator.penalty_capabilities
    return {
        "estimator=penalized": isinstance(spec.estimator, Penalized),
        "the squared, Huber or logistic loss": loss.is_smooth and loss.has_closed_form,
        "the penalty ridge, lasso, elastic_net or none": penalty.is_elastic_net,
        "outputs=1": spec.model.outputs == 1,
    }


@cache_on_fit
def compute_fit_sensitivity(fit: Fit) -> "Sensitivity":
    """Return the derivatives of the loss and the leverages along the path."""
    from raysweep.solvers.leverage.path import compute_sensitivity  # Loads Numba.

    estimator = fit.estimator
    return compute_sensitivity(
        fit.draw.problem,
        fit.lam,
        fit.coef,
        fit.scores,
        estimator.loss_capabilities,
        estimator.penalty_capabilities.l1_ratio or 0.0,
        estimator.intercept,
    )
