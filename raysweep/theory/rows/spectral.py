"""The row side of the squared loss on dependent rows. Letters follow docs/dependent_rows.md."""

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import NoiseMixture
from raysweep.model.row_spectra import MAX_EIGENVALUE_COUNT, RowSpectrum
from raysweep.theory.interfaces import ColumnMoments, InterceptMoments, RowTypes
from raysweep.theory.rows.regression import SquaredRows
from raysweep.theory.system import NamedArrays


class SpectralRows(SquaredRows):
    """One row type, whose rows are coupled by `spectrum`. `n` is the number of rows.

    An intercept is eliminated by centring the spectrum, so the terms of order 1/n that hold for
    independent rows are not used.
    """

    def __init__(self, types: RowTypes, noise: NoiseMixture, spectrum: RowSpectrum, n: int) -> None:
        super().__init__(types, [noise])
        self.spectrum, self.n = spectrum, n
        self.can_interpolate = spectrum.has_interpolation_peak
        self.workspace_size = min(n, MAX_EIGENVALUE_COUNT)

    def compute_response(
        self, moments: ColumnMoments, rho: Array, intercept: InterceptMoments
    ) -> NamedArrays:
        V, P = map(self.types.expand_profiles, (moments.V, moments.P))
        noise_variance = self.variances[0] or self._compute_min_variance(rho)
        c, m0, m1, m2 = self.spectrum.compute_response(V, is_centered=bool(np.any(intercept.V)))
        train_error = m0 * noise_variance + m1 * P
        return {
            "c": c,
            "s2": m1 * noise_variance + m2 * P,
            "f": -c * intercept.mean,
            "loss": train_error / 2,
            "train_error": train_error,
            "intercept_variance": (noise_variance + self.spectrum.mean_row_variance * P) / self.n,
        }
