"""One filter on several windows of a stationary signal, with the squared loss.

The columns are placed on a circle, so that the Fourier transform diagonalises every covariance.
Unless the model `is_circular`, the circle is extended by padding coefficients that are fixed at 0,
which gives the filter its exact Toeplitz covariances.

The column side depends on C and CTC only through their sums at each lag between windows. These
sums are the unknowns: the logarithm of the sum at lag 0, then the other sums relative to it.
Letters follow docs/theory.md.
"""

import numpy as np
from scipy import fft

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import ConvolutionModel
from raysweep.model.penalties import ElasticNet
from raysweep.theory.atoms import sample_placements
from raysweep.theory.columns import splitting
from raysweep.theory.columns.separable import sample_atoms_and_normals
from raysweep.theory.metrics import SOLUTION_SIZE, compute_selection_metrics
from raysweep.theory.path import FixedPointProblem
from raysweep.theory.rows.matrix import compute_matrix_intercept_terms, compute_matrix_response
from raysweep.theory.system import QUADRATURE, SAMPLED, FixedPointSystem, NamedArrays, NoiseLevel


def compute_lags(model: ConvolutionModel) -> Array:
    """Return the distance between each pair of windows, or −1 if their signals are separate."""
    lags = np.abs(np.subtract.outer(model.shifts, model.shifts))
    return lags if model.is_shared else np.eye(len(lags), dtype=int) - 1


