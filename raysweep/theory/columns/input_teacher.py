"""The column side for one layer of random features and a teacher θ·z₀ on the inputs.

θ is isotropic, so its covariance with the features is a Gaussian field with the variance
K = n(σ − ρ2²)/p₀ along an eigenvector of Σ with the eigenvalue σ. It adds to the field of the
noise, and the problem is that of `InvariantColumns` without a signal.
Letters follow docs/random_features.md.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.penalties import Penalty
from raysweep.theory.atoms import Atoms
from raysweep.theory.columns.invariant import InvariantColumns
from raysweep.theory.interfaces import ColumnMoments, EffectiveField


class InputTeacherColumns(InvariantColumns):
    """`teacher_variances` holds K for each eigenvalue of `spectrum`."""

    def __init__(
        self, n: int, p: int, penalty: Penalty, spectrum: Atoms, teacher_variances: Array
    ) -> None:
        super().__init__((np.array([[0.0, 0.0, 1.0]]), np.ones(1)), n, p, penalty, spectrum)
        self.K, self.rho = teacher_variances, np.ones(1)

    def compute_moments(self, field: EffectiveField, lam: Array) -> ColumnMoments:
        sigma, masses, kappa = self.eigenvalues, self.masses[:, None], self.kappa
        moments = super().compute_moments(field, lam)
        assert moments.auxiliary is not None
        g, S2 = np.hsplit(np.hstack([field.c, field.s2]) * np.exp(field.auxiliary), 2)
        slope = self.problem.compute_moments(g, self.b, 0 * g, np.sqrt(S2), lam[:, None]).slope
        alpha = np.minimum(g * slope, 1)
        D = alpha * field.c * sigma + (1 - alpha) * g
        added_variance = field.d**2 * self.K / D**2
        q = moments.q + kappa * alpha**2 * (sigma * added_variance) @ masses
        R = kappa * alpha * field.d * (self.K / D) @ masses
        added_ratio = added_variance @ masses / ((1 / D) @ masses) ** 2 / field.s2
        g_ratio, s2_ratio = np.hsplit(moments.auxiliary, 2)
        auxiliary = np.hstack([g_ratio, np.log(np.exp(s2_ratio) + added_ratio)])
        return replace(moments, P=np.maximum(q - 2 * R + 1, 0), q=q, R=R, auxiliary=auxiliary)
