"""Fingerprints: the hashes from which cell ids, theory ids and random streams are derived.

Each built-in class that is hashed defines `identity()`, which returns the values that determine its
behaviour. The strings in an identity are stored data, independent of attribute names: changing one
changes users' ids and draws. To add a parameter, wrap the identity in `extend_identity`.
"""

import hashlib
import json
from typing import Any

import numpy as np

from raysweep.hashing.code_digest import compute_code_digest, is_built_in


def compute_fingerprint(*values: Any) -> str:
    """Return 16 hexadecimal digits that are equal for equal `values`, in any process."""
    text = json.dumps(_to_json(values), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def extend_identity(identity: object, **parameters: tuple[object, object]) -> object:
    """Add parameters to an identity, without changing it while they have their defaults.

    Args:
        identity: The identity of the class before it had `parameters`.
        **parameters: For each new parameter, the pair (value, default).
    """
    changed = {key: value for key, (value, default) in parameters.items() if value != default}
    return (identity, changed) if changed else identity


def _to_json(value: Any) -> Any:
    """Convert `value` to JSON data, in which 1 equals 1.0 and a tuple equals a list."""
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, np.generic):
        return _to_json(value.item())
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
        return [value.dtype.str, list(value.shape), digest]
    if not is_built_in(value):
        return compute_code_digest(value)
    if not hasattr(value, "identity"):
        raise TypeError(f"The built-in class {type(value).__name__} must define identity().")
    return _to_json(value.identity())
