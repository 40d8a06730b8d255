"""The column side for diagonal covariances: one scalar problem per atom.

Letters follow docs/theory.md.
"""

import numpy as np

from raysweep.arrays import Array
from raysweep.model.penalties import Penalty
from raysweep.theory.atoms import Atoms, sample_indices
from raysweep.theory.columns.scalar import ScalarProblem
from raysweep.theory.gaussian import generate_quasi_normals
from raysweep.theory.interfaces import ColumnMoments, ColumnSide, EffectiveField

COORDINATE_SAMPLE_SIZE = 4096


class SeparableColumns(ColumnSide):
    """The entries of an atom are b, the class mean m, and one variance per profile."""

    def __init__(self, atoms: Atoms, n: int, p: int, penalty: Penalty) -> None:
        table, weights = atoms
        self.b, self.m, self.v = table[:, 0], table[:, 1], np.ascontiguousarray(table[:, 2:].T)
        self.weights, self.p, self.kappa = weights, p, p / n
        self.problem = ScalarProblem(penalty)
        self.accuracy, self.has_l1_term = self.problem.accuracy, bool(self.problem.l1_ratio)
        self.workspace_size = self.problem.workspace_size * len(weights)
        self.score_weights = self.kappa * (self.v * weights).T
        self.rho, self.mean_variance = self.b**2 @ self.score_weights, self.v @ weights
        self.signal_fraction = float(weights @ (self.b != 0))
        self.signal_energy = self.kappa * float(weights @ self.b**2)

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        A, offset, S = self._compute_scalar_fields(field, slice(None))
        scalar = self.problem.compute_moments(A, self.b, offset, S, lam[:, None])
        weights, kappa = self.weights, self.kappa
        return ColumnMoments(
            V=scalar.slope @ self.score_weights,
            P=scalar.error @ self.score_weights,
            q=scalar.square @ self.score_weights,
            R=(scalar.mean * self.b) @ self.score_weights,
            M=kappa * scalar.mean @ (weights * self.m),
            estimation_risk=kappa * scalar.error @ weights,
            penalty=kappa * scalar.penalty @ weights,
            support=scalar.support @ weights,
            true_support=scalar.support @ (weights * (self.b != 0)),
            empty_probability=compute_empty_probability(scalar.support, self.p * weights),
        )

    def sample_coordinates(self, field: EffectiveField, lam: Array) -> Array:
        indices, Z = sample_atoms_and_normals(self.weights)
        A, offset, S = self._compute_scalar_fields(field, indices)
        return self.problem.compute_minimiser(A, A * self.b[indices] + offset + S * Z, lam[:, None])

    def _compute_scalar_fields(self, field: EffectiveField, indices: Array | slice) -> list[Array]:
        """Return A, the offset and S of the scalar problems of the atoms at `indices`."""
        v = self.v[:, indices]
        offset = ((field.d - field.c) @ v) * self.b[indices] + field.e * self.m[indices]
        return [field.c @ v, offset, np.sqrt(field.s2 @ v)]


def compute_empty_probability(support: Array, counts: Array) -> Array:
    """Return Pr(no column is selected), if `counts[j]` columns have probability `support[j]`."""
    return np.exp(np.log1p(-np.minimum(support, 1 - 1e-16)) @ counts)


def sample_atoms_and_normals(weights: Array) -> tuple[Array, Array]:
    """Return quasi-random pairs of an atom index and a standard normal value."""
    Z = generate_quasi_normals(COORDINATE_SAMPLE_SIZE, np.full(1, 0.5))[:, 0]
    return sample_indices(weights, COORDINATE_SAMPLE_SIZE), Z
