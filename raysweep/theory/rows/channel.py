"""The row side for a user's labels, from a normal mixture for the true score t and the label y.

Given t, the leave-one-out score is o = a·t + μ + j·G, with a = R/ρ. Within a component of the
mixture, the row side is therefore that of one label and a normal score. Stein's identity
E[t·f] = ρd − Rc gives d without a derivative of the channel. Letters follow docs/theory.md.
"""

from functools import cache

import numpy as np
from scipy.special import ndtr

from raysweep.arrays import Array
from raysweep.model.capabilities import get_loss_capabilities
from raysweep.model.channel import (
    GROUP_COUNT,
    SAMPLE_COUNT,
    STRATUM_COUNT,
    Channel,
    LabelMixture,
    is_class_valued,
)
from raysweep.model.losses import Loss
from raysweep.theory.gaussian import MIN_POSITIVE, compute_density
from raysweep.theory.interfaces import ColumnMoments, InterceptMoments, RowSide, RowTypes
from raysweep.theory.metrics import HELD_OUT_RISK
from raysweep.theory.per_row.loss_integrals import LossMoments, integrate_loss
from raysweep.theory.per_row.sites import Cavities
from raysweep.theory.rows.regression import estimate_loss_scales, is_residual_loss
from raysweep.theory.system import NUMERICAL, QUADRATURE, NamedArrays, NoiseLevel

SCALED_SAMPLE_COUNT = SAMPLE_COUNT // 16
"""The draws for each scale of a law of the row norm. Only a ratio of two solutions is used."""
_LOGISTIC_NODES = np.linspace(-5.4, 5.4, 32)
_LOGISTIC_RULE = (
    _LOGISTIC_NODES,
    compute_density(_LOGISTIC_NODES) / compute_density(_LOGISTIC_NODES).sum(),
)


