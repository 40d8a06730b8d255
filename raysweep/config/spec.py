"""The frozen, validated specification of a study."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raysweep import validation
from raysweep.config.build import CellBuilder
from raysweep.config.composition import compose_flat_config
from raysweep.config.families import find_size_families
from raysweep.config.grid import Grid
from raysweep.config.keys import FlatConfig, get_subtree, parse_factor, unflatten_config
from raysweep.config.margins import MarginOptions
from raysweep.config.object_options import KeywordArguments, select_user_targets
from raysweep.config.overrides import parse_overrides
from raysweep.config.registry import ConfigRegistry
from raysweep.config.tuning import validate_tuned_cells
from raysweep.config.unused_keys import add_sweep_hint, validate_keys_used
from raysweep.config.user_twin import derive_twin_parameters, validate_twins
from raysweep.errors import InputError
from raysweep.metrics import COLUMN_METRICS
from raysweep.plugins.loading import add_to_sys_path
from raysweep.simulation.cell import Cell
from raysweep.simulation.plan import Plan

MAX_REPLICATES = 10**8
MAX_FILE_NAME_BYTES = 255

ConfigDirectory = str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False)
class StudySpec:
    """A study's plan, how to execute it and where to store its results.

    Attributes:
        parameters: The keys and values of each cell under its id, twins included.
        swept_keys: The keys whose values differ between the requested cells.
        size_families: The lists of cell ids along which n grows.
        exponent_keys: The keys in which the gap is fitted as a power law.
    """

    name: str
    plan: Plan
    parameters: Mapping[str, FlatConfig]
    swept_keys: tuple[str, ...]
    size_families: list[list[str]]
    exponent_keys: tuple[str, ...]
    config: FlatConfig
    config_dir: Path | None
    output: str
    dry_run: bool
    ray_address: str | None
    worker_count: int | None
    batch_size: int | None
    is_tracked: bool
    tracking_uri: str | None

    @property
    def directory_name(self) -> str:
        """The study's name, truncated to fit in a file name, and its id."""
        name_bytes = self.name.encode()[: MAX_FILE_NAME_BYTES - 1 - len(self.plan.id)]
        return f"{name_bytes.decode(errors='ignore')}-{self.plan.id}"

    @property
    def figures(self) -> dict[str, Any]:
        return unflatten_config(get_subtree(self.config, "figures"))


def create_registry(config_dir: ConfigDirectory) -> ConfigRegistry:
    """Return the registry that includes `config_dir`, and make its modules importable."""
    registry = ConfigRegistry(None if config_dir is None else Path(config_dir))
    if registry.config_dir:
        add_to_sys_path(registry.config_dir)
    return registry


def compose_config(
    overrides: Sequence[str], keywords: Mapping[str, Any], registry: ConfigRegistry
) -> tuple[FlatConfig, FlatConfig, dict[str, Any]]:
    """Return the composed config, the values that the user set, and the user's objects."""
    user_values, deleted_keys = parse_overrides(overrides)
    targets = select_user_targets(user_values)
    user_values = {key: value for key, value in user_values.items() if key not in targets}
    arguments = KeywordArguments(targets | dict(keywords), registry)
    user_values |= arguments.values
    config = compose_flat_config(user_values, deleted_keys, registry, arguments.options)
    return arguments.apply_objects(config, user_values), user_values, arguments.objects


def build_spec(
    overrides: Sequence[str], keywords: Mapping[str, Any], config_dir: ConfigDirectory = None
) -> StudySpec:
    """Compose and validate the study that the arguments of `run` describe."""
    registry = create_registry(config_dir)
    config, user_values, objects = compose_config(overrides, keywords, registry)
    try:
        spec = _build_spec_from_config(config, registry, objects)
    except InputError as error:
        raise add_sweep_hint(error, user_values, registry) from error.__cause__
    validate_keys_used(
        user_values, [spec.parameters[c.id] for c in spec.plan.requested_cells], spec.plan
    )
    return spec


