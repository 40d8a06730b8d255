"""The column side for a penalty that couples the columns, by Monte Carlo over whole vectors.

The covariances are diagonal, so A and S are vectors as in the separable case, but
û = argmin Σ_j (A_j·u_j²/2 − h_j·u_j) + λ·r(u) is one problem in p dimensions. Letters follow
docs/theory.md.
"""

import numpy as np
from scipy.special import ndtri

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    AsymptoticModel,
    SeparableModel,
    SeveralCovariancesModel,
)
from raysweep.model.capabilities import PenaltyCapabilities, get_penalty_capabilities
from raysweep.model.column_groups import compute_group_edges, find_nonzero_groups
from raysweep.model.penalties import Penalty, compute_total_penalty
from raysweep.theory.atoms import sample_placements
from raysweep.theory.interfaces import ColumnMoments, ColumnSide, EffectiveField
from raysweep.theory.system import SAMPLED

MAX_BLOCK_COUNT = 24
MAX_GROUPED_COLUMNS = 100_000
MAX_COUPLED_COLUMNS = 20_000


def get_unsupported_reason(model: AsymptoticModel, penalty: PenaltyCapabilities) -> str | None:
    """Return why `model` has no theory for a penalty that couples the columns, or None."""
    is_grouped = penalty.groups_columns
    name = "the group lasso over columns" if is_grouped else "a non-separable penalty"
    if model.b.ndim > 1:
        return f"The theory of {name} needs one output."
    if (
        not isinstance(model, SeparableModel)
        or isinstance(model, SeveralCovariancesModel)
        or not (
            is_grouped
            or all(np.ptp(x.variances) <= 1e-12 * x.variances[0] for x in model.row_types)
        )
    ):
        covariance = "a diagonal covariance" if is_grouped else "the identity covariance"
        return f"The theory of {name} needs {covariance}."
    if len(model.b) > (max_p := MAX_GROUPED_COLUMNS if is_grouped else MAX_COUPLED_COLUMNS):
        return f"The theory of {name} is limited to p = {max_p:,}."
    return None


