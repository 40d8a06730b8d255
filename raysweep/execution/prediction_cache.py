"""The predictions that a study needs: loads the stored ones, and prepares tasks for the others."""

import math
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from raysweep.execution.tasks import TheoryInput
from raysweep.hashing.fingerprint import compute_fingerprint
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.model import Model
from raysweep.model.population import Population
from raysweep.model.row_norms import (
    RowNormLaws,
    RowNormModel,
    compute_row_norm_laws,
    find_unsupported_rows,
)
from raysweep.model.table_model import TableModel
from raysweep.simulation.cell import Cell
from raysweep.simulation.plan import Plan
from raysweep.solvers.estimator import Penalized
from raysweep.solvers.gradient_descent import GradientDescent
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.predictions import read_prediction, write_prediction
from raysweep.theory.prediction import NoTheory, Prediction

if TYPE_CHECKING:
    from raysweep.theory.row_norms import RowNormEffect

OWN_THEORY_VERSION = 1
"""Increment this with any change to a design's own prediction, so that it is not reused."""

PopulationFactory = Callable[[Model], Population]


def list_theory_cells(cell: Cell) -> list[Cell]:
    """Return the twin of `cell`, followed by `cell` unless it is its own twin."""
    return [cell] if cell.twin is cell else [cell.twin, cell]


def prepare_theory_input(
    cell: Cell,
    get_population: PopulationFactory = Model.create_population,
    get_laws: Callable[[Model], RowNormLaws] = compute_row_norm_laws,
) -> TheoryInput | NoTheory:
    """Return the input of `run_theory` for `cell`, or the reason why it has no theory."""
    if isinstance(description := _describe_cell(cell, get_population), NoTheory):
        return description
    model, estimator, uses_row_norms = description
    if uses_row_norms:
        model = RowNormModel(model, get_laws(cell.model))
    return model, estimator, cell.lam


def _describe_cell(
    cell: Cell, get_population: PopulationFactory
) -> tuple[Any, Penalized | GradientDescent, bool] | NoTheory:
    """Return a model, the estimator, and whether the model is the twin's, to be rescaled."""
    from raysweep.theory import descent, dispatch, row_norms

    estimator = cell.estimator
    if not isinstance(estimator, Penalized | GradientDescent):
        return NoTheory(
            "None is built in for a function or a scikit-learn estimator; theory.METRIC takes your "
            "formula."
        )
    model: AsymptoticModel | TableModel | str = get_population(cell.model).describe_to_theory()
    if isinstance(model, str) and cell.twin is cell and cell.model.user_twin:
        return NoTheory("None is built in for your twin; theory.METRIC takes your formula.")
    if uses_row_norms := isinstance(model, str) and cell.twin is not cell:
        twin_model = cell.twin.model
        model = find_unsupported_rows(cell.model) or get_population(twin_model).describe_to_theory()
    if isinstance(model, str):
        return NoTheory(model)
    if isinstance(estimator, GradientDescent):
        reason = descent.get_unsupported_reason(model, estimator)
        return NoTheory(reason) if reason else (model, estimator, uses_row_norms)
    loss, penalty = estimator.loss, estimator.penalty
    reason = dispatch.get_unsupported_reason(model, loss, penalty, intercept=estimator.intercept)
    if uses_row_norms and not isinstance(model, TableModel):
        reason = reason or row_norms.find_unsupported_model(model, penalty)
    return NoTheory(reason) if reason else (model, estimator, uses_row_norms)


def _estimate_seconds(cell: Cell, get_population: PopulationFactory) -> float:
    from raysweep.theory import descent, dispatch, row_norms

    if isinstance(description := _describe_cell(cell, get_population), NoTheory):
        return 0.0
    model, estimator, uses_row_norms = description
    if isinstance(estimator, GradientDescent):
        return descent.estimate_seconds(model)
    estimate = row_norms.estimate_effect_seconds if uses_row_norms else dispatch.estimate_seconds
    loss, penalty = estimator.loss, estimator.penalty
    return estimate(model, loss, penalty, len(cell.lam), intercept=estimator.intercept)


