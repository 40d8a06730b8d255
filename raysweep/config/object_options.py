"""Python objects as options, as in `raysweep.run(design=my_draw)`."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from raysweep import validation
from raysweep.config.function_keys import register_functions
from raysweep.config.keys import GROUPS, TARGET, FlatConfig, flatten_config, list_selected_options
from raysweep.config.registry import ConfigRegistry
from raysweep.errors import InputError
from raysweep.hashing.code_digest import is_built_in
from raysweep.model.designs.base import Design
from raysweep.model.losses import Loss
from raysweep.model.penalties import Penalty
from raysweep.plugins.loading import get_object_name

THEORY_FORM_MESSAGE = (
    "theory must map metrics to formulas, as in theory.test_error=my_module.formula, or from "
    'Python theory={"test_error": formula}.'
)


class KeywordArguments:
    """The keyword arguments of `run`, split into config values and Python objects.

    Attributes:
        values: The arguments that a config can hold, under their dotted keys.
        options: The names of the options selected in each group. An object is named after itself.
        objects: Each object under its `_target_`, which has the form "<group name>". The target
            of an option that is given as MODULE.NAME is that string.
    """

    def __init__(self, keywords: Mapping[str, Any], registry: ConfigRegistry) -> None:
        self.values: FlatConfig = {}
        self.options: dict[str, list[str]] = {}
        self.objects: dict[str, Any] = {}
        self._keywords, self._registry = keywords, registry
        self._instance_values: dict[str, list[Any]] = {}
        for key, value in keywords.items():
            items = value if isinstance(value, list | tuple) else [value]
            if key == "metrics":
                self.values[key] = [x if isinstance(x, str) else self._add_metric(x) for x in items]
            elif key == "theory" and value is not None:
                if not isinstance(value, Mapping):
                    raise InputError(THEORY_FORM_MESSAGE)
                self.values |= {f"theory.{k}": self._add_formula(k, v) for k, v in value.items()}
            elif key == "twin" and not isinstance(value, str | Mapping | list | tuple | None):
                self.values[key] = f"<twin {_name_object(value)}>"
                self.objects[self.values[key]] = value
            elif key in GROUPS:
                if key == "covariance" and all(isinstance(x, int | float) for x in items):
                    items = [np.array(items)]
                self.options[key] = [self._add_option(key, item) for item in items]
                if names := [x for x in self.options[key] if f"<{key} {x}>" not in self.objects]:
                    self.values[key] = names
            else:
                value = register_functions(key, value, self.objects)
                self.values |= flatten_config({key: _to_config_value(key, value)})

    def _add_option(self, group: str, item: Any) -> str:
        """Register `item` as an option of `group`, and return its name."""
        if isinstance(item, str) and not is_user_target(item):
            return item
        if isinstance(item, Loss | Penalty) and is_built_in(item):
            for field in (field for field in dataclasses.fields(item) if field.init):  # type: ignore[arg-type]
                values = self._instance_values.setdefault(f"{group}.{item.name}.{field.name}", [])
                value = getattr(item, field.name)
                is_real = field.type is float
                values.append(float(value) if is_real else _to_config_value(field.name, value))
            return item.name
        name = stem = _name_object(item)
        reserved_names, suffix = set(self._registry.list_files(group)), 1
        if isinstance(item, Design) and is_built_in(item):
            # It keeps its name, unless that is in use.
            reserved_names = {
                x for x in validation.to_tuple(self._keywords[group]) if isinstance(x, str)
            }
        while name in reserved_names or f"<{group} {name}>" in self.objects:
            suffix += 1
            name = f"{stem}_{suffix}"
        self.objects[f"<{group} {name}>"] = item
        return name

    def _add_metric(self, metric: Any) -> str:
        target = f"<metric {get_object_name(metric)}>"
        if self.objects.setdefault(target, metric) is not metric:
            raise InputError(
                f"Each metric needs a name of its own; two are {get_object_name(metric)}."
            )
        return target

    def _add_formula(self, metric: str, formula: Any) -> Any:
        if not callable(formula):
            return _to_config_value(f"theory.{metric}", formula)
        self.objects[f"<theory {metric}>"] = formula
        return f"<theory {metric}>"

    def apply_objects(self, config: FlatConfig, user_values: FlatConfig) -> FlatConfig:
        """Return `config` with the objects selected, and built-in instances' values swept."""
        config = dict(config)
        for group, names in self.options.items():
            selected_names = list_selected_options(config, group)
            targets = {name: config.pop(f"{group}.{name}.{TARGET}") for name in selected_names}
            for name in names:
                target = f"<{group} {name}>"
                target = target if target in self.objects else targets[name]
                source = self.objects.get(target)
                config[f"{group}.{name}.{TARGET}"] = source if isinstance(source, str) else target
        for key, values in self._instance_values.items():
            group, name, _ = key.split(".")
            # The same option may also be requested by name, with the configured value.
            is_named = name in validation.to_tuple(self._keywords[group])
            is_set = not is_named and (key in user_values or f"grid.{key}" in user_values)
            if is_set or any(key in flatten_config(case) for case in config["cases"]):
                raise InputError(f"{key} is given twice: by a {group} object, and as a key.")
            configured = config.get(f"grid.{key}", config[key]) if is_named else ()
            config[f"grid.{key}"] = [*values, *validation.to_tuple(configured)]
        return config


def is_user_target(name: Any) -> bool:
    """Return whether `name` has the form MODULE.NAME, instead of being the name of an option."""
    return isinstance(name, str) and "." in name and not name.startswith("raysweep.")


def select_user_targets(values: FlatConfig) -> FlatConfig:
    """Return the entries of `values` that select an option of a group as MODULE.NAME."""
    return {
        group: values[group]
        for group in GROUPS
        if any(map(is_user_target, validation.to_tuple(values.get(group))))
    }


def name_target(target: str) -> str:
    """Return the display name of MODULE.NAME or "<group name>"."""
    return re.split(r"[.: ]", target.rstrip(">"))[-1]


def _name_object(item: Any) -> str:
    if isinstance(item, str):
        return name_target(item)
    if isinstance(item, np.ndarray):
        return "given"
    if not is_built_in(item):
        return get_object_name(item)
    return item.name if isinstance(item, Design) else get_object_name(getattr(item, "model", item))


def _to_config_value(key: str, value: Any) -> Any:
    """Convert the keyword argument `key` to the types that YAML can represent."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_to_config_value(key, item) for item in value]
    if isinstance(value, Mapping):
        return {name: _to_config_value(key, item) for name, item in value.items()}
    if isinstance(value, PurePath):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"{key} must be made of numbers, text, lists and dicts; got {value!r}.")
