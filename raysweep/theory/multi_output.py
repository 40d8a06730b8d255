"""Several outputs: independent problems for a separable penalty, or the group lasso's fixed point.

Letters follow docs/theory.md.
"""

from dataclasses import replace

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import (
    CorrelatedModel,
    MultiOutputModel,
    NoiseMixture,
    RowType,
    SeparableModel,
)
from raysweep.theory.atoms import Atoms, find_atoms, sample_indices, stack_placements
from raysweep.theory.gaussian import generate_quasi_normals
from raysweep.theory.metrics import RISK_METRICS, SOLUTION_SIZE, compute_selection_metrics
from raysweep.theory.path import FixedPointProblem
from raysweep.theory.prediction import Prediction, merge_predictions
from raysweep.theory.rows.matrix import compute_matrix_intercept_terms, compute_matrix_response
from raysweep.theory.system import SAMPLED, FixedPointSystem, NamedArrays, NoiseLevel


def split_outputs(model: MultiOutputModel) -> list[SeparableModel | CorrelatedModel]:
    """Return one model per output. A separable penalty and loss do not couple the outputs."""
    outputs: list[SeparableModel | CorrelatedModel] = []
    for i, variance in enumerate(np.diag(model.noise_covariance)):
        b, noise = model.b[:, i], model.noise or NoiseMixture.create_gaussian(variance**0.5)
        output = (
            SeparableModel(model.n, b, (RowType(1.0, model.variances, noise),))
            if model.covariance is None
            else CorrelatedModel(model.n, b, model.covariance, noise)
        )
        signals = model.signals[..., i]
        outputs.append(replace(output, placements=signals, row_spectrum=model.row_spectrum))
    return outputs


def combine_outputs(model: MultiOutputModel, outputs: list[Prediction]) -> Prediction:
    """Combine the outputs' predictions. The support and the discovery rates count entries."""
    additive = (*RISK_METRICS, "train_error", "objective")
    values = {name: np.sum([output.values[name] for output in outputs], 0) for name in additive}
    support = np.array([output.values["support"] for output in outputs])
    rates = [output.values.get("true_discovery_rate", 0 * support[0]) for output in outputs]
    signal_fractions = np.mean(model.b != 0, axis=0)
    true_support = signal_fractions @ np.array(rates) / len(outputs)
    empty_probability = np.prod((1 - support) ** len(model.b), axis=0)
    values |= compute_selection_metrics(
        support.mean(axis=0), true_support, empty_probability, signal_fractions.mean()
    )
    # The outputs share their Monte Carlo draws, so the sum of their errors bounds that of a sum.
    errors = {
        name: np.sum([x.errors[name] for x in outputs], 0)
        / (1 if name in additive else len(outputs))
        for name in values
        if all(name in output.errors for output in outputs)
    }
    return merge_predictions(outputs, values, errors)


