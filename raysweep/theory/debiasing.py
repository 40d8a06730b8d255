"""The factor α by which class labels scale a debiased estimate, from the twin's fixed point."""

from functools import lru_cache

import numpy as np

from raysweep.arrays import Array
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.model import Model
from raysweep.solvers.estimator import Estimator, Penalized

_MAX_CACHED_PATHS = 4096


class TwinAlpha:
    """Solves the fixed point once per process and cell. The theory is imported on first use."""

    def find_unsupported_reason(self, model: Model, estimator: Estimator) -> str | None:
        """Return the reason why the twin of `model` has no theory, as a sentence, or None."""
        from raysweep.theory.dispatch import get_unsupported_reason

        assert isinstance(estimator, Penalized)
        if isinstance(description := model.twin.create_population().describe_to_theory(), str):
            return description
        loss, penalty = estimator.loss, estimator.penalty
        return get_unsupported_reason(description, loss, penalty, intercept=estimator.intercept)

    def predict_alpha(self, model: Model, estimator: Estimator, lam: Array) -> Array:
        """Return α at each of the increasing `lam`; NaN where the theory has no value."""
        slot = _get_slot(compute_fingerprint(model.twin, estimator, lam))
        if not slot:
            slot.append(_solve_alpha(model.twin, estimator, lam))
        return slot[0]


@lru_cache(maxsize=_MAX_CACHED_PATHS)
def _get_slot(fingerprint: str) -> list[Array]:
    """Return the list that stores a result. Each task has its own copy of the arguments."""
    return []


def _solve_alpha(model: Model, estimator: Estimator, lam: Array) -> Array:
    from raysweep.theory.dispatch import compute_prediction

    description = model.create_population().describe_to_theory()
    assert isinstance(estimator, Penalized) and not isinstance(description, str)
    loss, penalty = estimator.loss, estimator.penalty
    prediction = compute_prediction(description, loss, penalty, lam, intercept=estimator.intercept)
    return getattr(prediction, "values", {}).get("alpha", np.full(len(lam), np.nan))
