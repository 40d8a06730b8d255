"""Construction and validation of a user's loss or penalty."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.code_digest import is_built_in
from raysweep.model.capabilities import PenaltyCapabilities, get_penalty_capabilities
from raysweep.model.column_groups import check_group_size
from raysweep.model.losses import Loss, requires_class_labels, resolve_loss
from raysweep.model.penalties import Penalty, resolve_penalty
from raysweep.plugins.loading import get_object_name, instantiate_target, wrap_user_errors

_POINT_COUNT = 120
_GROUP_SIZE = 3
_VECTOR_STEPS = np.geomspace(0.03, 3, 5).tolist()
_SEPARABLE_HINT = (
    "If it acts on the whole vector of coefficients, as SLOPE does, give its class the attribute "
    "separable = False."
)


def create_custom_loss(object: Any, params: dict[str, Any] | None = None) -> Loss:
    """Create a user's loss from its class, an instance, or the dotted name of either."""
    return resolve_loss(instantiate_target("loss.custom.object", object, params))


def create_custom_penalty(object: Any, params: dict[str, Any] | None = None) -> Penalty:
    """Create a user's penalty from its class, an instance, or the dotted name of either."""
    return resolve_penalty(instantiate_target("penalty.custom.object", object, params))


def check_penalty(penalty: Any) -> Array:
    """Raise InputError unless `penalty` is convex and its `prox` matches its `value`.

    Returns:
        The minimum of the proximal objective at fixed test points. It is empty for a penalty that
        couples the columns, which `check_coupled_penalty` checks once their number is known.
    """
    subject = f"The penalty {get_object_name(penalty)}"
    capabilities = PenaltyCapabilities()
    try:
        with wrap_user_errors(subject):
            capabilities = get_penalty_capabilities(penalty)
        if capabilities.couples_columns:
            return np.empty(0)
        return _check_prox(subject, penalty.value, penalty.prox, capabilities.groups_outputs)
    except InputError as error:
        if _is_elementwise(penalty):
            raise
        # The test assumed a separable penalty, so its finding of non-convexity would mislead.
        keeps_message = error.__cause__ or capabilities.groups_outputs
        cause = str(error) if keeps_message else f"{subject} does not act entry by entry"
        raise InputError(f"{cause.rstrip('.')}. {_SEPARABLE_HINT}") from error.__cause__


def check_coupled_penalty(penalty: Any, p: int) -> None:
    """Raise InputError if `penalty` couples the columns, and is invalid for `p` of them."""
    capabilities = get_penalty_capabilities(penalty)
    if capabilities.groups_columns:
        check_group_size("penalty.group_lasso.group_size", capabilities.group_size, p)
    elif capabilities.couples_columns and not is_built_in(penalty):
        subject = f"The penalty {get_object_name(penalty)}"
        with wrap_user_errors(f"{subject}, given a vector of p = {p:,} coefficients,"):
            _check_vector_prox(subject, penalty, p)


def is_finite_everywhere(penalty: Any, p: int) -> bool:
    """Return whether `penalty` is finite at large test points, for `p` columns."""
    if not get_penalty_capabilities(penalty).couples_columns:
        return bool(np.isfinite(penalty.value(np.array([[-1e9], [1e9]]))).all())
    x = 1e9 * np.random.default_rng(0).standard_normal(p)
    return bool(np.isfinite([np.sum(penalty.value(point)) for point in (x, -x)]).all())


def _is_elementwise(penalty: Any) -> bool:
    """Return whether `value` gives each entry of a vector a result that ignores the others."""
    x = np.array([0.5, -2.0, 3.0, 1.0])
    try:
        values = np.asarray(penalty.value(x.copy()))
        return np.array_equal(values, [penalty.value(x[[j]])[0] for j in range(len(x))])
    except Exception:
        return False


