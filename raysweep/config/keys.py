"""Configs as flat mappings from dotted keys to values."""

import re
from collections.abc import Mapping
from typing import Any

FlatConfig = dict[str, Any]

GROUPS = ("design", "covariance", "penalty", "loss", "estimator")
SIZE_KEYS = ("n", "p", "ratio")
TARGET = "_target_"
STUDY_LEVEL_KEYS = (
    *("name", "replicates", "precision", "margin", "metric", "metrics", "output", "dry_run"),
    *("ray", "mlflow", "grid", "cases", "figures", "exponents", "theory", "tune"),
)
"""The top-level keys that apply to the whole study, and so cannot be swept."""

GENERAL_DEFAULTS = {"n": 500, "lam": "log:0.05:5:30", "signal.placement": "shuffled"}
"""The values of keys that are unset, unless the design calls for others."""

_EXCLUSIVE_KEYS = (
    ("p", "ratio"),
    ("signal.values", "signal.path"),
    ("design.random_features.widths", "design.random_features.sizes"),
)


def flatten_config(tree: Mapping[str, Any], prefix: str = "") -> FlatConfig:
    """Return the leaves of a nested mapping under their dotted keys. Lists are leaves."""
    config: FlatConfig = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            config |= flatten_config(value, f"{prefix}{key}.")
        else:
            config[f"{prefix}{key}"] = value
    return config


def unflatten_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the nested mapping whose leaves are `config`."""
    tree: dict[str, Any] = {}
    for dotted_key, value in config.items():
        *parent_keys, leaf_key = dotted_key.split(".")
        node = tree
        for key in parent_keys:
            if not isinstance(node.get(key), dict):
                node[key] = {}
            node = node[key]
        node[leaf_key] = value
    return tree


def get_subtree(config: Mapping[str, Any], parent_key: str) -> FlatConfig:
    """Return the entries below `parent_key`, with that prefix removed from their keys."""
    prefix = f"{parent_key}."
    return {key.removeprefix(prefix): v for key, v in config.items() if key.startswith(prefix)}


def is_study_level(key: str) -> bool:
    return key.split(".")[0] in STUDY_LEVEL_KEYS


def parse_option_key(key: str) -> tuple[str, str] | None:
    """Return the group and option name of a key such as design.additive.block_size, or None."""
    group, *subkeys = key.split(".")
    return (group, subkeys[0]) if group in GROUPS and subkeys else None


def get_conflicting_keys(overrides: Mapping[str, Any]) -> set[str]:
    """Return the keys that `overrides` exclude and do not set, such as `ratio` if `p` is set."""
    pairs = (*_EXCLUSIVE_KEYS, *(pair[::-1] for pair in _EXCLUSIVE_KEYS))
    return {other for key, other in pairs if overrides.get(key) is not None} - set(overrides)


def list_selected_options(config: Mapping[str, Any], group: str) -> list[str]:
    """Return the names of the options of `group` whose `_target_` is set."""
    suffix = f".{TARGET}"
    return [key.removesuffix(suffix) for key in get_subtree(config, group) if key.endswith(suffix)]


def parse_factor(text: str) -> tuple[str, float]:
    """Split "KEY", "KEY - NUMBER" or "KEY + NUMBER" into the key and the offset."""
    match = re.fullmatch(r"\s*([\w.]+)\s*([-+]\s*\d+\.?\d*)?\s*", text)
    return (match[1], float((match[2] or "0").replace(" ", ""))) if match else (text, 0.0)
