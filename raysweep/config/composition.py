"""Compose the defaults, an experiment and the user's values into one flat config with Hydra."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from raysweep import validation
from raysweep.config.keys import (
    GENERAL_DEFAULTS,
    GROUPS,
    FlatConfig,
    flatten_config,
    get_conflicting_keys,
    is_study_level,
    unflatten_config,
)
from raysweep.config.margins import nest_default_margin
from raysweep.config.registry import CONF_DIRECTORY, ConfigRegistry
from raysweep.errors import InputError

_HYDRA_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)


def compose_flat_config(
    user_values: FlatConfig,
    deleted_keys: Sequence[str],
    registry: ConfigRegistry,
    object_options: Mapping[str, Any],
) -> FlatConfig:
    """Apply the experiment to the defaults, and then `user_values` and `deleted_keys`.

    The caller selects the options of the groups in `object_options` afterwards.
    """
    reset_groups = {key: registry.default_options[key] for key in deleted_keys if key in GROUPS}
    user_values = reset_groups | user_values
    selections = {key: user_values[key] for key in (*GROUPS, "experiment") if key in user_values}
    if "experiment" in selections:
        _validate_experiment(selections["experiment"], registry)
    config = flatten_config(_compose_groups(selections, registry))
    config["name"] = config["name"] or selections.get("experiment") or "study"
    for key in (key for key in deleted_keys if key not in GROUPS):
        remaining = {k: v for k, v in config.items() if not f"{k}.".startswith(f"{key}.")}
        if len(remaining) == len(config) and key not in ("grid", "figures"):
            raise InputError(f"~{key} deletes nothing: the config has no such key.")
        config = remaining
    config = registry.defaults | _remove_overridden_keys(config, {**object_options, **user_values})
    config |= {key: value for key, value in user_values.items() if key not in selections}
    config = nest_default_margin(config, user_values)
    # A reference in a cell's key is resolved for each cell, since its target may be swept.
    deferred = {k: v for k, v in config.items() if has_reference(v) and not is_study_level(k)}
    return resolve_references(config | dict.fromkeys(deferred)) | deferred


def has_reference(value: Any) -> bool:
    """Return whether `value` contains an interpolation of another key, such as ${n}."""
    return isinstance(value, str | list) and bool(re.search(r"\$\{[\w.]+\}", str(value)))


def resolve_references(config: FlatConfig) -> FlatConfig:
    """Resolve the interpolations. One that refers to an unset key gets the general default."""
    unset = {key: None for key in GENERAL_DEFAULTS if config.get(key) is None}
    config = config | {key: GENERAL_DEFAULTS[key] for key in unset}
    with _translate_errors():
        tree = _to_container(OmegaConf.create(unflatten_config(config)), resolve=True)
    return flatten_config(tree) | unset


def _validate_experiment(names: Any, registry: ConfigRegistry) -> None:
    for file in (registry.get_file("experiment", name) for name in validation.to_tuple(names)):
        with _translate_errors():
            content = dict(file.content)
        for group in GROUPS:
            if isinstance(value := content.get(group), str | list):
                raise InputError(
                    f"{file.path} must choose its {group} in its defaults list: "
                    f"defaults: [{{override /{group}: {value}}}]"
                )


def _remove_overridden_keys(config: FlatConfig, user_values: Mapping[str, Any]) -> FlatConfig:
    """Remove the grid entries, case entries and values that conflict with `user_values`."""
    overrides = {key.removeprefix("grid."): value for key, value in user_values.items()}
    for case in user_values["cases"] if isinstance(user_values.get("cases"), list) else ():
        overrides |= flatten_config(case) if isinstance(case, Mapping) else {}
    conflicts = get_conflicting_keys(overrides)
    removed_keys = {*overrides, *conflicts}
    config = {k: v for k, v in config.items() if not (k[:5] == "grid." and k[5:] in removed_keys)}
    config |= {k: None for k in conflicts if k in ("p", "ratio") or k.endswith(("path", "sizes"))}
    cases = config.get("cases")
    if isinstance(cases, list) and all(isinstance(case, Mapping) for case in cases):
        flat_cases = (
            {key: value for key, value in flatten_config(case).items() if key not in removed_keys}
            for case in cases
        )
        # If nested, `design.NAME.PARAMETER` would overwrite the case's choice of `design`.
        config["cases"] = [
            case if case.keys() & GROUPS else unflatten_config(case) for case in flat_cases
        ]
    return config


def _compose_groups(selections: Mapping[str, Any], registry: ConfigRegistry) -> dict[str, Any]:
    overrides = []
    for group, value in selections.items():
        if value is None and group == "loss":  # `~loss` restores the default for the design.
            overrides.append("~loss")
            continue
        names = validation.to_tuple(value)
        if not names or (group == "experiment" and len(names) > 1):
            raise InputError(f"{group} must name one of: {', '.join(registry.list_files(group))}.")
        options = ",".join(_quote_text(registry.get_file(group, name).path.stem) for name in names)
        overrides.append(f"+{group}={options}" if group == "experiment" else f"{group}=[{options}]")
    if registry.config_dir:
        search_path = _quote_text(f"file://{registry.config_dir.resolve()}")
        overrides.append(f"hydra.searchpath=[{search_path}]")
    # The caller may itself be a Hydra application, whose global state must be restored.
    caller_hydra = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with _translate_errors(), initialize_config_dir(str(CONF_DIRECTORY), version_base="1.3"):
            return _to_container(compose("config", overrides), resolve=False)
    finally:
        GlobalHydra.instance().hydra = caller_hydra


def _to_container(config: Any, resolve: bool) -> Any:
    return OmegaConf.to_container(config, resolve=resolve, throw_on_missing=resolve)


def _quote_text(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert the errors of Hydra, OmegaConf and PyYAML to a one-line InputError."""
    try:
        yield
    except (*_HYDRA_ERRORS, ValueError, TypeError, OSError) as error:
        tokens = str(error).partition("Config search path")[0].split()
        raise InputError(f"The config cannot be composed: {' '.join(tokens)}") from None
