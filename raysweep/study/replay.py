"""Rebuild a cell's model from a stored study's config, without running code that it names."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raysweep.config.build import CellBuilder
from raysweep.config.grid import Grid
from raysweep.config.keys import GROUPS, TARGET, FlatConfig
from raysweep.config.object_options import KeywordArguments
from raysweep.config.spec import ConfigDirectory, create_registry
from raysweep.errors import InputError
from raysweep.hashing.version import use_id_version
from raysweep.model.model import Model
from raysweep.plugins.design import Custom
from raysweep.plugins.loading import restrict_imports

_VERSION_1_DEFAULTS = {"design.table.replace": True, "signal.normalizer": "n", "intercept": False}
"""The behaviour of release 0.1.0, which did not have these keys."""


@dataclass(frozen=True)
class UserCode:
    """The code that the caller of `load` passed or trusts."""

    keywords: Mapping[str, Any] = field(default_factory=dict)
    config_dir: ConfigDirectory = None
    is_trusted: bool = False

    def is_passed(self, dotted_name: str) -> bool:
        """Return whether the name refers to a passed object or its class. Nothing is imported."""
        module_name, _, attribute = dotted_name.replace(":", ".").rpartition(".")
        obj = getattr(sys.modules.get(module_name), "__dict__", {}).get(attribute)
        values = (x if isinstance(x, list | tuple) else [x] for x in self.keywords.values())
        items = [item for value in values for item in value if not isinstance(item, str | None)]
        return any(obj is item or obj is type(item) for item in items)


def verify_draws(model: Model) -> None:
    """Raise InputError if the model's user code has changed its output since it was built."""
    design = model.design
    while hasattr(design, "base"):
        design = design.base
    if isinstance(design, Custom) and design.has_changed():
        raise InputError(
            "The replicate cannot be drawn again: your design's code, or data that it reads, has "
            "changed since the study ran."
        )


def rebuild_model(
    cell_id: str, config: FlatConfig, manifest: Mapping[str, Any], user_code: UserCode
) -> Model:
    """Return the model of the cell `cell_id`, or raise InputError if it is no longer the same."""
    config_dir, stored_dir = user_code.config_dir, manifest.get("config_dir")
    if user_code.is_trusted and not config_dir and stored_dir and Path(stored_dir).is_dir():
        config_dir = stored_dir
    registry = create_registry(config_dir)
    # An option's class comes from the registry, by name, and never from the stored `_target_`.
    targets = {
        f"{group}.{name}.{TARGET}": file.content.get(TARGET)
        for group in GROUPS
        for name, file in registry.list_files(group).items()
    }
    id_version = manifest.get("id_version", 1)
    config = registry.defaults | (_VERSION_1_DEFAULTS if id_version == 1 else {}) | config
    config |= {k: targets[k] for k in config if k in targets and not str(config[k]).startswith("<")}
    grid = Grid(config, registry)
    builder = CellBuilder(grid, KeywordArguments(user_code.keywords, registry).objects)
    # Release 0.1.0 stored no model ids, so its cells are rebuilt whole and matched by cell id.
    model_id = manifest.get("model_ids", {}).get(cell_id)
    guard = restrict_imports(lambda name: name in targets.values() or user_code.is_passed(name))
    first_error = None
    with (
        nullcontext() if user_code.is_trusted else guard,
        use_id_version(id_version),
    ):
        for point in grid.iter_points():
            try:
                if model_id:
                    model = builder.build_model(point, {})
                    models = {model.id: model, model.twin.id: model.twin}
                else:
                    cell, _ = builder.build_cell(point)
                    models = {cell.id: cell.model, cell.twin.id: cell.twin.model}
            except InputError as error:
                first_error = first_error or error
                continue
            if matching_model := models.get(model_id or cell_id):
                return matching_model
    raise first_error or InputError(
        f"The cell {cell_id} cannot be drawn again: its data files or your code have changed "
        f"since it ran, with {manifest['versions']}."
    )