class ChannelRows(RowSide):
    """Labels that `channel` draws from the true score: real-valued, or the classes ±1.

    A non-zero `imbalance` conditions on a mean of the drawn class labels that exceeds its
    expectation by that many standard deviations of one label.
    """

    unknowns = ("c", "s2", "d")

    def __init__(
        self, types: RowTypes, channel: Channel, loss: Loss, imbalance: float = 0.0
    ) -> None:
        self.types, self.loss, self.has_classes = types, loss, is_class_valued(channel)
        self.form = form = get_loss_capabilities(loss)
        self._get_mixture = cache(channel.build_mixture)
        self.is_residual_loss = not self.has_classes and is_residual_loss(loss)
        self.accuracy = QUADRATURE if form.is_squared else NUMERICAL
        self.curvature_floor = 0.0 if form.is_squared else 1e-6
        self.can_interpolate = form.is_squared or not self.has_classes
        self.imbalance, self.has_fixed_labels = imbalance, imbalance != 0
        self.can_collapse = form.is_hinge
        self.node_count = 1 if form.has_closed_form else 64 if self.has_classes else 12
        component_count = STRATUM_COUNT * (2 if self.has_classes else GROUP_COUNT)
        self.workspace_size = len(types.fraction) * component_count * self.node_count

    def get_noise_level(self, rho: Array) -> NoiseLevel:
        if self.has_classes:
            return NoiseLevel()
        mean_square = self._compute_mean_square(rho)
        return NoiseLevel(mean_square, mean_square)

    def get_gain_scale(self, rho: Array) -> float:
        variance = float(self.types.expand_profiles(rho) @ self.types.fraction)
        return (self._compute_mean_square(rho) / (variance or 1)) ** 0.5

    def estimate_scales(self, rho: Array) -> tuple[float, float]:
        if self.has_classes or self.is_residual_loss:
            return estimate_loss_scales(self.loss, self._compute_mean_square(rho) ** 0.5)
        mixture = self._stack_mixtures(rho)
        slopes = (self.loss.value(mixture.y, 0 * mixture.y + h) for h in (1e-4, -1e-4))
        s2 = np.vecdot(mixture.weight, (np.subtract(*slopes) / 2e-4) ** 2) @ self.types.fraction
        return (float(s2 or 1) / self._compute_mean_square(rho)) ** 0.5 / 2, float(s2 or 1) / 4

    def _compute_mean_square(self, rho: Array) -> float:
        mean_squares = self._stack_mixtures(rho).compute_label_moments()[2]
        return float(mean_squares @ self.types.fraction) or 1.0

    def _stack_mixtures(self, rho: Array) -> LabelMixture:
        """Return the mixture of each row type, and of each point if `rho` has one row for each."""
        variances = self.types.expand_profiles(rho)
        distinct, index = np.unique(variances, return_inverse=True)
        count = SAMPLE_COUNT if rho.ndim == 1 and len(distinct) <= 4 else SCALED_SAMPLE_COUNT
        mixtures = np.stack([self._get_mixture(x, count) for x in distinct.tolist()], axis=1)
        return LabelMixture(*mixtures[:, index.reshape(variances.shape)])

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        mixture = self._stack_mixtures(rho)
        V, q, R, rho = map(self.types.expand_profiles, (moments.V, moments.q, moments.R, rho))
        V, q = (V + intercept.V)[..., None], (q + intercept.variance)[..., None]
        inverse_rho = ((rho > 0) / np.maximum(rho, MIN_POSITIVE))[..., None]
        a = R[..., None] * inverse_rho
        j2 = np.maximum(q - a * R[..., None], 0)
        mean = a * mixture.t + np.expand_dims(intercept.mean, -1)
        score_variance = j2 + a**2 * mixture.tt
        residual_variance = np.maximum(score_variance + mixture.yy - 2 * a * mixture.ty, 0)
        # For a loss of y − o, the spread of y within a component is equivalent to one of o.
        variance = residual_variance if self.is_residual_loss else score_variance
        covariance = self.is_residual_loss * mixture.ty - a * mixture.tt
        f, s2, c, loss, train_error = self._integrate_components(mixture, V, mean, variance)
        d = (mixture.t * f + covariance * c) * inverse_rho + a * c
        terms = {"c": c, "s2": s2, "d": d, "f": f, "loss": loss}
        if self.has_classes:
            y, scale = mixture.y, np.sqrt(np.maximum(variance, MIN_POSITIVE))
            # The fitted margin is 0 where y·o = V·loss′(0).
            slope = (self.loss.value(y, 1e-6 * y) - self.loss.value(y, -1e-6 * y)) / 2e-6
            terms["train_error"] = ndtr((V * slope * (q > 0) - y * mean) / scale)
            terms["test_error"] = ndtr(-y * mean / scale)
        else:
            terms["train_error"] = train_error
            terms[HELD_OUT_RISK] = (mixture.y - mean) ** 2 + residual_variance
        drawn_weight = self._condition_weights(mixture) if self.imbalance else mixture.weight
        return {
            name: np.vecdot(mixture.weight if name == "test_error" else drawn_weight, values)
            for name, values in terms.items()
        }

    def _condition_weights(self, mixture: LabelMixture) -> Array:
        """Return the weights of the components among the drawn rows, given `imbalance`."""
        mean = np.vecdot(mixture.weight, mixture.y) @ self.types.fraction[:, None]
        mean = np.clip(mean, -0.999, 0.999)[..., None]
        drawn_mean = np.clip(mean + self.imbalance * np.sqrt(1 - mean**2), -0.999, 0.999)
        return mixture.weight * (1 + mixture.y * drawn_mean) / (1 + mixture.y * mean)

    def _integrate_components(
        self, mixture: LabelMixture, V: Array, mean: Array, variance: Array
    ) -> LossMoments:
        """Return the moments of each component, whose score o is N(`mean`, `variance`)."""
        y = mixture.y
        label_scale = float(np.mean(np.vecdot(mixture.weight, np.abs(y)))) or 1.0
        if self.form.has_closed_form:
            variance = np.maximum(variance, (1e-9 * label_scale) ** 2)
            y, *columns = (x.reshape(-1, 1) for x in np.broadcast_arrays(y, V, mean, variance))
            moments = integrate_loss(self.form, y, Cavities(*columns), label_scale, _LOGISTIC_RULE)
            return LossMoments(*(np.broadcast_to(x, y.shape).reshape(mean.shape) for x in moments))
        # Each component shifts its nodes by another amount, so that errors at kinks average out.
        shifts = (np.arange(y.shape[-1]) * 0.6180339887) % 1
        G = ((np.arange(self.node_count) + shifts[:, None]) / self.node_count - 0.5) * 10
        weights = compute_density(G) / compute_density(G).sum(axis=-1, keepdims=True)
        G -= np.vecdot(weights, G)[:, None]
        # c is a difference quotient in the scale of o, and f is one in V, so both have a bound.
        scale, V = np.maximum(np.sqrt(variance), 1e-4 * label_scale), np.maximum(V, 1e-7)[..., None]
        o = mean[..., None] + scale[..., None] * G
        y = np.broadcast_to(y[..., None], o.shape).copy()
        z = self.loss.prox(y, o, V)
        f = (z - o) / V
        integrands = f, f**2, -f * G / scale[..., None], self.loss.value(y, z), (y - z) ** 2
        return LossMoments(*(np.vecdot(weights, values) for values in integrands))
