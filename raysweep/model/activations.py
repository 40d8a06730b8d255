"""The activation functions of random features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError


def _apply_erf(z: Array) -> Array:
    from scipy.special import erf

    return erf(z)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "erf": _apply_erf,
    "sign": np.sign,
    "relu": lambda z: np.maximum(z, 0, out=z),
    "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2,
    "softplus": lambda z: np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z))),
    "gelu": lambda z: z * (1 + _apply_erf(z * 0.5**0.5)) / 2,
}
ODD_ACTIVATIONS = ("tanh", "erf", "sign")


@dataclass(frozen=True, eq=False)
class UserActivation:
    """A user's elementwise `function`. `digest` hashes its code and its values at fixed points."""

    function: Callable[[Array], Any]
    name: str
    digest: str = ""

    def identity(self) -> object:
        return "activation", self.digest


Activation = str | UserActivation


def apply_activation(activation: Activation, z: Array) -> Array:
    """Return the activation of each entry of the matrix `z`, which may be overwritten."""
    if isinstance(activation, str):
        return ACTIVATIONS[validation.validate_choice("activation", activation, ACTIVATIONS)](z)
    subject = f"The result of the activation {activation.name}(z)"
    values = validation.validate_array(subject, activation.function(z), 2)
    if values.shape != z.shape:
        raise InputError(f"{subject} must have the shape of z, {z.shape}; got {values.shape}.")
    return values