def _build_spec_from_config(
    config: FlatConfig, registry: ConfigRegistry, objects: Mapping[str, Any]
) -> StudySpec:
    def get_optional(validate: Any, key: str, *bounds: float, **options: bool) -> Any:
        return None if config[key] is None else validate(key, config[key], *bounds, **options)

    builder = CellBuilder(grid := Grid(config, registry), objects)
    replicates = validation.validate_integer("replicates", config["replicates"], 0, MAX_REPLICATES)
    precision = get_optional(validation.validate_number, "precision", 0, 1, strict=True)
    margins, rules = MarginOptions(config), builder.tuning_rules
    cells: dict[str, Cell] = {}
    parameters: dict[str, FlatConfig] = {}
    members = []
    built_cells = list(map(builder.build_cell, grid.iter_points()))
    validate_twins(cell for cell, _ in built_cells)
    builder.user_theory.validate_usage(cell for cell, _ in built_cells)
    validate_tuned_cells(rules, (cell for cell, _ in built_cells))
    for cell, used in built_cells:
        members.append((cell.id, used))
        cells.setdefault(cell.id, cell)
        parameters.setdefault(cell.id, used)
    swept_keys = tuple(
        key
        for key in grid.varying_keys
        if len({json.dumps(used.get(key)) for used in parameters.values()}) > 1
        and _is_independent_axis(key, grid)
    )
    for cell in cells.values():
        parameters.setdefault(cell.twin.id, _derive_twin_parameters(cell, parameters[cell.id]))
    leading = {cell.id: _select_leading_metric(cell, config["metric"]) for cell in cells.values()}
    for key, cell in margins.apply_to_cells(cells, leading, bool(rules)).items():
        cells[key], parameters[key] = cell, parameters[key] | dict(cell.margins)
    uri = config["mlflow.uri"]
    return StudySpec(
        name=_validate_name(config["name"]),
        plan=Plan(tuple(cells.values()), leading, replicates, precision, margins.default, rules),
        parameters=parameters,
        swept_keys=swept_keys,
        size_families=find_size_families(grid, members),
        exponent_keys=_validate_exponent_keys(config["exponents"], parameters),
        config=config,
        config_dir=registry.config_dir,
        output=_validate_text("output", config["output"]),
        dry_run=validation.validate_bool("dry_run", config["dry_run"]),
        ray_address=config["ray.address"] or os.environ.get("RAY_ADDRESS") or None,
        worker_count=get_optional(validation.validate_integer, "ray.workers", 0),
        batch_size=get_optional(validation.validate_integer, "ray.batch", 1),
        is_tracked=str(uri).lower() not in ("off", "false"),
        tracking_uri=None if uri is None else str(uri),
    )


def _is_independent_axis(key: str, grid: Grid) -> bool:
    """Return False for a derived size, and for `estimator`, which the column `penalty` shows."""
    if key not in ("p", "ratio"):
        return key != "estimator"
    return len(grid.axes[key]) > 1 or any(key in case for case in grid.cases)


def _derive_twin_parameters(cell: Cell, used: FlatConfig) -> FlatConfig:
    if cell.model.user_twin:
        return derive_twin_parameters(cell, used)
    design, twin_design = cell.model.design, cell.twin.model.design
    parameters = {key: value for key, value in used.items() if not key.startswith("design.")}
    if type(twin_design) is type(design):
        prefix = f"design.{used['design']}."
        parameters |= {key: value for key, value in used.items() if key.startswith(prefix)}
        for field in dataclasses.fields(twin_design):  # type: ignore[arg-type]
            if (value := getattr(twin_design, field.name)) != getattr(design, field.name):
                parameters[prefix + field.name] = getattr(value, "name", value)
    return parameters | cell.twin.option_names


def _select_leading_metric(cell: Cell, metric: Any) -> str:
    if metric is None:
        has_test_error = "test_error" in cell.metric_names
        default = "test_error" if has_test_error and not cell.model.has_noise else "estimation_risk"
        return default if default in cell.user_theory else next(iter(cell.user_theory), default)
    if metric not in cell.metric_names and metric in [known.name for known in COLUMN_METRICS]:
        names = ", ".join(cell.option_names.values())
        raise InputError(
            f"metric={metric} does not exist for the cell {names} with "
            f"these labels and this signal. It has: {', '.join(cell.metric_names)}."
        )
    return validation.validate_choice("metric", metric, cell.metric_names)


def _validate_exponent_keys(keys: Any, parameters: Mapping[str, FlatConfig]) -> tuple[str, ...]:
    numeric_keys = {
        k: None
        for used in parameters.values()
        for k, v in used.items()
        if isinstance(v, int | float)
    }
    for key in (keys := tuple(map(str, validation.to_tuple(keys or ())))):
        validation.validate_choice("entry of exponents", parse_factor(key)[0], numeric_keys)
    return keys


def _validate_text(key: str, value: Any) -> str:
    if isinstance(value, bool | list) or value in (None, ""):
        raise InputError(f"{key} must be text; got {value!r}.")
    return str(value)


def _validate_name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w. +-]{0,99}", name := _validate_text("name", value)):
        raise InputError(
            f"name is part of a directory name, so it may hold up to 100 letters, digits, spaces "
            f"and . _ + -; got {name!r}."
        )
    return name