def _get_file_key(cell: Cell) -> str:
    """Return the name of the stored prediction. A design's own depends on that of its twin."""
    if cell.twin is cell:
        return cell.theory_id
    return compute_fingerprint(OWN_THEORY_VERSION, cell.theory_id, cell.twin.theory_id)


def _describe_failure(error: BaseException) -> NoTheory:
    if isinstance(error, TimeoutError):
        return NoTheory("The design's own theory exceeded its time limit.")
    message = next(iter(str(error).splitlines()), "")
    return NoTheory(f"The design's own theory failed with {type(error).__name__}: {message}")


class PredictionCache:
    """The predictions of a plan.

    A failure of a design's own theory becomes a `NoTheory`. It is not stored, so the next study
    that needs the prediction tries again.

    Attributes:
        predictions: The available predictions, by theory id.
        missing_cells: The cells whose prediction is not stored.
    """

    def __init__(
        self, plan: Plan, directory: StorageDirectory, get_population: PopulationFactory
    ) -> None:
        self._directory, self._get_population = directory, get_population
        self._laws: dict[str, RowNormLaws] = {}
        self._pending_effects: dict[str, list[tuple[Cell, RowNormEffect]]] = defaultdict(list)
        self.predictions: dict[str, Prediction | NoTheory] = {}
        self.missing_cells: list[Cell] = []
        file_names = set(directory.list_names("theory"))
        cells = {c.theory_id: c for cell in plan.requested_cells for c in list_theory_cells(cell)}
        for theory_id, cell in cells.items():
            key = _get_file_key(cell)
            if f"{key}.parquet" in file_names and (fields := read_prediction(directory, key)):
                kind = NoTheory if "reason" in fields else Prediction
                self.predictions[theory_id] = kind(**fields)
            else:
                self.missing_cells.append(cell)

    def prepare_input(self, cell: Cell) -> TheoryInput | NoTheory:
        """Return the input of `run_theory` for `cell`, or the reason why it has no theory."""
        try:
            return prepare_theory_input(cell, self._get_population, self._get_laws)
        except Exception as error:
            if cell.twin is cell:
                raise
            return _describe_failure(error)

    def estimate_total_seconds(self, max_seconds: float = math.inf) -> float:
        """Estimate the time of the missing predictions; stop counting above `max_seconds`."""
        total = 0.0
        for cell in self.missing_cells:
            if total <= max_seconds:
                total += _estimate_seconds(cell, self._get_population)
        return total

    def save_result(self, cell: Cell, future: Future[Any]) -> None:
        """Record the result of `run_theory` for `cell`, which the completed `future` holds.

        An effect of row norms becomes a prediction once the twin's prediction is available too.
        """
        if cell.twin is not cell and (error := future.exception()):
            self.predictions[cell.theory_id] = _describe_failure(error)
        elif isinstance(result := future.result(), Prediction | NoTheory):
            self._save_prediction(cell, result)
        else:
            self._pending_effects[cell.twin.theory_id].append((cell, result))
        if (twin_id := cell.twin.theory_id) in self.predictions:
            for design_cell, effect in self._pending_effects.pop(twin_id, ()):
                from raysweep.theory.row_norms import apply_effect

                self._save_prediction(design_cell, apply_effect(effect, self.predictions[twin_id]))

    def _get_laws(self, model: Model) -> RowNormLaws:
        if model.id not in self._laws:
            self._laws[model.id] = compute_row_norm_laws(model)
        return self._laws[model.id]

    def _save_prediction(self, cell: Cell, prediction: Prediction | NoTheory) -> None:
        if cell.twin is cell or isinstance(prediction, Prediction):
            write_prediction(self._directory, _get_file_key(cell), vars(prediction))
        self.predictions[cell.theory_id] = prediction
