"""Row sides for the linear labels y = t + noise. Letters follow docs/theory.md."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import NoiseMixture
from raysweep.model.losses import Loss
from raysweep.theory import gaussian
from raysweep.theory.interfaces import ColumnMoments, InterceptMoments, RowSide, RowTypes
from raysweep.theory.system import CLOSED_FORM, NUMERICAL, QUADRATURE, NamedArrays, NoiseLevel


class RegressionRows(RowSide):
    """Splits each row type into one type per normal component of its noise."""

    def __init__(self, types: RowTypes, noises: Sequence[NoiseMixture]) -> None:
        weights = np.concatenate([noise.weights for noise in noises])
        self.types = types.split_types([len(noise.weights) for noise in noises], weights)
        self.means = np.concatenate([noise.means for noise in noises])
        self.variances = np.concatenate([noise.scales for noise in noises]) ** 2
        self.workspace_size = len(weights)

    def get_noise_level(self, rho: Array) -> NoiseLevel:
        fraction, noise = self.types.fraction, self.variances + self.means**2
        has_noiseless_rows = bool(np.any((noise == 0) & (fraction > 0)))
        return NoiseLevel(fraction @ noise, self._compute_label_variance(rho), has_noiseless_rows)

    def _compute_label_variance(self, rho: Array) -> float:
        """Return E y², or 1 if every label is 0."""
        second_moments = self.types.expand_profiles(rho) + self.variances + self.means**2
        return float(self.types.fraction @ second_moments) or 1

    def _compute_min_variance(self, rho: Array) -> float:
        """Return the noise variance that replaces a variance of 0."""
        return self.accuracy.min_noise**2 * self._compute_label_variance(rho)

    def _compute_residual_variance(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> Array:
        """Return the variance of the leave-one-out residual y − o for each row type."""
        noise = np.where(self.variances > 0, self.variances, self._compute_min_variance(rho))
        return noise + self.types.expand_profiles(moments.P) + intercept.variance


class SquaredRows(RegressionRows):
    """The squared loss, which depends on the noise only through its variance."""

    accuracy = CLOSED_FORM
    is_squared = True

    def __init__(self, types: RowTypes, noises: Sequence[NoiseMixture]) -> None:
        super().__init__(
            types, [NoiseMixture.create_gaussian(noise.variance**0.5) for noise in noises]
        )

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        c = 1 / (1 + self.types.expand_profiles(moments.V) + intercept.V)
        s2 = c**2 * (self._compute_residual_variance(moments, rho, intercept) + intercept.mean**2)
        return {"c": c, "s2": s2, "f": -c * intercept.mean, "loss": s2 / 2, "train_error": s2}

    def estimate_scales(self, rho: Array) -> tuple[float, float]:
        return 0.5, self._compute_label_variance(rho) / 4


class RepeatedSquaredRows(SquaredRows):
    """The squared loss on a table whose rows are each drawn w ~ Poisson(`mean_count`) times.

    f is the sum over the copies of a row, and responses are per draw. If `is_noise_redrawn`, each
    copy has its own noise; otherwise the copies are identical.
    """

    def __init__(
        self, types: RowTypes, noise: NoiseMixture, mean_count: float, is_noise_redrawn: bool
    ) -> None:
        super().__init__(types, [noise])
        self.redrawn_variance = noise.variance if is_noise_redrawn else 0.0
        half_width = 10 + 8 * mean_count**0.5
        self.w = np.arange(max(1, int(mean_count - half_width)), mean_count + half_width)
        # The number of other copies of a drawn row is Poisson(mean_count) too.
        self.weights = np.exp((self.w - 1) * np.log(mean_count) - mean_count - gammaln(self.w))
        self.workspace_size = len(self.w)

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        w, noise = self.w, self.redrawn_variance
        v = self._compute_residual_variance(moments, rho, intercept) + intercept.mean**2 - noise
        k = 1 / (1 + w * (moments.V + intercept.V))
        error = k**2 * (v + noise / w) + noise * (1 - 1 / w)
        terms = {"c": k, "s2": k**2 * (w * v + noise), "f": -k * intercept.mean}
        terms |= {"loss": error / 2, "train_error": error}
        return {name: values @ self.weights[:, None] for name, values in terms.items()}


class RobustRows(RegressionRows):
    """The Huber loss (H = 1) and the absolute loss (H = 0), where f = clip((y − o)/(H + V), ±δ)."""

    accuracy = QUADRATURE
    curvature_floor = 1e-10

    def __init__(
        self, types: RowTypes, noises: Sequence[NoiseMixture], delta: float, is_smooth: bool
    ) -> None:
        super().__init__(types, noises)
        self.H, self.delta = float(is_smooth), delta

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        H, delta, signed_mean = self.H, self.delta, self.means - intercept.mean
        mean = np.abs(signed_mean)
        T = np.sqrt(self._compute_residual_variance(moments, rho, intercept))
        W = np.maximum(H + self.types.expand_profiles(moments.V) + intercept.V, 1e-30 * T)
        bound = delta * W
        upper, lower = (gaussian.compute_partial_moments(x - bound, T) for x in (mean, -mean))
        tail_mass, excess, excess2 = np.add(upper, lower)
        central_mass, central_mean, square = _compute_central_moments(mean, T, bound)
        square = square / W**2
        return {
            "c": central_mass / W,
            "s2": square + delta**2 * tail_mass,
            "f": np.sign(signed_mean) * (central_mean / W + delta * (upper[0] - lower[0])),
            "loss": H * square / 2 + delta * (excess + H * delta * tail_mass / 2),
            "train_error": H * (square + 2 * delta * excess + delta**2 * tail_mass) + excess2,
        }

    def estimate_scales(self, rho: Array) -> tuple[float, float]:
        label_scale = self._compute_label_variance(rho) ** 0.5
        slope = min(self.delta, label_scale / 2) if self.H else 0.7
        return slope / label_scale, slope**2


def _compute_central_moments(mean: Array, scale: Array, bound: Array) -> tuple[Array, Array, Array]:
    """Return E[x^k; |x| < bound] for k = 0, 1, 2 and x ~ N(mean, scale²), where mean ≥ 0."""
    upper_mass, upper_term = gaussian.compute_tail_terms(bound - mean, scale)
    lower_mass, lower_term = gaussian.compute_tail_terms(-bound - mean, scale)
    mass = upper_mass - lower_mass
    first_moment = mean * mass - upper_term + lower_term
    square = (mean**2 + scale**2) * mass - (bound + mean) * upper_term - (bound - mean) * lower_term
    # On a narrow interval the closed form loses precision, whereas quadrature is accurate.
    is_narrow = bound < 0.2 * scale
    if is_narrow.any():
        mean, scale, bound = (x[is_narrow, None] for x in np.broadcast_arrays(mean, scale, bound))
        x, weights = gaussian.build_panel_rule(bound * np.array([-1, 1]))
        weights = weights * gaussian.compute_density((x - mean) / scale) / scale
        mass[is_narrow], square[is_narrow] = weights.sum(axis=1), (weights * x**2).sum(axis=1)
        first_moment[is_narrow] = (weights * x).sum(axis=1)
    return mass, first_moment, square


class ProximalRows(RegressionRows):
    """Any loss, by quadrature over its `prox`, with derivatives by Stein's identity.

    The residual y − o is mean + T·Z, and o is k·Z + j·G for an independent standard normal G.
    If the loss is a function of y − z, G is not needed.
    """

    accuracy = NUMERICAL
    curvature_floor = 1e-6

    def __init__(self, types: RowTypes, noises: Sequence[NoiseMixture], loss: Loss) -> None:
        super().__init__(types, noises)
        self.loss = loss
        self.is_residual_loss = is_residual_loss(loss)
        node_count = 1201 if self.is_residual_loss and len(self.means) <= 8 else 201
        Z, Z_weights = gaussian.build_uniform_rule(node_count)
        G, G_weights = np.polynomial.hermite_e.hermegauss(1 if self.is_residual_loss else 16)
        self.Z, self.G = np.repeat(Z, len(G)), np.tile(G, node_count)
        self.weights = np.outer(Z_weights, G_weights / G_weights.sum()).ravel()
        self.workspace_size *= len(self.weights)
        if not self.is_residual_loss:
            self.unknowns = ("c", "s2", "d")

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        V, q, R = map(self.types.expand_profiles, (moments.V, moments.q, moments.R))
        V, q, means = V + intercept.V, q + intercept.variance, self.means - intercept.mean
        T = np.sqrt(self._compute_residual_variance(moments, rho, intercept))
        # f is a difference quotient in V, and c is one in T, so both have a lower bound.
        T = np.maximum(T, 1e-3 * np.abs(means))
        V = np.maximum(V, 1e-6 * T / self.estimate_scales(rho)[1] ** 0.5)[..., None]
        y = means[..., None] + T[..., None] * self.Z
        o = np.zeros_like(y)
        if not self.is_residual_loss:
            k = (R - q) / T
            j = np.sqrt(np.maximum(q - k**2, 1e6 * self._compute_min_variance(rho)))
            o = k[..., None] * self.Z + j[..., None] * self.G
            o = o + np.expand_dims(intercept.mean, -1)
            y = y + o
        z = self.loss.prox(y, o, V)
        f = (z - o) / V
        Z_slope = (f * self.Z) @ self.weights / T
        response = {"c": Z_slope}
        if not self.is_residual_loss:
            G_slope = (f * self.G) @ self.weights / j
            response = {"c": Z_slope - (1 + k / T) * G_slope, "d": Z_slope - k / T * G_slope}
        integrands = {
            "f": f,
            "s2": f**2,
            "loss": self.loss.value(y, z),
            "train_error": (y - z) ** 2,
        }
        return response | {name: values @ self.weights for name, values in integrands.items()}

    def estimate_scales(self, rho: Array) -> tuple[float, float]:
        return estimate_loss_scales(self.loss, self._compute_label_variance(rho) ** 0.5)


def is_residual_loss(loss: Loss) -> bool:
    """Return whether `loss` is a function of y − z."""
    y, z = np.random.default_rng(0).normal(size=(2, 64)) * np.geomspace(0.01, 10, 64)
    return np.allclose(loss.value(y, z), loss.value(y - z, 0 * z), 1e-9, 1e-12)


def estimate_loss_scales(loss: Loss, label_scale: float) -> tuple[float, float]:
    """Return typical values of c and s² for labels of the magnitude `label_scale`."""
    y = np.array([-label_scale, label_scale])
    slope = float(np.mean(loss.value(y, 0 * y) - loss.value(y, y))) / label_scale
    slope = slope if 0 < slope < np.inf else label_scale
    return slope / label_scale, slope**2
