"""The row side for the labels ±1, by quadrature over the margin x = y·o = mean + √q·Z.

Letters follow docs/theory.md.
"""

import numpy as np
from scipy.special import expit, ndtr

from raysweep.arrays import Array
from raysweep.model.capabilities import get_loss_capabilities
from raysweep.model.losses import Loss
from raysweep.theory.gaussian import MIN_POSITIVE, build_panel_rule, compute_density
from raysweep.theory.interfaces import ColumnMoments, InterceptMoments, RowSide, RowTypes
from raysweep.theory.system import NUMERICAL, QUADRATURE, NamedArrays, NoiseLevel

PROBIT_MIXTURES = {
    "sign": [(1.0, np.inf)],
    "logistic": [
        (0.003246343272134, 1.365340806296348),
        (0.051517477033972, 1.059523971016916),
        (0.195077912673858, 0.830791313765644),
        (0.315569823632818, 0.650732166639391),
        (0.274149576158423, 0.508135425366489),
        (0.131076880695470, 0.396313345166341),
        (0.027912418727972, 0.308904252267995),
        (0.001449567805354, 0.238212616409306),
    ],
}
"""Each link Pr(y = 1 | t) as Σ weight·Φ(slope·t), in (weight, slope) pairs, accurate to 3e-9."""

_MAX_Z = 8.0
"""The quadrature covers this many standard deviations on each side."""
_LOGISTIC_KNOTS = np.array([-8.0, -4, -2, 0, 2, 4, 8, 16])
_LINK_KNOTS = np.array([-12, -6, -3, -1.5, 1.5, 3, 6, 12])


