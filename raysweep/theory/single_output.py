"""Construction of the row side and the column side for each model with one output."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    CorrelatedModel,
    NetworkModel,
    NoiseMixture,
    RandomFeatureModel,
    RotatedTableModel,
    SeparableModel,
    SeveralCovariancesModel,
)
from raysweep.model.capabilities import get_loss_capabilities, get_penalty_capabilities
from raysweep.model.channel import Channel
from raysweep.model.losses import Loss
from raysweep.model.penalties import Penalty
from raysweep.theory import spectrum
from raysweep.theory.atoms import find_atoms, merge_atoms, sample_placements, stack_placements
from raysweep.theory.columns import dense, several_covariances, vector
from raysweep.theory.columns.invariant import InvariantColumns
from raysweep.theory.columns.separable import SeparableColumns
from raysweep.theory.coupled import CoupledSystem
from raysweep.theory.finite_table import FiniteTableSystem
from raysweep.theory.interfaces import ColumnSide, RowSide, RowTypes
from raysweep.theory.path import FixedPointProblem
from raysweep.theory.rows.channel import ChannelRows
from raysweep.theory.rows.classification import ClassificationRows
from raysweep.theory.rows.regression import (
    ProximalRows,
    RepeatedSquaredRows,
    RobustRows,
    SquaredRows,
)
from raysweep.theory.rows.spectral import SpectralRows


def build_model_problem(
    model: AsymptoticModel,
    loss: Loss,
    penalty: Penalty,
    intercept: bool,
    cache: dense.CovarianceCache | None = None,
) -> FixedPointProblem:
    """Return the problem of a separable, a correlated or a random-feature model."""
    l1_ratio = get_penalty_capabilities(penalty).l1_ratio
    match model:
        case SeparableModel():
            return build_separable_problem(model, loss, penalty, intercept)
        case CorrelatedModel() if l1_ratio is not None:
            return build_correlated_problem(model, loss, l1_ratio, intercept, cache)
        case RandomFeatureModel():
            return build_random_feature_problem(model, loss, penalty, intercept)
    raise TypeError(f"{type(model).__name__} has no single-output problem with this penalty.")


def build_separable_problem(
    model: SeparableModel, loss: Loss, penalty: Penalty, intercept: bool = False
) -> FixedPointProblem:
    """Build the problem for diagonal covariances. The surrogate system has merged atoms."""
    if isinstance(model, SeveralCovariancesModel):
        return _build_several_covariances_problem(model, loss, intercept)
    row_types, p = [row for row in model.row_types if row.fraction > 0], len(model.b)
    fractions = np.array([row.fraction for row in row_types])
    profiles, types = _find_profiles([row.variances for row in row_types], fractions)
    signs = np.array([row.sign for row in row_types])
    rows = _build_row_side(types, [row.noise for row in row_types], signs, model, loss)
    if model.mean is None:
        signals = np.stack([model.signals, np.zeros_like(model.signals)], axis=-1)
    else:
        means = model.mean[None] if model.placements is None else model.placements
        signals = np.stack(np.broadcast_arrays(model.b, means), axis=-1)
    variances = types.sum_by_profile(np.ones(len(row_types))) @ profiles
    if (capabilities := get_penalty_capabilities(penalty)).couples_columns:

        def create_block(index: int | None) -> CoupledSystem:
            columns = vector.VectorColumns(signals, profiles, model.n, penalty, index)
            return CoupledSystem(rows, columns, model.n, intercept)

        return replace(
            build_problem(create_block(None), model, variances, variances > 0),
            create_block=create_block,
            max_blocks=vector.MAX_BLOCK_COUNT,
            group_size=capabilities.group_size,
        )
    atoms = find_atoms(stack_placements(signals, *profiles))

    def build_system(max_atoms: int) -> CoupledSystem:
        columns = SeparableColumns(merge_atoms(atoms, max_atoms), model.n, p, penalty)
        return CoupledSystem(rows, columns, model.n, intercept)

    surrogate_atoms, exact_atoms = (
        (128, p * min(len(signals), 16)) if capabilities.has_closed_form else (32, 2048)
    )
    problem = build_problem(build_system(surrogate_atoms), model, variances, variances > 0)
    if len(atoms[0]) <= surrogate_atoms:
        return problem
    return replace(problem, exact_system=build_system(exact_atoms))


def _build_several_covariances_problem(
    model: SeveralCovariancesModel, loss: Loss, intercept: bool
) -> FixedPointProblem:
    """Build ridge's problem, in which each row type of non-zero variance has its own profile."""
    fractions, factors, signs = np.array(
        [(row.fraction, row.variances.mean(), row.sign) for row in model.row_types]
    ).T
    types = RowTypes(fractions, factors, np.maximum(np.cumsum(factors > 0) - 1, 0))
    rows = _build_row_side(types, [row.noise for row in model.row_types], signs, model, loss)
    profiles = [x / factor for x, factor in zip(model.covariances, factors, strict=True) if factor]
    surrogate, exact = several_covariances.build_column_sides(model, profiles)
    variances = types.sum_by_profile(np.ones(len(factors))) @ surrogate.v
    system = CoupledSystem(rows, surrogate, model.n, intercept)
    problem = build_problem(system, model, variances, surrogate.covariances.is_nonzero)
    if exact is None:
        return problem
    # A system coarsens the accuracy of its row side, which the surrogate must keep.
    exact_system = CoupledSystem(copy(rows), exact, model.n, intercept)
    return replace(problem, exact_system=exact_system, is_exact_system_costly=True)


