"""Validate figure arguments. The key `figures` is checked at startup, so no import is heavy."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from raysweep import validation
from raysweep.errors import InputError

SCALES = ("linear", "log")
REFERENCES = ("twin", "theory")
OPTION_KEYS = ("design", "covariance", "penalty", "loss")
# Every table has these columns, whether or not they vary.
FIXED_KEYS = (*OPTION_KEYS, "n", "p", "cell")

_COMMON_ARGUMENTS = ("kind", "title", "where", "figsize", "labels")
_CURVE_ARGUMENTS = ("metric", "x", "hue", "col", "row", "lam", "reference", "xscale", "yscale")
_ARGUMENTS_BY_KIND: dict[str, tuple[str, ...]] = {
    "values": _CURVE_ARGUMENTS,
    "gaps": _CURVE_ARGUMENTS,
    "map": ("metric", "x", "y", "lam", "curve"),
    **dict.fromkeys(("verdicts", "worst_gaps", "finite_size", "distributions"), ()),
    **dict.fromkeys(("tails", "spectrum", "qq"), ()),
}
_CHOICES = {"xscale": SCALES, "yscale": SCALES, "curve": ("donoho_tanner", "candes_sur")}
_MAX_FIGURE_INCHES = 100


def validate_figures(
    figures: Mapping[str, Any], swept_keys: Sequence[str], metrics: Sequence[str]
) -> None:
    """Raise InputError for an unknown kind, argument or metric.

    A key that is not in `swept_keys` is accepted, because the command line may have fixed it: the
    report then draws the figure without that key, or states why the figure is omitted. A close
    match of a swept key is rejected as a misspelling.
    """
    if not isinstance(figures, Mapping):
        raise InputError(f"figures must map names to figures; got {figures!r}.")
    for name, spec in figures.items():
        _validate_spec(f"figures.{name}", spec, swept_keys, metrics)


def validate_lam(name: str, lam: Any) -> None:
    """Raise InputError unless `lam` is a non-negative number or "best"."""
    if isinstance(lam, str) and lam != "best":
        raise InputError(f"{name} must be a number or 'best'; got {lam!r}.")
    if not isinstance(lam, str):
        validation.validate_number(name, lam, 0)


def join_nested_keys(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Restore the dotted keys of `where` or `labels`, which a config stores as nested mappings."""
    joined: dict[str, Any] = {}
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            joined |= {f"{key}.{name}": leaf for name, leaf in join_nested_keys(value).items()}
        else:
            joined[str(key)] = value
    return joined


def validate_labels(name: str, labels: Any) -> dict[str, str]:
    """Return `labels`, which is None or maps names to text, as a dict."""
    if labels is None or isinstance(labels, Mapping):
        texts = join_nested_keys(labels or {})
        if all(isinstance(text, str) for text in texts.values()):
            return texts
    raise InputError(f"{name} must map names to text, as in {{'n': 'patients'}}; got {labels!r}.")


def validate_figsize(name: str, figsize: Any) -> tuple[float, float] | None:
    """Return `figsize`, which is None or a width and a height in inches."""
    if figsize is None:
        return None
    if len(validation.to_tuple(figsize)) != 2:
        raise InputError(f"{name} must be (width, height) in inches; got {figsize!r}.")
    width, height = validation.validate_numbers(name, figsize, 0, _MAX_FIGURE_INCHES, strict=True)
    return width, height


def validate_arguments(name: str, arguments: Mapping[str, Any]) -> str:
    """Check the `arguments` of the figure `name`, as far as they do not depend on the study.

    Returns:
        The figure's kind.
    """
    kind = arguments.get("kind", "values")
    validation.validate_choice(f"{name}.kind", kind, _ARGUMENTS_BY_KIND)
    valid_arguments = (*_COMMON_ARGUMENTS, *_ARGUMENTS_BY_KIND[kind])
    validators = {"lam": validate_lam, "labels": validate_labels, "figsize": validate_figsize}
    for argument, value in arguments.items():
        key = f"{name}.{argument}"
        if argument not in valid_arguments and any(
            argument in a for a in _ARGUMENTS_BY_KIND.values()
        ):
            choices = ", ".join(valid_arguments[1:])
            raise InputError(f"{key} has no effect with kind={kind!r}, which takes: {choices}.")
        validation.validate_choice(f"argument of {name}", argument, valid_arguments)
        if value is None:
            continue
        if argument in _CHOICES:
            validation.validate_choice(key, value, _CHOICES[argument])
        elif argument in validators:
            validators[argument](key, value)
        elif argument == "reference":
            for reference in validation.to_tuple(value):
                validation.validate_choice(key, reference, REFERENCES)
        elif argument == "where" and not isinstance(value, Mapping):
            raise InputError(f"{key} must map keys to values, as in {{'n': 400}}; got {value!r}.")
    if kind == "map" and not (
        arguments.get("curve") or (arguments.get("x") and arguments.get("y"))
    ):
        raise InputError(f"{name} is a map, which needs two swept keys as x and y.")
    return kind


def _validate_spec(name: str, spec: Any, swept_keys: Sequence[str], metrics: Sequence[str]) -> None:
    if not isinstance(spec, Mapping):
        raise InputError(f"{name} must be a mapping such as {{kind: values}}; got {spec!r}.")
    kind = validate_arguments(name, spec)
    if spec.get("metric") is not None:
        validation.validate_choice(f"{name}.metric", spec["metric"], metrics)
    for role in ("x", "y", "hue", "col", "row"):
        if spec.get(role) is not None:
            _validate_key(f"{name}.{role}", spec[role], swept_keys)
    if kind == "tails" and "auxiliary_objective" not in metrics:
        raise InputError(f"{name} needs auxiliary_objective: add it to the key metrics.")
    if kind == "qq" and "coverage" not in metrics:
        raise InputError(f"{name} needs coverage: add it to the key metrics.")
    if spec.get("curve") == "candes_sur" and "exists" not in metrics:
        raise InputError(f"{name} needs exists: add it to the key metrics.")


def _validate_key(name: str, key: Any, swept_keys: Sequence[str]) -> None:
    valid_keys = ["lam", *dict.fromkeys([*swept_keys, *FIXED_KEYS])]
    if not isinstance(key, str):
        raise InputError(f"{name} must be the name of a key; got {key!r}.")
    for part in key.split("/"):
        if part not in valid_keys and difflib.get_close_matches(part, valid_keys, cutoff=0.9):
            validation.validate_choice(name, part, valid_keys)