def get_pair_count(p: int, penalty: PenaltyCapabilities, is_surrogate: bool) -> int:
    """Return the number of antithetic pairs in the surrogate system, or in one block."""
    entry_count = 2**12 if is_surrogate else 2**15
    # A user's prox takes one vector per call, and the overhead of a call dominates for a small p.
    max_count = entry_count if penalty.groups_columns else 8 if is_surrogate else 40
    return min(-(-entry_count // p), max_count)


def estimate_seconds_per_lam(p: int, penalty: PenaltyCapabilities) -> float:
    """Estimate the time that the column side takes for one λ."""
    surrogate_pairs, block_pairs = (get_pair_count(p, penalty, flag) for flag in (True, False))
    seconds_per_vector = 2e-8 * p if penalty.groups_columns else 3e-5 + 6e-8 * p
    return 2 * (30 * surrogate_pairs + 15 * block_pairs) * seconds_per_vector


class VectorColumns(ColumnSide):
    """The moments of û, averaged over fixed draws ±Z. The selection metrics count groups.

    Args:
        signals: The pair (b, m) for each placement and column.
        variances: The variances of the columns, with one row per profile.
        n: The sample size.
        penalty: The group lasso over columns, or any penalty if each profile is constant.
        block_index: The index of the block of draws, or None for the small surrogate system.
    """

    accuracy = SAMPLED

    def __init__(
        self, signals: Array, variances: Array, n: int, penalty: Penalty, block_index: int | None
    ) -> None:
        self.penalty, self.capabilities = penalty, get_penalty_capabilities(penalty)
        p, seed = signals.shape[1], 0 if block_index is None else block_index + 1
        pair_count = get_pair_count(p, self.capabilities, block_index is None)
        Z = _draw_stratified_normals(seed, pair_count, p)
        self.Z, self.v, self.workspace_size = np.vstack([Z, -Z]), variances, 2 * Z.size
        placed = np.resize(sample_placements(signals, pair_count, seed), (pair_count, p, 2))
        self.b, self.m = (np.tile(placed[..., i], (2, 1)) for i in range(2))
        self.divisor = len(self.Z) * n
        self.edges = compute_group_edges(self.capabilities.group_size, p)
        self.is_true = find_nonzero_groups(self.b != 0, self.capabilities.group_size)
        self.p, self.signal_fraction = p, float(self.is_true.mean())
        self.rho, self.mean_variance = self._sum_by_profile(self.b, self.b), variances.mean(axis=1)
        self.signal_energy = float(np.vdot(self.b, self.b)) / self.divisor
        self.mean_group_size = p / (len(self.edges) - 1)
        self.has_l1_term = self.capabilities.groups_columns

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        points = [self._compute_point_moments(field, i, lam[i]) for i in range(len(lam))]
        return ColumnMoments(*map(np.array, zip(*points, strict=True)))

    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        return np.array([self._solve_columns(field, i, lam[i])[0].ravel() for i in range(len(lam))])

    def _sum_by_profile(self, x: Array, y: Array) -> Array:
        """Return κ E[v·x·y] for each profile."""
        return self.v @ np.einsum("ij,ij->j", x, y) / self.divisor

    def _solve_columns(self, field: EffectiveField, index: int, lam: float) -> tuple[Array, Array]:
        """Return û at the point `index` of `field`, with one row per draw, and S."""
        A, S = field.c[index] @ self.v, np.sqrt(field.s2[index] @ self.v)
        h = S * self.Z
        h += (field.d[index] @ self.v) * self.b
        if e := field.e[index, 0]:
            h += e * self.m
        if self.capabilities.groups_columns:
            from raysweep.model.group_kernels import shrink_groups  # Loads Numba.

            shrink_groups(h[:, None], A, self.edges, lam)
            return h, S
        x, step = h / A[0], float(lam / A[0])
        if not (np.isfinite(x).all() and 0 < step < np.inf):  # A trial point has overflowed.
            return x * np.nan, S
        return np.array([self.penalty.prox(row, step) for row in x], dtype=float), S

    def _compute_point_moments(
        self, field: EffectiveField, index: int, lam: float
    ) -> list[Array | float]:
        """Return the fields of `ColumnMoments` at the point `index` of `field`, in order."""
        u, S = self._solve_columns(field, index, lam)
        error, pair_count = u - self.b, len(u) // 2
        # Stein's identity, applied to the difference within each antithetic pair.
        differences = (u[:pair_count] - u[pair_count:]) / np.where(S > 0, S, 1)
        V = np.maximum(self._sum_by_profile(differences, self.Z[:pair_count]), 0)
        if self.capabilities.groups_columns:
            squared_norms = np.add.reduceat(u * u, self.edges[:-1], axis=1)
            is_selected, total = squared_norms > 0, np.sqrt(squared_norms * np.diff(self.edges))
        else:
            is_selected = u != 0
            total = compute_total_penalty(self.penalty, u) if np.isfinite(u).all() else u
        return [
            V,
            *(self._sum_by_profile(x, y) for x, y in ((error, error), (u, u), (u, self.b))),
            *(x / self.divisor for x in (np.vdot(u, self.m), np.vdot(error, error), total.sum())),
            np.count_nonzero(is_selected) / is_selected.size,
            np.count_nonzero(is_selected & self.is_true) / is_selected.size,
            1 - is_selected.any(axis=1).mean(),
        ]


def _draw_stratified_normals(seed: int, count: int, p: int) -> Array:
    """Draw a Latin hypercube of `count` standard normal vectors, rescaled to a mean square of 1."""
    rng = np.random.default_rng(seed)
    strata = rng.permuted(np.tile(np.arange(count)[:, None], p), axis=0)
    Z = ndtri(np.clip((strata + rng.random((count, p))) / count, 1e-12, 1 - 1e-12))
    return Z / np.sqrt(np.mean(Z**2))
