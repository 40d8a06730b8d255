"""The keys whose value is a built-in name, MODULE.FUNCTION, or a Python function."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from raysweep.errors import InputError
from raysweep.model.activations import ACTIVATIONS
from raysweep.model.channel import LABEL_NAMES
from raysweep.model.links import EXAMPLE_FUNCTIONS
from raysweep.plugins.functions import create_activation, create_channel
from raysweep.plugins.loading import get_object_name, instantiate_target


class FunctionKey(NamedTuple):
    """The names that a user's function may not take, and the factory that validates one."""

    reserved_names: Collection[str]
    create: Callable[[Any], Any]


FUNCTION_KEYS = {
    "labels": FunctionKey((*LABEL_NAMES, "real"), create_channel),
    "design.random_features.activation": FunctionKey(ACTIVATIONS, create_activation),
}


def register_functions(key: str, value: Any, objects: dict[str, Any]) -> Any:
    """Return `value` with the functions under `FUNCTION_KEYS` replaced by targets in `objects`."""
    if isinstance(value, Mapping):
        return {name: register_functions(f"{key}.{name}", x, objects) for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [register_functions(key, item, objects) for item in value]
    key = key.removeprefix("grid.").removeprefix("cases.")
    if key not in FUNCTION_KEYS or not (callable(value) or hasattr(value, "draw_labels")):
        return value
    name = stem = get_object_name(value)
    suffix = 1
    while (
        name in FUNCTION_KEYS[key].reserved_names
        or objects.setdefault(f"<function {name}>", value) is not value
    ):
        suffix += 1
        name = f"{stem}_{suffix}"
    return f"<function {name}>"


def is_function_target(key: str, value: Any) -> bool:
    """Return whether `value`, the value of `key`, refers to a user's function."""
    return key in FUNCTION_KEYS and isinstance(value, str) and ("." in value or value[:1] == "<")


def name_function(target: str) -> str:
    """Return the name in result tables: MODULE.FUNCTION, or the name of a Python function."""
    if target in EXAMPLE_FUNCTIONS:
        return EXAMPLE_FUNCTIONS[target].__name__
    return target.removeprefix("<function ").removesuffix(">")


def load_function(key: str, target: str, objects: Mapping[str, Any]) -> Any:
    """Return the validated channel or activation that `target` refers to."""
    if target.startswith("<") and target not in objects:
        raise InputError(f"{key} was a Python function. Pass it again, as {key}=….")
    source = objects.get(target, EXAMPLE_FUNCTIONS.get(target, target))
    return FUNCTION_KEYS[key].create(instantiate_target(key, source))