def _check_vector_prox(subject: str, penalty: Any, p: int) -> None:
    """Compare the result of `prox` on vectors of length `p` with nearby points."""
    rng = np.random.default_rng(0)

    def compute_value(u: Array) -> float:
        return float(np.sum(penalty.value(u.copy())))

    for step in _VECTOR_STEPS:
        x = 2 * step**0.5 * rng.standard_normal(p)
        u = np.asarray(penalty.prox(x.copy(), step), dtype=float)
        if u.shape != x.shape:
            raise InputError(
                f"{subject} has separable = False, so its prox must return the shape of x, "
                f"{x.shape}; got {u.shape}."
            )
        if not np.isfinite(value := compute_value(u)) or not np.isfinite(u).all():
            raise InputError(f"{subject} returned a value or a prox that is not finite.")
        # In many dimensions, a random direction crosses so many kinks that it never descends.
        directions = [u, x - u, *(penalty.prox(x.copy(), f * step) - u for f in (0.5, 2.0))]
        directions += [np.arange(p) == j for j in rng.permutation(p)[:6]]
        for offset in (scale * direction for direction in directions for scale in (1e-3, 0.3)):
            values = np.array([compute_value(u + offset), compute_value(u - offset)])
            tolerance = 1e-9 * (1 + abs(value))
            if value > values.mean() + tolerance:
                raise InputError(f"{subject} is not convex, as the solvers and the theory require.")
            changes = offset @ offset / 2 + np.array([1, -1]) * (offset @ (u - x))
            if np.any(changes + step * (values - value) < -100 * step * tolerance):
                raise InputError(
                    f"{subject} has a prox that does not match its value: for a vector of p = "
                    f"{p:,} and step = {step:.4g}, it does not minimise ‖u − x‖²/2 + step·value."
                )


def check_loss(loss: Any) -> Array:
    """Raise InputError unless `loss` is convex in z and its `prox` matches its `value`.

    Returns:
        The minimum of the proximal objective at fixed test points.
    """
    y = np.resize([1.0, -1.0] if requires_class_labels(loss) else [0.3, -1.7, 4.0], _POINT_COUNT)
    return _check_prox(
        f"The loss {get_object_name(loss)}", partial(loss.value, y), partial(loss.prox, y)
    )


def _check_prox(
    subject: str, value: Callable[..., Array], prox: Callable[..., Array], is_grouped: bool = False
) -> Array:
    """Compare the result of `prox` with random perturbations of it, at fixed test points."""
    rng = np.random.default_rng(0)
    steps = rng.permutation(np.geomspace(0.01, 10, _POINT_COUNT))
    x = rng.standard_normal((_GROUP_SIZE if is_grouped else 1, _POINT_COUNT))
    x *= np.geomspace(0.01, 30, _POINT_COUNT)
    x, step = (x.T, steps[:, None]) if is_grouped else (x[0], steps)

    def compute_objective(u: Array) -> Array:
        return ((u - x) ** 2).reshape(_POINT_COUNT, -1).sum(axis=1) / 2 + steps * value(u)

    with wrap_user_errors(subject):
        minimiser = np.asarray(prox(x.copy(), step.copy()), dtype=float)
        if minimiser.shape != x.shape or np.shape(value(x.copy())) != steps.shape:
            raise InputError(
                f"{subject} must act entry by entry: return arrays of the input's shape."
            )
        minimum = compute_objective(minimiser)
        if not np.isfinite(minimum).all():
            raise InputError(f"{subject} returned a value or a prox that is not finite.")
        lower_bound = minimum - 1e-7 * (1 + np.abs(minimum))
        for scale in np.geomspace(1e-3, 10, 24):
            offset = scale * rng.standard_normal(x.shape)
            mean_value = (value(minimiser + offset) + value(minimiser - offset)) / 2
            if np.any(value(minimiser) > mean_value + 1e-9 * (1 + np.abs(mean_value))):
                raise InputError(f"{subject} is not convex, as the solvers and the theory require.")
            if np.any(is_lower := compute_objective(minimiser + offset) < lower_bound):
                index = int(is_lower.argmax())
                raise InputError(
                    f"{subject} has a prox that does not match its value: at "
                    f"x = {np.round(x[index], 4)} and step = {steps[index]:.4g}, it does not "
                    "minimise (u − x)²/2 + step·value."
                )
    return minimum
