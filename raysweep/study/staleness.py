"""Detection of stored results that user code no longer reproduces.

A cell's id covers its user code, but not the files, environment variables and libraries that the
code reads. So stored replicates are recomputed before they are reused. If they differ, the cell
gets a new generation, which changes its id, its theory id and the study's id. Nothing is
overwritten: earlier studies keep their replicates, and reverting the change reuses them.
"""

from dataclasses import replace
from typing import Any

from raysweep.config.spec import StudySpec
from raysweep.hashing.code_digest import is_built_in
from raysweep.metrics.user import UserMetric
from raysweep.model.activations import UserActivation
from raysweep.model.channel import Channel
from raysweep.model.covariances import Covariance, get_sigma
from raysweep.model.designs.base import Design
from raysweep.plugins.design import Custom
from raysweep.simulation.cell import Cell
from raysweep.solvers.estimator import Penalized
from raysweep.solvers.gradient_descent import GradientDescent


def resolve_generations(spec: StudySpec) -> StudySpec:
    """Return `spec` with each cell in the generation that its user code currently reproduces.

    Nothing is written to the store.
    """
    cells = [cell for cell in spec.plan.cells.values() if has_user_code(cell)]
    if not cells:
        return spec
    # Imported here because it loads Arrow, which would delay the start of the MLflow process.
    from raysweep.study.replicate_verification import select_generations

    get_sigma.cache_clear()  # It may hold the previous output of a user's Covariance subclass.
    generations = select_generations(cells, spec)
    if not any(generations.values()):
        return spec
    requested = tuple(replace(cell, generations=generations) for cell in spec.plan.requested_cells)
    leading = {cell.id: spec.plan.leading_metrics[cell.base_id] for cell in requested}
    plan = replace(spec.plan, requested_cells=requested, leading_metrics=leading)
    parameters = {cell.id: spec.parameters[cell.base_id] for cell in plan.cells.values()}
    cell_ids = {cell.base_id: cell.id for cell in requested}
    families = [[cell_ids[base_id] for base_id in family] for family in spec.size_families]
    return replace(spec, plan=plan, parameters=parameters, size_families=families)


def has_user_code(cell: Cell) -> bool:
    """Return whether computing a replicate of `cell` runs code from outside raysweep."""
    estimator = cell.estimator
    if not isinstance(estimator, Penalized | GradientDescent):
        return True
    penalties = [estimator.penalty] if isinstance(estimator, Penalized) else []
    if isinstance(cell.model.labels, Channel):
        return True
    components = cell.model.design, cell.model.covariance, estimator.loss, *penalties
    return any(map(_is_user_component, (*components, *cell.optional_metrics)))


def _is_user_component(component: Any) -> bool:
    if isinstance(component, Custom | UserMetric) or not is_built_in(component):
        return True
    if isinstance(getattr(component, "activation", None), UserActivation):
        return True
    nested = getattr(component, "base", None), *getattr(component, "covariances", ())
    return any(_is_user_component(item) for item in nested if isinstance(item, Design | Covariance))
