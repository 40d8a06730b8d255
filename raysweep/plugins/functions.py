"""The validation of a user's function that draws labels, and of a user's activation."""

from dataclasses import replace
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.code_digest import compute_code_digest
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.activations import UserActivation, apply_activation
from raysweep.model.channel import LABEL_NAMES, Channel
from raysweep.plugins.loading import get_object_name, instantiate_target, wrap_user_errors

TRIAL_SIZE = 20_000
Z_THRESHOLD = 6


def resolve_labels(labels: Any) -> str | Channel:
    """Return the name of built-in labels, or the channel of a function or of a class."""
    if isinstance(labels, str):
        return validation.validate_choice("labels", labels, LABEL_NAMES)
    return create_channel(instantiate_target("labels", labels))


def create_channel(source: Any) -> Channel:
    """Create the channel of a function `draw_labels(rng, scores)`, or an object that has one."""
    name, function = get_object_name(source), getattr(source, "draw_labels", source)
    if not callable(function):
        raise InputError(f"labels must be a function draw_labels(rng, scores); got a {name}.")
    channel, subject = Channel(function, name), f"The labels function {name}(rng, scores)"
    scores = np.random.default_rng(0).standard_normal(TRIAL_SIZE)
    scores *= np.resize([0.1, 1, 1, 2], TRIAL_SIZE)

    def draw_trial(scores: Array) -> Array:
        with wrap_user_errors(subject):
            return channel.draw_labels(np.random.default_rng(1), scores)

    y = draw_trial(scores)
    if not np.allclose(y, draw_trial(scores), rtol=1e-9, atol=1e-12):
        raise InputError(
            f"{subject} returned different labels for the same rng. Take all its randomness "
            "from rng."
        )
    if not np.ptp(y):
        raise InputError(f"{subject} returned the label {y[0]:g} for every score.")
    half = TRIAL_SIZE // 2
    if _is_shifted(y[:half], draw_trial(np.r_[scores[:half], 2 + scores[half:] / 10])[:half]):
        raise InputError(
            f"{subject} must draw each label from its own score, but the labels depend on the "
            "other scores. Replace statistics such as scores.std() or a median by constants."
        )
    negative_class = next((x for x in (-1, 0) if ((y == x) | (y == 1)).all()), None)
    with wrap_user_errors(subject):
        # The labels cover files that the code reads. Single precision removes rounding errors.
        digest = compute_fingerprint(compute_code_digest(source), y.astype(np.float32))
    return replace(channel, digest=digest, negative_class=negative_class)


def _is_shifted(first: Array, second: Array) -> bool:
    """Return whether paired labels differ systematically, in value or in magnitude."""
    is_changed = ~np.isclose(first, second, rtol=1e-9, atol=1e-12)
    signs = np.sign([second - first, np.abs(second) - np.abs(first)]) * is_changed
    return bool(np.any(signs.sum(axis=1) ** 2 > Z_THRESHOLD**2 * np.abs(signs).sum(axis=1)))


def create_activation(source: Any) -> UserActivation:
    """Create an activation from a function that acts on each entry of an array."""
    name = get_object_name(source)
    if not callable(source):
        raise InputError(f"activation must be a function of an array; got a {name}.")
    activation, z = UserActivation(source, name), np.linspace(-6, 6, 400).reshape(20, 20)
    with wrap_user_errors(f"The activation {name}(z)"):
        values = apply_activation(activation, z.copy())
        corner = apply_activation(activation, z[:7, :3].copy())
        digest = compute_fingerprint(compute_code_digest(source), values.astype(np.float32))
    if not np.allclose(corner, values[:7, :3], rtol=1e-6, atol=1e-9):
        raise InputError(
            f"The activation {name}(z) must be a deterministic function of each entry of z, but "
            "its values depend on the other entries or are random."
        )
    return replace(activation, digest=digest)
