"""The key `twin`: a user's design in place of the Gaussian twin."""

from collections.abc import Iterable
from typing import Any

from raysweep.config.keys import FlatConfig, get_subtree, unflatten_config
from raysweep.errors import InputError
from raysweep.simulation.cell import Cell


def parse_twin(point: FlatConfig) -> tuple[str, dict[str, Any]] | None:
    """Return the name and the parameters of the twin that `point` selects, if it selects one."""
    parameters = unflatten_config(get_subtree(point, "twin"))
    if point.get("twin") is None and not parameters:
        return None
    name = parameters.pop("name", point.get("twin"))
    if not isinstance(name, str):
        raise InputError(
            "twin must be one design: NAME, MODULE.FUNCTION, or with parameters "
            f"twin={{name:NAME,PARAMETER:VALUE}}; got {name or parameters!r}."
        )
    return name, parameters


def derive_twin_parameters(cell: Cell, used: FlatConfig) -> FlatConfig:
    """Return the row of `cells` for the user's twin of `cell`, whose own row is `used`."""
    prefix = f"design.{used['twin']}."
    parameters = {k: v for k, v in used.items() if k.startswith(prefix) or k[:7] != "design."}
    if used["twin"] != used["design"]:
        return parameters | {"design": used["twin"]}
    # Only its parameters distinguish the twin from a design of the same name.
    inline = get_subtree(used, "twin")
    parameters |= {prefix + key: value for key, value in inline.items() if key != "name"}
    return parameters | cell.twin.option_names


def validate_twins(cells: Iterable[Cell]) -> None:
    """Raise InputError unless each cell has one twin, with the same kind of labels and metrics."""
    twin_ids: dict[str, str] = {}
    for cell in cells:
        twin, names = cell.twin, (cell.option_names["design"], cell.twin.option_names["design"])
        kinds = {
            (c.metric_names, c.model.has_class_labels, c.model.has_noise) for c in (cell, twin)
        }
        if cell.model.user_twin and len(kinds) > 1:
            raise InputError(
                f"twin={names[1]} does not have the same kind of labels as design={names[0]}, so "
                "their metrics cannot be compared."
            )
        for member in cell, twin:
            if twin_ids.setdefault(member.id, member.twin.id) != member.twin.id:
                raise InputError(
                    f"A cell of design={member.option_names['design']} would have two different "
                    "twins. Run one study for each twin."
                )