def build_correlated_problem(
    model: CorrelatedModel,
    loss: Loss,
    l1_ratio: float,
    intercept: bool = False,
    cache: dense.CovarianceCache | None = None,
) -> FixedPointProblem:
    """Build the problem for a full covariance matrix, or its `cache`, and an elastic net."""
    rows, p = build_single_type_row_side(model, loss), len(model.b)
    is_nonzero, cache = (
        np.diag(model.covariance) > 0,
        cache or dense.CovarianceCache(model.covariance),
    )

    def couple_sides(columns: ColumnSide) -> CoupledSystem:
        if isinstance(model, RotatedTableModel):
            return FiniteTableSystem(rows, columns, model, intercept)
        return CoupledSystem(rows, columns, model.n, intercept)

    if l1_ratio == 0:
        columns = dense.RidgeColumns(cache, model.signals, model.n)
        return build_problem(couple_sides(columns), model, columns.eigenvalues, is_nonzero)
    covariance, is_table = cache.factorised, isinstance(model, RotatedTableModel)

    def build_system(
        seed: int, pair_count: int = get_block_pair_count(p, is_table)
    ) -> CoupledSystem:
        Z = dense.draw_orthogonal_normals(seed, len(covariance.eigenvalues), pair_count)
        b = sample_placements(model.signals, len(Z), seed)
        return couple_sides(dense.SampledColumns(covariance, b, model.n, l1_ratio, Z))

    # Only the magnitudes of the eigenvalues of Σ are needed, so these lower bounds suffice.
    eigenvalues = covariance.eigenvalues * covariance.scale.min() ** 2
    surrogate = build_system(0, max(4, (2000 if is_table else 4000) // p))
    problem = build_problem(surrogate, model, eigenvalues, is_nonzero)
    return replace(problem, create_block=lambda index: build_system(index + 1), max_blocks=12)


def get_block_pair_count(p: int, is_table: bool) -> int:
    """Return the number of antithetic pairs in one Monte Carlo block for a p × p covariance."""
    if is_table:  # A table is a random draw itself, so its verdicts cannot use more precision.
        return max(4000 // p, min(p, 20_000 // p))
    return max(p, 30_000 // p) if p <= 400 else 60_000 // p


def build_random_feature_problem(
    model: RandomFeatureModel, loss: Loss, penalty: Penalty, intercept: bool = False
) -> FixedPointProblem:
    """Build the problem for random features, whose covariance is rotation invariant."""
    rows, p = build_single_type_row_side(model, loss), len(model.b)
    nodes, masses = spectrum.build_quadrature_rule(model.sizes, model.gains)
    atoms = merge_atoms(find_atoms(np.column_stack([model.b, np.zeros(p), np.ones(p)])), 512)
    columns = InvariantColumns(atoms, model.n, p, penalty, (nodes, masses))
    system = CoupledSystem(rows, columns, model.n, intercept)
    eigenvalues = np.resize(nodes[nodes > 0], spectrum.compute_rank(model.sizes, model.gains))
    return build_problem(system, model, eigenvalues, np.ones(p, dtype=bool))


def _find_profiles(variances: Sequence[Array], fractions: Array) -> tuple[Array, RowTypes]:
    """Group proportional variance vectors into profiles, so that they have the same unknowns."""
    profiles: list[Array] = []
    factors, indices = np.array([v.mean() for v in variances]), np.zeros(len(fractions), dtype=int)
    for i in np.flatnonzero(factors).tolist():
        profile = variances[i] / factors[i]
        matches = (j for j, other in enumerate(profiles) if np.allclose(profile, other, 1e-12, 0))
        indices[i] = next(matches, len(profiles))
        if indices[i] == len(profiles):
            profiles.append(profile)
    return np.array(profiles), RowTypes(fractions, factors, indices)


def build_single_type_row_side(
    model: CorrelatedModel | RandomFeatureModel | NetworkModel, loss: Loss
) -> RowSide:
    types = RowTypes(np.ones(1), np.ones(1), np.zeros(1, dtype=int))
    if isinstance(model, RotatedTableModel) and model.replace:
        mean_count = model.n / model.row_count
        return RepeatedSquaredRows(types, model.noise, mean_count, not model.has_target)
    return _build_row_side(types, [model.noise], np.zeros(1), model, loss)


def _build_row_side(
    types: RowTypes,
    noises: Sequence[NoiseMixture],
    signs: Array,
    model: AsymptoticModel,
    loss: Loss,
) -> RowSide:
    capabilities = get_loss_capabilities(loss)
    if isinstance(model.labels, Channel):
        return ChannelRows(types, model.labels, loss, model.label_imbalance)
    if model.labels != "linear":
        return ClassificationRows(
            types, signs, model.labels, loss, model.label_imbalance, model.true_intercept
        )
    if model.row_spectrum is not None:
        return SpectralRows(types, noises[0], model.row_spectrum, model.n)
    if capabilities.is_squared:
        return SquaredRows(types, noises)
    if capabilities.threshold is not None:
        return RobustRows(types, noises, capabilities.threshold, capabilities.is_smooth)
    return ProximalRows(types, noises, loss)


def build_problem(
    system: CoupledSystem, model: AsymptoticModel, eigenvalues: Array, nonzero_columns: Array
) -> FixedPointProblem:
    """Build the problem of `system`, given the `eigenvalues` of the mean covariance."""
    rows, positive = system.rows, eigenvalues[eigenvalues > 0]
    nonzero_row_count = model.n * rows.types.fraction[rows.types.factor > 0].sum()
    # The intercept uses one equation, unless rows that are identically 0 determine it.
    if system.has_random_intercept and rows.types.factor.all():
        nonzero_row_count -= 1
    is_square = rows.can_interpolate and abs(len(positive) - nonzero_row_count) < 1e-6
    is_square &= not isinstance(rows, RepeatedSquaredRows)  # Fewer than n rows are distinct.
    # Without noise, the penalty determines the estimate in the null space of the covariance.
    is_square &= system.noise_level.variance > 0 or len(positive) == nonzero_columns.sum()
    ratio = positive.min() / positive.mean()
    return FixedPointProblem(system, model, nonzero_columns, ratio, is_square, rows.is_squared)
