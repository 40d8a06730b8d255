"""Losses of a label y and a score z = x·β."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.capabilities import LossCapabilities


class Loss(ABC):
    """Base class of a loss of the label y and the score z, which must be convex in z.

    `value` and `prox` operate elementwise on arrays.

    Attributes:
        name: The name of a built-in loss in configs and result tables.
        classes: Whether the loss requires the class labels ±1.
    """

    name: ClassVar[str] = "custom"
    classes: ClassVar[bool] = False

    @abstractmethod
    def value(self, y: Array, z: Array) -> Array:
        """Return loss(y, z).

        Args:
            y: The labels.
            z: The scores.
        """

    @abstractmethod
    def prox(self, y: Array, x: Array, step: Array | float) -> Array:
        """Return argmin_z (z − x)²/2 + step·loss(y, z). The arguments broadcast.

        Args:
            y: The labels.
            x: The scores at which to evaluate the proximal map.
            step: The positive weight of the loss.
        """

    def identity(self) -> Any:
        """Return the data that identifies a built-in loss in cell ids and theory ids.

        To keep existing ids, include a new parameter only when it differs from its default.
        """
        return [self.name, {}]


@dataclass(frozen=True)
class Squared(Loss):
    """The squared loss (y − z)²/2."""

    name: ClassVar[str] = "squared"

    def declare_capabilities(self) -> LossCapabilities:
        return LossCapabilities(threshold=np.inf, is_smooth=True)

    def value(self, y: Array, z: Array) -> Array:
        return (y - z) ** 2 / 2

    def prox(self, y: Array, x: Array, step: Array | float) -> Array:
        return (x + step * y) / (1 + step)


@dataclass(frozen=True)
class Huber(Loss):
    """Huber's loss: (y − z)²/2 where |y − z| ≤ δ, and δ|y − z| − δ²/2 elsewhere.

    Args:
        delta: The positive threshold δ, in the units of y.
    """

    name: ClassVar[str] = "huber"
    delta: float = 1.0

    def __post_init__(self) -> None:
        validation.validate_number("delta", self.delta, 0, strict=True)

    def identity(self) -> Any:
        return [self.name, {"delta": self.delta}]

    def declare_capabilities(self) -> LossCapabilities:
        return LossCapabilities(threshold=float(self.delta), is_smooth=True)

    def value(self, y: Array, z: Array) -> Array:
        abs_residual = np.abs(y - z)
        clipped = np.minimum(abs_residual, self.delta)
        return clipped * (abs_residual - clipped / 2)

    def prox(self, y: Array, x: Array, step: Array | float) -> Array:
        return x + step * np.clip((y - x) / (1 + step), -self.delta, self.delta)


@dataclass(frozen=True)
class Absolute(Loss):
    """The absolute loss |y − z|."""

    name: ClassVar[str] = "absolute"

    def declare_capabilities(self) -> LossCapabilities:
        return LossCapabilities(threshold=1.0)

    def value(self, y: Array, z: Array) -> Array:
        return np.abs(y - z)

    def prox(self, y: Array, x: Array, step: Array | float) -> Array:
        return x + np.clip(y - x, -step, step)


@dataclass(frozen=True)
class Logistic(Loss):
    """The logistic loss log(1 + exp(−yz)), for the labels ±1."""

    name: ClassVar[str] = "logistic"
    classes: ClassVar[bool] = True

    def declare_capabilities(self) -> LossCapabilities:
        return LossCapabilities(is_smooth=True, is_logistic=True)

    def value(self, y: Array, z: Array) -> Array:
        return np.logaddexp(0, -y * z)

    def prox(self, y: Array, x: Array, step: Array | float) -> Array:
        # The margin m solves m − step·sigmoid(−m) = yx. The left side is convex below 0 and
        # concave above it, so Newton's method converges monotonically from the point of
        # [yx, yx + step] that is nearest to 0. It takes up to about log(step) iterations.
        initial_margin = y * x
        margin = np.clip(0, initial_margin, initial_margin + step)
        for _ in range(800):
            slope = np.exp(-np.logaddexp(0, margin))
            newton_step = (margin - step * slope - initial_margin) / (
                1 + step * slope * (1 - slope)
            )
            margin = margin - newton_step
            if np.all(np.abs(newton_step) <= 1e-12 * (1 + np.abs(margin))):
                break
        return y * margin


@dataclass(frozen=True)
class Hinge(Loss):
    """The hinge loss max(0, 1 − yz), for the labels ±1."""

    name: ClassVar[str] = "hinge"
    classes: ClassVar[bool] = True

    def declare_capabilities(self) -> LossCapabilities:
        return LossCapabilities(is_hinge=True)

    def value(self, y: Array, z: Array) -> Array:
        return np.maximum(1 - y * z, 0)

    def prox(self, y: Array, x: Array, step: Array | float) -> Array:
        return x + y * np.clip(1 - y * x, 0, step)


LOSSES: dict[str, type[Loss]] = {
    cls.name: cls for cls in (Squared, Huber, Absolute, Logistic, Hinge)
}


def resolve_loss(loss: Any) -> Loss:
    """Return the built-in loss named `loss`, or `loss` itself if it has `value` and `prox`."""
    if isinstance(loss, str):
        return LOSSES[validation.validate_choice("loss", loss, LOSSES)]()
    if isinstance(loss, type) or not (hasattr(loss, "value") and hasattr(loss, "prox")):
        raise InputError(
            f"loss must be one of {', '.join(LOSSES)}, or an object with the methods "
            f"value(y, z) and prox(y, x, step); got {loss!r}."
        )
    return loss


def requires_class_labels(loss: Any) -> bool:
    """Return whether `loss` requires the labels ±1. The attribute `classes` is optional."""
    return bool(getattr(loss, "classes", False))
