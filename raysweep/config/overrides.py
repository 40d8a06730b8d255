"""Parse command-line overrides with Hydra's grammar."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override
from hydra.errors import HydraException

from raysweep.config.keys import FlatConfig, flatten_config
from raysweep.config.registry import ConfigRegistry
from raysweep.errors import InputError

# Paths and URIs are taken literally, since Hydra's grammar would refuse or misread many of them.
_LITERAL_OVERRIDE = re.compile(
    r"\+*(?!grid\.)(output|name|[\w.]+\.(?:path|uri|address))=(?!null$)([^'\"].*)"
)


def expand_multirun(overrides: Sequence[str], registry: ConfigRegistry) -> list[list[str]]:
    """Return the overrides of each run of a --multirun sweep."""
    alternatives = []
    for text in overrides:
        is_literal = _LITERAL_OVERRIDE.fullmatch(text) and "," not in text
        if is_literal or not (override := _parse_override(text)).is_sweep_override():
            alternatives.append([text])
            continue
        if isinstance(glob := override.value(), Glob):
            values = glob.filter(list(registry.list_files(override.key_or_group)))
            if not values:
                raise InputError(f"{text} matches no option.")
        elif override.is_discrete_sweep():
            values = _unescape_value(list(override.sweep_string_iterator()))
        else:
            raise InputError(f"{text} is not a list of values, so --multirun cannot sweep it.")
        alternatives.append([f"{text.partition('=')[0]}={value}" for value in values])
    return [list(run) for run in itertools.product(*alternatives)]


def parse_overrides(overrides: Sequence[str]) -> tuple[FlatConfig, list[str]]:
    """Return the values that `overrides` set, and the keys that they delete with `~`."""
    user_values: FlatConfig = {}
    deleted_keys = []
    for text in overrides:
        if not isinstance(text, str):
            raise InputError(f"Each override must be a string such as 'n=200'; got {text!r}.")
        if literal := _LITERAL_OVERRIDE.fullmatch(text):
            user_values[literal[1]] = literal[2]
            continue
        override = _parse_override(text)
        key = _unescape_value(override.key_or_group)
        if override.is_delete():
            deleted_keys.append(key)
        elif override.is_sweep_override():
            values = text.partition("=")[2]
            if override.is_discrete_sweep() and not isinstance(override.value(), Glob):
                values = ",".join(itertools.islice(override.sweep_string_iterator(), 20))
            raise InputError(
                f"{text} has several values. Write {key}=[{_unescape_value(values)}], "
                "or use --multirun."
            )
        elif key.startswith("hydra."):
            raise InputError(
                f"{key} has no effect, since Hydra only composes the config. Use output=DIRECTORY "
                "for results, and --config-dir DIRECTORY for your own YAML files."
            )
        elif (value := override.value()) == {} and key in ("grid", "figures"):
            deleted_keys.append(key)
        else:
            user_values |= flatten_config({key: _unescape_value(value)})
    return user_values, deleted_keys


def _parse_override(text: str) -> Override:
    # Hydra's grammar accepts only ASCII outside quotes, so other characters are escaped.
    escaped_text = re.sub(r"[^\x00-\x7f]", lambda match: f"__u{ord(match[0]):06x}__", text)
    try:
        return OverridesParser.create().parse_override(escaped_text)
    except HydraException:
        raise InputError(
            f"Cannot read the override {text!r}. Write KEY=VALUE, a list as KEY=[a,b], and "
            "text with special characters in quotes."
        ) from None


def _unescape_value(value: Any) -> Any:
    """Restore the characters that `_parse_override` escaped, in every string of `value`."""
    if isinstance(value, str):
        return re.sub(r"__u([0-9a-f]{6})__", lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, dict):
        return {_unescape_value(key): _unescape_value(item) for key, item in value.items()}
    return [_unescape_value(item) for item in value] if isinstance(value, list) else value