def build_group_lasso_problem(model: MultiOutputModel, intercept: bool) -> FixedPointProblem:
    """Build the group lasso's problem for the squared loss, by randomised quasi-Monte Carlo."""
    atoms = find_atoms(np.roll(stack_placements(model.signals, model.variances), 1, axis=1))
    is_nonzero = model.variances > 0
    return FixedPointProblem(
        GroupLassoSystem(model, atoms, max(192, 8192 // model.b.shape[1] ** 2), 0, intercept),
        model,
        is_nonzero,
        model.variances[is_nonzero].min() / model.variances[is_nonzero].mean(),
        is_square=is_nonzero.sum() == model.n - intercept,
        create_block=lambda index: GroupLassoSystem(model, atoms, 4096, index + 1, intercept),
        max_blocks=32,
    )


def _apply_matrix_function(function: np.ufunc, matrices: Array) -> Array:
    """Apply `function` to the eigenvalues of symmetric matrices; NaN for a non-finite matrix."""
    is_finite = np.isfinite(matrices).all(axis=(1, 2), keepdims=True)
    values, basis = np.linalg.eigh(np.where(is_finite, matrices, 0))
    return np.where(is_finite, (basis * function(values)[:, None]) @ basis.mT, np.nan)


class GroupLassoSystem(FixedPointSystem):
    """The unknowns are the upper triangles of log C and log CTC. Draws lie along the last axis."""

    accuracy = replace(SAMPLED, difference_step=1e-5)

    def __init__(
        self, model: MultiOutputModel, atoms: Atoms, pair_count: int, seed: int, intercept: bool
    ) -> None:
        (self.p, k), (table, weights), rng = model.b.shape, atoms, np.random.default_rng(seed)
        self.kappa, self.workspace_size = self.p / model.n, 2 * pair_count * k
        self.n, self.intercept, self.upper_indices = model.n, intercept, np.triu_indices(k)
        # Importance sampling of the atoms with a strong signal, so that a sparse one is not missed.
        strength = table[:, 0] * np.sum(table[:, 1:] ** 2, axis=1)
        importance = 1 + strength / (weights @ strength or 1)
        probabilities = weights * importance / (weights @ importance)
        indices = np.tile(sample_indices(probabilities, pair_count, rng.random()), 2)
        self.v, self.b = table[indices, 0], np.ascontiguousarray(table[indices, 1:].T)
        self.weights = 1 / importance[indices] / np.sum(1 / importance[indices])
        Z = generate_quasi_normals(pair_count, rng.random((k,))).T
        Z = np.hstack([Z, -Z])
        self.Z = np.linalg.solve(np.linalg.cholesky((Z * self.weights) @ Z.T), Z)

        signal, noise = (model.b.T * model.variances) @ model.b / model.n, model.noise_covariance
        label_variance = float(np.trace(signal + noise)) or 1.0
        self.noise_level = NoiseLevel(float(np.trace(noise)), label_variance, not noise.any())
        self.min_noise_eigenvalue = np.linalg.eigvalsh(noise)[0]
        jitter = 0 if self.min_noise_eigenvalue > 0 else SAMPLED.min_noise**2
        self.noise_covariance = noise + jitter * label_variance * np.eye(k)
        T = signal + self.noise_covariance + 1e-3 * label_variance * np.eye(k)
        self.initial_x = self._pack_unknowns(np.eye(k)[None] / 2, T[None] / 4)[0]
        self.lam_scale = float(label_variance * model.variances.mean()) ** 0.5 / 2

    def apply_map(self, x: Array, lam: Array) -> tuple[Array, NamedArrays]:
        u, log_S2 = self._solve_columns(x, lam)
        error, weights, kappa = u - self.b, self.weights, self.kappa
        # By Stein's identity M = V·S. Solving V·S + S·V = M + Mᵀ instead keeps V symmetric, and
        # avoids dividing the error in a large entry of M by a small eigenvalue of S.
        M = kappa * u @ (self.Z * weights * np.sqrt(self.v)).T
        log_s2, basis = np.linalg.eigh(log_S2)
        s = np.exp(log_s2 / 2)
        V = basis @ (basis.mT @ (M + M.mT) @ basis / (s[:, None] + s[..., None])) @ basis.mT
        P = kappa * (error * (weights * self.v)) @ error.mT
        # Without noise, proportional outputs would make T singular and its logarithm infinite.
        # The jitter is a tenth of the Monte Carlo error, and is 0 once the noise exceeds that.
        jitter = np.maximum(1e-4 * np.trace(P, 0, 1, 2) - self.min_noise_eigenvalue, 0)
        T = self.noise_covariance + P + jitter[:, None, None] * np.eye(len(self.b))
        if self.intercept:
            V_term, P_term = compute_matrix_intercept_terms(V, T, np.eye(len(self.b)), self.n)
            V, P, T = V + V_term, P + P_term, T + P_term
        C, S2 = compute_matrix_response(V, T)
        norm, train_error = np.linalg.norm(u, axis=1), np.trace(S2, 0, 1, 2)
        has_signal, support = self.b.any(axis=0), (norm > 0) @ weights
        true_support = (norm > 0) @ (weights * has_signal)
        empty_probability = np.maximum(1 - support, 0) ** self.p
        return self._pack_unknowns(C, S2), {
            "estimation_risk": kappa * (error * error).sum(axis=1) @ weights,
            "prediction_risk": np.trace(P, 0, 1, 2),
            "train_error": train_error,
            "objective": train_error / 2 + lam * kappa * (norm @ weights),
            SOLUTION_SIZE: norm @ weights,
        } | compute_selection_metrics(
            support, true_support, empty_probability, weights @ has_signal
        )

    def sample_coordinates(self, x: Array, lam: Array) -> Array:
        indices = sample_indices(self.weights, 4 * len(self.weights))
        return self._solve_columns(x, lam)[0][..., indices].reshape(len(x), -1)

    def _pack_unknowns(self, *matrices: Array) -> Array:
        logarithms = [_apply_matrix_function(np.log, matrix) for matrix in matrices]
        return np.hstack([logarithm[:, *self.upper_indices] for logarithm in logarithms])

    def _unpack_matrix(self, triangle: Array) -> Array:
        matrices, (i, j) = np.empty((len(triangle), len(self.b), len(self.b))), self.upper_indices
        matrices[:, i, j] = matrices[:, j, i] = np.nan_to_num(triangle)
        return matrices

    def _solve_columns(self, x: Array, lam: Array) -> tuple[Array, Array]:
        """Return û = argmin v·u·Cu/2 − h·u + λ|u| for each point and draw, and log CTC."""
        log_C, log_S2 = map(self._unpack_matrix, np.hsplit(x, 2))
        log_c, basis = np.linalg.eigh(log_C)
        A, S = np.exp(log_c)[..., None] * self.v, _apply_matrix_function(np.exp, log_S2 / 2)
        h = A * (basis.mT @ self.b) + np.sqrt(self.v) * (basis.mT @ S @ self.Z)
        # |û| solves Σ h²/(A|û| + λ)² = 1. From below, Newton's method on the −½ power is monotone.
        A, h2, lam = np.where(self.v > 0, A, 1), h * h, lam[:, None, None]
        norm = np.maximum(np.sqrt(h2.sum(axis=1, keepdims=True)) - lam, 0) / A[:, -1:]
        is_active = norm > 0
        for _ in range(50):
            D = A * norm + lam
            terms = h2 / (D * D)
            total = terms.sum(axis=1, keepdims=True)
            excess = np.where(is_active, np.sqrt(total) - 1, 0)
            slope = (terms * A / D).sum(axis=1, keepdims=True)
            norm = norm + total * excess / np.where(is_active, slope, 1)
            if not excess.max() > 1e-5:
                break
        return basis @ (norm * h / (A * norm + lam)), log_S2
