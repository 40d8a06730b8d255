"""The two sides of the fixed point, with rows or columns rescaled by a law of their norm.

A row with the squared scale η is a row type whose covariance is η times that of the others. The
scale acts on the row side alone, so it combines with any column side. Letters follow
docs/theory.md.
"""

import time
from dataclasses import replace
from typing import Any, cast

import numpy as np

from raysweep.arrays import Array
from raysweep.model.row_norm_laws import RowNormLaw
from raysweep.theory.coupled import CoupledSystem
from raysweep.theory.gaussian import MIN_POSITIVE
from raysweep.theory.interfaces import (
    ColumnMoments,
    ColumnSide,
    EffectiveField,
    InterceptMoments,
    RowSide,
    RowTypes,
)
from raysweep.theory.rows.channel import ChannelRows
from raysweep.theory.rows.classification import ClassificationRows
from raysweep.theory.system import NamedArrays

_COVARIANCE_MOMENTS = ("V", "P", "q", "R")
_COVARIANCE_FIELDS = ("c", "s2", "d")


class _ScaledSide:
    """Wraps a side, and evaluates it once on one copy of the points for each η of `law`.

    Args:
        side: The side for Gaussian rows, which provides all other attributes.
        law: The law of the squared scale η.
        deadline: The value of `time.thread_time` after which an evaluation raises TimeoutError.
    """

    def __init__(self, side: Any, law: RowNormLaw, deadline: float) -> None:
        self._side, self._law, self._deadline = side, law, deadline

    def __getattr__(self, name: str) -> Any:
        return getattr(self._side, name)

    def _repeat_points(self, inputs: Any, scaled_names: tuple[str, ...] = ()) -> Any:
        """Repeat the points of the dataclass `inputs` for each η, and scale `scaled_names`."""
        if time.thread_time() > self._deadline:
            raise TimeoutError
        nodes = self._law.nodes
        arrays = {
            name: np.concatenate([x * eta if name in scaled_names else x for eta in nodes])
            for name, x in vars(inputs).items()
            if np.ndim(x)
        }
        return replace(inputs, **arrays)


class ScaledRows(_ScaledSide):
    """A `RowSide` in which each row type is split into one type for each η."""

    def __init__(self, side: RowSide, law: RowNormLaw, deadline: float) -> None:
        super().__init__(side, law, deadline)
        self.workspace_size = len(law.nodes) * side.workspace_size
        self.types = RowTypes(
            np.kron(law.weights, side.types.fraction),
            np.kron(law.nodes, side.types.factor),
            np.tile(side.types.profile, len(law.nodes)),
        )

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        nodes, point_count = self._law.nodes, len(moments.V)
        # The other row sides use rho only for the order of magnitude of the labels.
        if isinstance(self._side, ClassificationRows | ChannelRows):
            rho = rho * np.repeat(nodes, point_count)[:, None]
        response = self._side.compute_response(
            self._repeat_points(moments, _COVARIANCE_MOMENTS), rho, self._repeat_points(intercept)
        )
        return {
            name: np.hstack(list(x.reshape(len(nodes), point_count, -1)))
            for name, x in response.items()
        }


class ScaledColumns(_ScaledSide):
    """A `ColumnSide` for a diagonal covariance, whose columns have random scales."""

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        nodes, weights = self._law.nodes, self._law.weights
        moments = self._side.compute_moments(
            self._repeat_points(field, _COVARIANCE_FIELDS), np.tile(lam, len(nodes))
        )
        # The columns are independent, so the probabilities that each is 0 multiply.
        log_empty = np.log(np.maximum(moments.empty_probability, MIN_POSITIVE))
        means = {
            name: np.tensordot(
                weights * nodes if name in _COVARIANCE_MOMENTS else weights,
                x.reshape(len(nodes), len(lam), *x.shape[1:]),
                1,
            )
            for name, x in (vars(moments) | {"empty_probability": log_empty}).items()
            if x is not None
        }
        return replace(moments, **means | {"empty_probability": np.exp(means["empty_probability"])})


def scale_rows(system: CoupledSystem, law: RowNormLaw, deadline: float) -> CoupledSystem:
    """Return `system` with `ScaledRows`. It shares the column side, and so its draws."""
    rows = cast(RowSide, ScaledRows(system.rows, law, deadline))
    return CoupledSystem(rows, system.columns, system.n, system.intercept)


def scale_columns(system: CoupledSystem, law: RowNormLaw, deadline: float) -> CoupledSystem:
    """Return `system` with `ScaledColumns`."""
    columns = cast(ColumnSide, ScaledColumns(system.columns, law, deadline))
    return CoupledSystem(system.rows, columns, system.n, system.intercept)
