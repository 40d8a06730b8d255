"""Penalties. With u = √n β, an estimator adds (λ/n) Σ_j r(u_j) to its mean loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.fingerprint import extend_identity
from raysweep.model.capabilities import PenaltyCapabilities, get_penalty_capabilities
from raysweep.model.column_groups import GroupSize, compute_group_edges, validate_group_size


class Penalty(ABC):
    """Base class of a penalty: a convex function r of one scaled coefficient u = √n β_j.

    `value` and `prox` operate elementwise on arrays. If a class sets `separable = False`, r is a
    function of the whole vector u = √n β instead: `value` returns one number, and `step` is one.

    Attributes:
        name: The name of a built-in penalty in configs and result tables.
    """

    name: ClassVar[str] = "custom"

    @abstractmethod
    def value(self, u: Array) -> Array:
        """Return r(u).

        Args:
            u: The scaled coefficients √n β.
        """

    @abstractmethod
    def prox(self, x: Array, step: Array | float) -> Array:
        """Return argmin_u (u − x)²/2 + step·r(u).

        Args:
            x: The points at which to evaluate the proximal map.
            step: The positive weight of the penalty, which broadcasts against `x`.
        """

    def identity(self) -> Any:
        """Return the data that identifies a built-in penalty in cell ids and theory ids.

        To keep existing ids, include a new parameter only when it differs from its default.
        """
        return [self.name, {}]


PENALTIES: dict[str, type[Penalty]] = {}
_PenaltyT = TypeVar("_PenaltyT", bound=Penalty)


def register_penalty(cls: type[_PenaltyT]) -> type[_PenaltyT]:
    """Make a built-in penalty available under `cls.name` in `fit_path` and `predict`."""
    PENALTIES[cls.name] = cls
    return cls


@register_penalty
@dataclass(frozen=True)
class ElasticNet(Penalty):
    """The elastic net penalty r(u) = a|u| + (1 − a)u²/2.

    Args:
        l1_ratio: The weight a of the ℓ1 term, from 0 (ridge) to 1 (the lasso).
    """

    name: ClassVar[str] = "elastic_net"
    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        validation.validate_number("l1_ratio", self.l1_ratio, 0, 1)

    def identity(self) -> Any:
        return [self.name, {"l1_ratio": self.l1_ratio}]

    def declare_capabilities(self) -> PenaltyCapabilities:
        return PenaltyCapabilities(l1_ratio=float(self.l1_ratio))

    def value(self, u: Array) -> Array:
        magnitude = np.abs(u)
        return magnitude * (self.l1_ratio + (1 - self.l1_ratio) / 2 * magnitude)

    def prox(self, x: Array, step: Array | float) -> Array:
        a = self.l1_ratio
        return np.sign(x) * np.maximum(np.abs(x) - step * a, 0) / (1 + step * (1 - a))


@register_penalty
@dataclass(frozen=True)
class Lasso(ElasticNet):
    """The lasso penalty r(u) = |u|."""

    name: ClassVar[str] = "lasso"
    l1_ratio: float = field(default=1.0, init=False, repr=False)


@register_penalty
@dataclass(frozen=True)
class Ridge(ElasticNet):
    """The ridge penalty r(u) = u²/2."""

    name: ClassVar[str] = "ridge"
    l1_ratio: float = field(default=0.0, init=False, repr=False)


@register_penalty
@dataclass(frozen=True)
class NoPenalty(Ridge):
    """No penalty: ridge at λ = 0, which selects the minimiser of the loss with the least norm."""

    name: ClassVar[str] = "none"


def validate_lam_for_penalty(penalty: Any, lam: Array) -> None:
    """Raise InputError if `penalty` is `none` and `lam` has a value other than 0."""
    if isinstance(penalty, NoPenalty) and lam.any():
        raise InputError(f"penalty=none needs lam=0; got {lam.max():g}.")


@register_penalty
@dataclass(frozen=True)
class GroupLasso(Penalty):
    """The group lasso penalty Σ_g √|g|·‖u_g‖₂, where u_g holds |g| columns for all outputs.

    With `group_size` = 1, `value` and `prox` act on the last axis, the outputs of one column.
    Otherwise they take all coefficients, as p entries or as a p × k array.

    Args:
        group_size: The number of adjacent columns in a group, or a list that the groups cycle
            through. The last group ends at column p.
    """

    name: ClassVar[str] = "group_lasso"
    group_size: GroupSize = 1

    def __post_init__(self) -> None:
        # A user's subclass is hashed by its instance attributes, so the default is not stored.
        if (group_size := validate_group_size(vars(self).pop("group_size", 1))) != 1:
            vars(self)["group_size"] = group_size

    @property
    def separable(self) -> bool:
        """Whether the penalty is a sum over the columns."""
        return self.group_size == 1

    def identity(self) -> Any:
        return extend_identity(super().identity(), group_size=(self.group_size, 1))

    def declare_capabilities(self) -> PenaltyCapabilities:
        if self.separable:
            return PenaltyCapabilities(l1_ratio=1.0, groups_outputs=True)
        return PenaltyCapabilities(
            groups_outputs=True, couples_columns=True, group_size=self.group_size
        )

    def value(self, u: Array) -> Array:
        if self.group_size == 1:
            return np.linalg.norm(u, axis=-1)
        edges, squares = compute_group_edges(self.group_size, len(u)), np.square(u, dtype=float)
        sums = np.add.reduceat(squares.reshape(len(u), -1).sum(axis=1), edges[:-1])
        return np.sqrt(np.diff(edges) * sums).sum()

    def prox(self, x: Array, step: Array | float) -> Array:
        if self.group_size == 1:
            norm = np.linalg.norm(x, axis=-1, keepdims=True)
            return x * (np.maximum(norm - step, 0) / np.where(norm > 0, norm, 1))
        from raysweep.model.group_kernels import shrink_groups  # Loads Numba.

        curvature = np.ones(len(x)) / np.ravel(step)
        h = np.ascontiguousarray(np.reshape(x, (len(x), -1)).T * curvature)
        shrink_groups(h[None], curvature, compute_group_edges(self.group_size, len(x)), 1.0)
        return h.T.reshape(np.shape(x))


@register_penalty
@dataclass(frozen=True)
class Slope(Penalty):
    """SLOPE, the sorted ℓ1 norm Σ_j w_j·|u|_(j), where |u|_(1) is the largest magnitude.

    Args:
        q: The level of the Benjamini–Hochberg weights w_j = Φ⁻¹(1 − q·j/2p). With orthogonal
            columns and λ equal to the noise level, it bounds the false discovery rate.
    """

    name: ClassVar[str] = "slope"
    separable: ClassVar[bool] = False
    q: float = 0.1

    def __post_init__(self) -> None:
        validation.validate_number("q", self.q, 0, 1, strict=True)

    def identity(self) -> Any:
        return [self.name, {"q": self.q}]

    def value(self, u: Array) -> Array:
        return _compute_slope_weights(self.q, len(u)) @ np.sort(np.abs(u))[::-1]

    def prox(self, x: Array, step: Array | float) -> Array:
        from raysweep.model.slope_kernels import shrink_sorted_magnitudes  # Loads Numba.

        u, weights = np.array(x, dtype=float), _compute_slope_weights(self.q, len(x))
        shrink_sorted_magnitudes(u, np.abs(u).argsort(), weights, float(step))
        return u


@lru_cache(maxsize=16)
def _compute_slope_weights(q: float, p: int) -> Array:
    from scipy.special import ndtri  # Slow to import.

    return -ndtri(q * np.arange(1, p + 1) / (2 * p))


def compute_total_penalty(penalty: Penalty, u: Array) -> Array:
    """Return the penalty of each u[i], which holds p coefficients, or p × k for k outputs."""
    capabilities = get_penalty_capabilities(penalty)
    if not capabilities.couples_columns:
        values = penalty.value(u[..., None] if capabilities.groups_outputs and u.ndim == 2 else u)
        return np.reshape(values, (len(u), -1)).sum(axis=1)
    if u.ndim == 3 and not capabilities.groups_outputs:
        return np.sum([compute_total_penalty(penalty, x) for x in np.moveaxis(u, 2, 0)], axis=0)
    return np.array([np.sum(penalty.value(x.copy())) for x in u], dtype=float)


def resolve_penalty(penalty: Any) -> Penalty:
    """Return the built-in penalty named `penalty`, or `penalty` if it has `value` and `prox`."""
    if isinstance(penalty, str):
        return PENALTIES[validation.validate_choice("penalty", penalty, PENALTIES)]()
    if isinstance(penalty, type) or not (hasattr(penalty, "value") and hasattr(penalty, "prox")):
        raise InputError(
            f"penalty must be one of {', '.join(PENALTIES)}, or an object with the methods "
            f"value(u) and prox(x, step); got {penalty!r}."
        )
    return penalty
