"""Validate the keys of a flat config, and expand it into the points of its grid."""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from raysweep import validation
from raysweep.config.composition import has_reference, resolve_references
from raysweep.config.keys import (
    GENERAL_DEFAULTS,
    GROUPS,
    SIZE_KEYS,
    TARGET,
    FlatConfig,
    flatten_config,
    get_conflicting_keys,
    get_subtree,
    is_study_level,
    list_selected_options,
    parse_option_key,
)
from raysweep.config.object_options import THEORY_FORM_MESSAGE
from raysweep.config.registry import ConfigRegistry
from raysweep.errors import InputError

MAX_CELLS = 10_000
DEFAULT_RATIO = 0.6

Axes = dict[str, tuple[Any, ...]]


class Grid:
    """The points of a study. A point maps each key to one value, and each group to one option."""

    def __init__(self, config: FlatConfig, registry: ConfigRegistry) -> None:
        self.config, self.registry = config, registry
        for key in config:
            if key.startswith("grid."):
                self._validate_swept_key(key.removeprefix("grid."), key)
            elif not key.startswith("figures."):
                self._validate_key(key)
        self.fixed_values = {key: v for key, v in config.items() if not is_study_level(key)}
        self.axes: Axes = {group: tuple(list_selected_options(config, group)) for group in GROUPS}
        self.axes["loss"] = self.axes["loss"] or (None,)  # The default depends on the design.
        self.axes |= {key: validation.to_tuple(config[key]) for key in SIZE_KEYS}
        self.axes |= {key: validation.to_tuple(v) for key, v in get_subtree(config, "grid").items()}
        self.cases = self._parse_cases()
        self._reference_keys = [key for key, v in self.fixed_values.items() if has_reference(v)]

    @property
    def varying_keys(self) -> list[str]:
        """The keys that may differ between cells."""
        return list(dict.fromkeys([*self.axes, *(key for case in self.cases for key in case)]))

    @cached_property
    def _sample_counts_by_p(self) -> dict[str, set[str]]:
        sample_counts: dict[str, set[str]] = {}
        for point in (point for point in self.iter_points() if point["ratio"] is None):
            sample_counts.setdefault(repr(point["p"]), set()).add(repr(point["n"]))
        return sample_counts

    def is_n_swept_at_fixed_p(self, point: FlatConfig, default_column_count: int | None) -> bool:
        """Return whether other points have this point's p, not set by a ratio, and another n."""
        has_fixed_p = point["ratio"] is None and (point["p"] or default_column_count)
        return bool(has_fixed_p) and len(self._sample_counts_by_p[repr(point["p"])]) > 1

    def iter_points(self) -> Iterator[FlatConfig]:
        subgrids = list(self._iter_subgrids())
        cell_count = sum(math.prod(map(len, axes.values())) for _, axes in subgrids)
        if cell_count > MAX_CELLS:
            raise InputError(f"The grid has {cell_count:,} cells; the limit is {MAX_CELLS:,}.")
        for fixed_values, axes in subgrids:
            for values in itertools.product(*axes.values()):
                yield self._resolve_point(fixed_values | dict(zip(axes, values, strict=True)))

    def _resolve_point(self, point: FlatConfig) -> FlatConfig:
        """Replace the point's references, such as ${n}, by its own values."""
        keys = [key for key in self._reference_keys if has_reference(point.get(key))]
        if not keys:
            return point
        references = str([point[key] for key in keys])
        _check_size_references(point, references)
        if point["n"] is None and ("${n}" in references or "${p}" in references):
            point = point | {"n": GENERAL_DEFAULTS["n"]}
        context = {key: self.config[key] for key in ("name", "replicates")}
        context |= {key: value for key, value in point.items() if key not in GROUPS}
        if "${p}" in references and point["p"] is None:
            context["p"] = compute_column_count(
                point, validation.validate_integer("n", point["n"]), None
            )
        resolved = resolve_references(context)
        return point | {key: resolved[key] for key in keys}

    def _iter_subgrids(self) -> Iterator[tuple[FlatConfig, Axes]]:
        """Yield the fixed values and the relevant axes of each case and selection of options."""
        for case in self.cases:
            conflicts = get_conflicting_keys(case)
            axes = {k: v for k, v in self.axes.items() if k not in case and k not in conflicts}
            axes |= {k: validation.to_tuple(case[k]) for k in (*GROUPS, *SIZE_KEYS) if k in case}
            fixed_values = self.fixed_values | dict.fromkeys(conflicts - {"signal.values"}) | case
            for key, values in axes.items():
                if not values:
                    raise InputError(f"{key} must have at least one value; got an empty list.")
            for names in itertools.product(*(axes[group] for group in GROUPS)):
                selection = dict(zip(GROUPS, names, strict=True))
                relevant_axes = {
                    key: values
                    for key, values in axes.items()
                    if key not in GROUPS and self._is_relevant(key, selection, fixed_values | axes)
                }
                yield fixed_values | selection, relevant_axes

    def _is_relevant(self, key: str, selection: Mapping[str, str], values: FlatConfig) -> bool:
        """Return False for a parameter of an option that is neither selected nor in the design."""
        option = parse_option_key(key)
        if option is None or selection[option[0]] == option[1]:
            return True
        if option[0] == "design" and option[1] in (values.get("twin"), values.get("twin.name")):
            return True
        design = selection["design"]
        parameters = self._get_defaults("design", design) | get_subtree(values, f"design.{design}")
        return repr(option[1]) in repr(list(parameters.values()))

    def _parse_cases(self) -> list[FlatConfig]:
        cases = self.config["cases"]
        if not isinstance(cases, list) or not all(isinstance(case, Mapping) for case in cases):
            raise InputError(f"cases must be a list such as [{{n:200}},{{n:400}}]; got {cases!r}.")
        flat_cases = [flatten_config(case) for case in cases]
        for key in (key for case in flat_cases for key in case):
            self._validate_swept_key(key, f"{key} in cases")
        return flat_cases or [{}]

    def _validate_swept_key(self, key: str, display_key: str) -> None:
        if key not in GROUPS:
            self._validate_key(key)
        if is_study_level(key):
            raise InputError(f"{display_key} cannot be swept: {key} applies to the whole study.")

    def _validate_key(self, key: str) -> None:
        if option := parse_option_key(key):
            group, name = option
            if key.count(".") == 1 and name not in self.registry.list_files(group):
                raise InputError(f"Unknown key {key!r}. A parameter is set as {group}.NAME.{name}.")
            defaults = self._get_defaults(group, name)
            if name not in self.registry.list_files(group):
                return  # The user's code decides which parameters it takes.
            parameter = ".".join(key.split(".")[2:])
            if parameter in defaults or parameter.split(".")[0] in defaults.keys() & {"params"}:
                return
            choices = [f"{group}.{name}.{default}" for default in defaults if default != TARGET]
        elif key in ("grid", "figures"):
            raise InputError(f"{key} must be a mapping, as in +{key}.KEY=….")
        elif key in ("noise", "signal"):
            example = "noise.scale=0.5" if key == "noise" else "signal.snr=2"
            raise InputError(f"{key} is a group of keys. Set one of them, as in {example}.")
        elif key == "theory":
            if self.config.get(key, "") is not None:
                raise InputError(THEORY_FORM_MESSAGE)
            return
        elif key in self.registry.defaults or key.startswith(("margin.", "theory.", "twin.")):
            return
        else:
            valid_keys = [*GROUPS, *self.registry.defaults, "grid", "figures", "theory"]
            siblings = [valid for valid in valid_keys if valid.startswith(f"{key.split('.')[0]}.")]
            choices = siblings or list(dict.fromkeys(valid.split(".")[0] for valid in valid_keys))
        raise InputError(f"Unknown key {key!r}. {validation.format_choices(key, choices)}")

    def _get_defaults(self, group: str, name: Any) -> FlatConfig:
        """Return an option's parameters, from its file or, if it has none, from the config."""
        node = get_subtree(self.config, f"{group}.{name}")
        if TARGET in node and name not in self.registry.list_files(group):
            return node
        content = self.registry.get_file(group, name).content
        return content | flatten_config(content)