class ClassificationRows(RowSide):
    """Labels drawn from a link of the true score or, in a mixture, the row types' `signs`.

    A non-zero `imbalance` conditions on that mean of the labels that a link draws for training.
    The link is applied to the true score plus `true_intercept`.
    """

    def __init__(
        self,
        types: RowTypes,
        signs: Array,
        labels: str,
        loss: Loss,
        imbalance: float = 0.0,
        true_intercept: float = 0.0,
    ) -> None:
        self.loss, self.link = loss, PROBIT_MIXTURES.get(labels, [])
        self.capabilities = get_loss_capabilities(loss)
        has_closed_form = self.capabilities.has_closed_form
        self.unknowns = ("c", "s2", "d" if self.link else "e")
        self.accuracy = QUADRATURE if has_closed_form else NUMERICAL
        self.curvature_floor = 1e-10 if has_closed_form else 1e-6
        self.can_interpolate = self.capabilities.is_squared
        self.has_fixed_labels = not self.link or imbalance != 0
        self.is_symmetric = has_closed_form and not self.has_fixed_labels and not true_intercept
        self.imbalance, self.true_intercept = imbalance, true_intercept
        self.can_collapse = self.capabilities.is_hinge
        if self.link:
            # A loss without a closed form may treat the two classes differently.
            classes = np.array([1.0] if self.is_symmetric else [1.0, -1.0])
            counts, signs = [len(classes)] * len(signs), np.tile(classes, len(signs))
            types = types.split_types(counts, (1 + imbalance * signs) / len(classes))
        self.types, self.y = types, signs.astype(float)[:, None]
        self.edges = np.linspace(-_MAX_Z, _MAX_Z, 13 if has_closed_form else 101)
        self.workspace_size = len(signs) * 8 * (len(self.edges) + 24)
        step = 1e-6 * self.y
        self.slope_at_zero = (loss.value(self.y, step) - loss.value(self.y, -step)) / 2e-6

    def estimate_scales(self, rho: Array) -> tuple[float, float]:
        slope = float(np.abs(self.slope_at_zero).mean()) or 1.0
        return slope / 2, slope**2 / 2

    def get_noise_level(self, rho: Array) -> NoiseLevel:
        return NoiseLevel()

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        expand, has_closed_form = self.types.expand_profiles, self.capabilities.has_closed_form
        V, q = expand(moments.V) + intercept.V, expand(moments.q) + intercept.variance
        V, q, R = (x[..., None] for x in (V, q, expand(moments.R)))
        # c is a difference quotient in √q, and F without a closed form is one in V, so both have
        # a lower bound. The mean is rescaled with √q, which preserves the error rates.
        V = np.maximum(V, 1e-12 if has_closed_form else 1e-6)
        exact_scale = np.sqrt(np.maximum(q, MIN_POSITIVE))
        scale = np.maximum(exact_scale, 1e-5 if has_closed_form else 1e-3)
        mean = moments.M[:, None, None] * np.where(q > 0, scale / exact_scale, 1)
        mean = mean + self.y * np.expand_dims(intercept.mean, -1)
        # The fitted margin is 0 where x = V·loss′(0).
        boundary = V * self.slope_at_zero * np.where(q > 0, 1, 0)
        knots = [(x - mean) / scale for x in (0 * V, boundary, *self._compute_knots(V))]
        if self.link:
            # Given Z, the true score is N(gain·Z, variance).
            gain = R / exact_scale
            variance = np.maximum(expand(rho)[..., None] - gain**2, 1e-12 * gain**2 + MIN_POSITIVE)
            link_scale = np.sqrt(variance + self.link[len(self.link) // 2][1] ** -2)
            offset = self.y * self.true_intercept
            knots.append((link_scale * _LINK_KNOTS - offset) / (abs(gain) + MIN_POSITIVE))
        knots.append(np.broadcast_to(self.edges, (*V.shape[:2], len(self.edges))))
        Z, weights = build_panel_rule(np.sort(np.concatenate(knots, -1).clip(-_MAX_Z, _MAX_Z)))
        mass = signal_weights = weights * compute_density(Z)
        if self.link:
            link_terms = self._average_link(gain * Z + offset, variance)
            mass, signal_weights = (2 * mass * g for g in link_terms)
        stein_weights = mass * Z - gain * signal_weights if self.link else mass * Z
        x = mean + scale * Z
        z, F = self._fit_margin(x, V)
        terms = {
            "c": (self._fit_margin(mean + 0 * V, V)[1] - F) * stein_weights / scale,
            "s2": mass * F**2,
            # With a symmetric loss and link, the one row type represents both classes.
            "f": mass * F * (0 if self.is_symmetric else self.y),
            self.unknowns[-1]: signal_weights * F,
            "loss": mass * self.loss.value(self.y + 0 * z, self.y * z),
            "train_error": mass * (x < boundary),
            "test_error": mass * (x < 0) / (1 + self.imbalance * self.y),
        }
        return {name: values.sum(axis=-1) for name, values in terms.items()}

    def _average_link(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return Pr(y = 1) for t ~ N(mean, variance), and its derivative in `mean`."""
        probability = derivative = np.zeros_like(mean)
        for weight, slope in self.link:
            scale = np.sqrt(variance + slope**-2)
            probability = probability + weight * ndtr(mean / scale)
            derivative = derivative + weight / scale * compute_density(mean / scale)
        return probability, derivative

    def _fit_margin(self, x: Array, V: Array) -> tuple[Array, Array]:
        """Return the fitted margin z and F = (z − x)/V, given the leave-one-out margin x."""
        if self.capabilities.is_hinge:
            return np.clip(1, x, x + V), np.clip((1 - x) / V, 0, 1)
        z = self.y * self.loss.prox(self.y + 0 * x, self.y * x, V)
        if self.capabilities.is_logistic:
            return z, expit(-z)
        return z, (1 - x) / (1 + V) if self.capabilities.is_squared else (z - x) / V

    def _compute_knots(self, V: Array) -> list[Array]:
        """Return the margins x near which F has a kink or a high curvature."""
        if self.capabilities.is_hinge:
            return [1 - V, 1 + 0 * V]
        if self.capabilities.is_logistic:
            return [z - V * expit(-z) for z in (_LOGISTIC_KNOTS, _LOGISTIC_KNOTS + np.log1p(V))]
        return []