def build_convolution_problem(
    model: ConvolutionModel, l1_ratio: float, intercept: bool
) -> FixedPointProblem:
    """Build the problem of an elastic net: in closed form for circular ridge, else by sampling."""
    p, is_sampled = len(model.b), l1_ratio > 0 or not model.is_circular

    def create_block(index: int, coordinate_count: int = 2**16) -> SampledConvolution:
        pair_count = max(1, coordinate_count // (2 * p))
        return SampledConvolution(model, intercept, l1_ratio, pair_count, index + 1)

    system = create_block(-1, 2**12) if is_sampled else RidgeConvolution(model, intercept)
    return FixedPointProblem(
        system,
        model,
        nonzero_columns=np.ones(p, dtype=bool),
        min_eigenvalue_ratio=system.psi.min(),
        is_square=p == model.n * len(model.shifts) - intercept,
        create_block=create_block if is_sampled else None,
        max_blocks=16,
    )


def _compute_circle_length(model: ConvolutionModel) -> int:
    """Return p, plus enough padding to decorrelate the ends of a filter that is not circular."""
    if model.is_circular:
        return len(model.b)
    signal_length = len(model.b) + compute_lags(model).max()
    decay_length = np.log(1e-5) / np.log(max(abs(model.correlation), 1e-5))
    # A circle of twice the signal length is an exact embedding at any correlation.
    length = signal_length + min(decay_length, signal_length)
    return 2 * fft.next_fast_len(int(np.ceil(length / 2)), real=True)


class _ConvolutionSystem(FixedPointSystem):
    """The row side and the unknowns. Spectra are arrays over the frequencies from 0 to π."""

    def __init__(self, model: ConvolutionModel, intercept: bool) -> None:
        self.n, self.intercept = model.n, intercept
        self.p, self.length, r = len(model.b), _compute_circle_length(model), model.correlation
        self.b = np.pad(model.b, (0, self.length - self.p))
        self.kappa, self.K = self.length / model.n, len(model.shifts)
        self.signal_fraction, self.workspace_size = np.mean(model.b != 0), self.length
        x = 2 * np.pi * fft.rfftfreq(self.length)
        self.is_real = np.isin(2 * np.arange(len(x)), (0, self.length))
        self.weights = np.where(self.is_real, 1, 2) / self.length
        self.psi = (1 - r**2) / (1 - 2 * r * np.cos(x) + r**2)
        if not model.is_circular:  # The spectrum of the covariance r^min(j, length − j).
            self.psi *= 1 - (-1) ** np.arange(len(x)) * r ** (self.length // 2)
        lags = compute_lags(model)
        unique_lags = np.unique(lags[lags >= 0])
        self.lag_masks = (lags == unique_lags[:, None, None]).astype(float)
        self.lag_spectra = self.psi * np.cos(unique_lags[:, None] * x)
        self.B = np.mean(np.abs(fft.rfft(model.signals, self.length, norm="ortho")) ** 2, axis=0)
        noise, identity = model.noise.variance, np.eye(self.K)[None]
        label_variance = float(self.kappa * (self.psi * self.B) @ self.weights + noise) or 1.0
        self.noise_level = NoiseLevel(noise, label_variance, noise == 0)
        self.initial_x = self._pack_unknowns(identity / 2, label_variance * identity / 4)[0]
        self.lam_scale = min(self.K, (self.K * label_variance) ** 0.5) / 2

    def _pack_unknowns(self, *matrices: Array) -> Array:
        sums = [np.tensordot(matrix, self.lag_masks, ((1, 2), (1, 2))) for matrix in matrices]
        return np.hstack([part for x in sums for part in (np.log(x[:, :1]), x[:, 1:] / x[:, :1])])

    def _unpack_spectra(self, x: Array) -> list[Array]:
        """Return A and S² at each frequency, clipped to be positive as they are at a solution."""
        psi = self.psi
        return [
            np.exp(sums[:, :1]) * np.maximum(psi + sums[:, 1:] @ self.lag_spectra[1:], 1e-9 * psi)
            for sums in np.hsplit(x, 2)
        ]

    def _apply_row_side(
        self, slope: Array, error: Array, penalty: Array, support: Array, true_support: Array
    ) -> tuple[Array, NamedArrays]:
        """Complete `apply_map` from the spectra of dû/dh and (û − b)², λ·E r(û) and the support."""
        V, P = (
            self.kappa * np.tensordot((x * self.weights) @ self.lag_spectra.T, self.lag_masks, 1)
            for x in (slope, error)
        )
        T = self.noise_level.variance * np.eye(self.K) + P
        if self.intercept:
            V_term, P_term = compute_matrix_intercept_terms(V, T, np.ones((self.K, 1)), self.n)
            V, P, T = V + V_term, P + P_term, T + P_term
        C, S2 = compute_matrix_response(V, T)
        residual_sum, risk = np.trace(S2, 0, 1, 2), self.kappa * error @ self.weights
        empty_probability = (1 - support) ** self.p
        return self._pack_unknowns(C, S2), {
            "estimation_risk": risk,
            "prediction_risk": P[:, 0, 0],
            "train_error": residual_sum / self.K,
            "objective": residual_sum / 2 + self.kappa * penalty,
            SOLUTION_SIZE: risk,
        } | compute_selection_metrics(
            support, true_support, empty_probability, self.signal_fraction
        )


class RidgeConvolution(_ConvolutionSystem):
    """Ridge without padding, where each frequency is an independent scalar problem."""

    accuracy = QUADRATURE

    def apply_map(self, x: Array, lam: Array) -> tuple[Array, NamedArrays]:
        (A, S2), support = self._unpack_spectra(x), np.ones(len(x))
        D = A + lam[:, None]
        error = (lam[:, None] ** 2 * self.B + S2) / D**2
        penalty = lam / 2 * (((A**2 * self.B + S2) / D**2) @ self.weights)
        return self._apply_row_side(1 / D, error, penalty, support, self.signal_fraction * support)

    def sample_coordinates(self, x: Array, lam: Array) -> Array:
        A, S2 = self._unpack_spectra(x)
        D = A + lam[:, None]
        indices, Z = sample_atoms_and_normals(np.full(self.p, 1 / self.p))
        mean = fft.irfft(A / D * fft.rfft(self.b), self.p)
        return mean[:, indices] + np.sqrt(S2 / D**2 @ self.weights)[:, None] * Z


class SampledConvolution(_ConvolutionSystem):
    """Monte Carlo over draws with a flat spectrum and random phases, so with exact covariance."""

    accuracy = SAMPLED

    def __init__(
        self, model: ConvolutionModel, intercept: bool, l1_ratio: float, pair_count: int, seed: int
    ) -> None:
        super().__init__(model, intercept)
        self.penalty, self.workspace_size = ElasticNet(l1_ratio), 2**16
        Z = np.exp(2j * np.pi * np.random.default_rng(seed).random((pair_count, len(self.psi))))
        Z = np.where(self.is_real, np.sign(Z.real), Z)
        self.Z = np.vstack([Z, -Z]).astype(np.complex64)
        if model.placements is not None:
            b = sample_placements(model.placements, pair_count, seed)
            self.b = np.pad(
                np.vstack([b, b]) if len(b) > 1 else b, ((0, 0), (0, self.length - self.p))
            )

    def apply_map(self, x: Array, lam: Array) -> tuple[Array, NamedArrays]:
        points = map(self._compute_moments, *self._unpack_spectra(x), lam)
        return self._apply_row_side(*map(np.array, zip(*points, strict=True)))

    def sample_coordinates(self, x: Array, lam: Array) -> Array:
        fits = map(self._solve_columns, *self._unpack_spectra(x), lam)
        return np.array([(error + self.b)[:, : self.p].ravel() for error, _ in fits])

    def _solve_columns(self, A: Array, S2: Array, lam: float) -> tuple[Array, Array]:
        """Return û − b and the mask of û ≠ 0, with one row per draw."""
        length, a = self.length, self.penalty.l1_ratio
        c, s = A @ self.weights, np.sqrt(S2 @ self.weights)
        if not 0 < c * s < np.inf:
            return np.full((len(self.Z), length), np.nan), np.zeros((len(self.Z), length), bool)
        t, mu, is_padding = lam * a / s, lam * (1 - a) / c, np.arange(length) >= self.p
        # With constraints, the best step size is the geometric mean of the extreme curvatures.
        curvature = np.sqrt(A.min() * A.max()) if is_padding.any() else A.min()
        rho = splitting.choose_step_size(t, mu, curvature / c)
        resolvent, gain = ((x / (A / c + rho)).astype(np.float32) for x in (rho, np.sqrt(S2) / s))
        e, is_active = splitting.solve_elastic_nets(
            lambda z: fft.irfft(resolvent * fft.rfft(z), length),
            fft.irfft(gain * self.Z, length, norm="ortho"),
            c * self.b / s,
            np.where(is_padding, np.inf, t),
            mu,
            rho,
        )
        if a == 0:  # Ridge has no zeros, but single precision can round e to −b.
            is_active[:] = ~is_padding
        return np.where(is_active, s / c * e, -self.b), is_active

    def _compute_moments(self, A: Array, S2: Array, lam: float) -> tuple[Array, ...]:
        """Return the arguments of `_apply_row_side` at one point."""
        error, is_active = self._solve_columns(A, S2, lam)
        Y = fft.rfft(error, norm="ortho")
        return (
            np.mean((Y * self.Z.conj()).real, axis=0) / np.sqrt(S2),
            np.mean(Y.real**2 + Y.imag**2, axis=0),
            lam * self.penalty.value(error + self.b).mean(),
            is_active[:, : self.p].mean(),
            (is_active & (self.b != 0))[:, : self.p].mean(),
        )