def _check_size_references(point: FlatConfig, references: str) -> None:
    """Refuse a reference to a size that defaults to a table's, which is not yet known."""
    if point.get("design") != "table":
        return
    is_p_default = point["p"] is None and point["ratio"] is None
    uses_n = "${n}" in references or ("${p}" in references and point["p"] is None)
    for key, is_unknown in (
        ("p", is_p_default and "${p}" in references),
        ("n", point["n"] is None and uses_n),
    ):
        if is_unknown:
            raise InputError(
                f"With design=table, a reference to ${{{key}}} needs an explicit {key}."
            )


def compute_column_count(point: FlatConfig, n: int, default_count: int | None) -> int:
    """Return p: from the key `p` or `ratio`, else `default_count`, the width of a data file."""
    if point["p"] is not None and point["ratio"] is not None:
        raise InputError("Give p or ratio, not both.")
    if point["p"] is not None:
        return validation.validate_integer("p", point["p"])
    if point["ratio"] is None and default_count:
        return default_count
    ratio = DEFAULT_RATIO if point["ratio"] is None else point["ratio"]
    p = math.floor(validation.validate_number("ratio", ratio, 0, 1e9, strict=True) * n + 0.5)
    if p < 1:
        raise InputError(f"ratio={ratio} and n={n} give p = 0. Raise one of them.")
    return p
