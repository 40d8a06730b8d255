"""The control variates that do not depend on the estimator, and the sums that the others share.

G = XᵀX, ξ is the noise, and z = Xβ0. The first axis of each array is the replicate.
"""

from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.caching import cached_property
from raysweep.metrics.fit_stack import DrawStack


class OutputStatistics:
    """The statistics of the output `output_index`. A number per replicate is a column.

    Attributes:
        problems: Centred if there is an intercept, as the solver has them.
        noise_products: Xᵀξ.
        column_noise: Σ_j W_jj ((Xᵀξ)_j² − σ²G_jj), where W holds `_compute_weights`.
        mean_eigenvalue: The mean eigenvalue of the smaller Gram matrix, or 1 if that is 0.
    """

    def __init__(self, draws: DrawStack, output_index: Any, has_intercept: bool) -> None:
        from raysweep.simulation.control_kernels import compute_column_sums  # Loads Numba.

        self.output_index, self._is_centered = output_index, has_intercept
        self.problems = draws.problems.centered if has_intercept else draws.problems
        samples, X = [draw.sample for draw in draws.members], draws.problems.X
        sample, variance = samples[0], samples[0].noise_variance
        self.beta = beta = np.ascontiguousarray(draws.beta[output_index])
        if sample.noise is None:
            xi, z = np.zeros(X.shape[:2]), np.array([s.X @ s.beta for s in samples])[output_index]
        else:
            xi = np.array([s.noise for s in samples])[output_index]
            z = draws.problems.y[output_index] - xi
        self._xi, self._z = np.ascontiguousarray(xi), np.ascontiguousarray(z)
        sums = compute_column_sums(X, self._z, self._xi)
        self.noise_products, weights = sums[0], _compute_weights(sums[2])
        self._weighted_beta = weights * beta
        noise_terms = weights * (sums[0] ** 2 - (variance or 0) * sums[2])
        self.column_noise, trace = _sum_rows(noise_terms), _sum_rows(sums[2])
        self.mean_eigenvalue = np.where(trace > 0, trace / min(X.shape[1:]), 1.0)
        self.beta_mean_square = _sum_rows(beta * beta) / beta.shape[1]
        self.controls = values = dict[str, Array]()
        if sample.sigma is not None:
            values |= _compute_design_controls(draws, beta, sums)
        if sample.noise is not None and variance != 0:
            values["signal_noise"] = _sum_rows(self._xi * self._z)
            if variance is not None:
                values["noise_energy"] = _sum_rows(self._xi**2) - X.shape[1] * variance
                values["support_noise"] = _sum_rows(noise_terms * (beta != 0))

    @cached_property
    def fitted_noise_products(self) -> Array:
        """Xᵀξ for the X of `problems`."""
        from raysweep.solvers.gram import multiply_stacks  # Loads Numba.

        if not self._is_centered:
            return self.noise_products
        return multiply_stacks(self._xi[:, None], self.problems.X)[:, 0]

    @cached_property
    def rotated_vectors(self) -> Array:
        """The vectors a, b and c of the resolvent forms, in the basis of the tridiagonal form."""
        from raysweep.solvers.gram import multiply_stacks  # Loads Numba.

        if self.problems.is_wide:
            z = self._z - self._z.mean(axis=1, keepdims=True) if self._is_centered else self._z
            weighted_scores = multiply_stacks(self.problems.X, self._weighted_beta[:, :, None])
            vectors = [self._xi, z, weighted_scores[:, :, 0]]
        else:
            vectors = [self.fitted_noise_products, self.beta, self._weighted_beta]
        return self.problems.tridiagonal.apply_q_transpose(np.array(vectors).swapaxes(0, 1))


def _compute_design_controls(draws: DrawStack, beta: Array, sums: Array) -> dict[str, Array]:
    """Return βᵀHβ, βᵀWHβ, tr H, and the cross terms of the squared W-norm of Hβ.

    Here H = G − rows·Σ. Hβ is a sum over rows of terms with mean 0. The cross terms, which are
    products of different rows' terms, have mean 0 if the rows are i.i.d.
    """
    sample = draws.first.sample
    assert sample.sigma is not None
    sigma, rows = sample.sigma, len(sample.X)
    if (beta == beta[0]).all():
        means = sigma.multiply_rows(beta[0].copy())[None]
    else:
        means = np.array([sigma.multiply_rows(row.copy()) for row in beta])
    variances = sigma.variances[None]
    weights, deviations = _compute_weights(variances), sums[1] - rows * means
    controls = {
        "signal_energy": _sum_rows(beta * deviations),
        "weighted_signal_energy": _sum_rows(weights * beta * deviations),
        "design_energy": _sum_rows(sums[2] - rows * variances),
    }
    if sample.has_iid_rows:
        diagonal_terms = sums[3] - 2 * means * sums[1] + rows * means**2
        controls["signal_pairs"] = _sum_rows(weights * (deviations**2 - diagonal_terms))
    return controls


def _compute_weights(variances: Array) -> Array:
    """Return 1/(variance + c), which favours the columns of low variance, as the risk does."""
    totals = _sum_rows(variances)
    return 1 / (variances + np.where(totals > 0, 0.1 * totals / variances.shape[1], 1.0))


def _sum_rows(values: Array) -> Array:
    return np.add.reduce(values, axis=1, keepdims=True)
