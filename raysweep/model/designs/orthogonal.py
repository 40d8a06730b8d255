"""Designs that are a random block of an orthogonal matrix."""

import math
from dataclasses import dataclass, replace

import numpy as np

from raysweep import validation
from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.covariances import get_sigma
from raysweep.model.designs.base import Design, Gaussian
from raysweep.model.distributions import draw_normals, draw_signs
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population
from raysweep.model.row_spectra import OrthogonalSpectrum
from raysweep.model.sigma import DenseSigma, DiagonalSigma
from raysweep.model.streams import RandomStreams

TRANSFORMS = ("dct", "hadamard", "haar")


@dataclass(frozen=True)
class Orthogonal(Design):
    """n rows and p columns of an orthogonal matrix of order max(n, p), with mean square 1.

    The rows and the columns are drawn without replacement, and get random signs. The rows are
    orthogonal if n ≤ p, and the columns if n ≥ p.

    Args:
        transform: `dct` for the cosine transform of type II, `hadamard` for Sylvester's matrix,
            or `haar` for a uniformly distributed orthogonal matrix.
    """

    name = "orthogonal"
    has_dependent_rows, has_interpolation_peak = True, False
    row_dependence = "the equal singular values of an orthogonal design"
    transform: str = "dct"

    def __post_init__(self) -> None:
        validation.validate_choice("transform", self.transform, TRANSFORMS)

    def identity(self) -> object:
        return self.name, {"transform": self.transform}

    @property
    def twin_design(self) -> Design:
        return Gaussian()

    def validate_parameters(self, parameters: ModelParameters) -> None:
        n, p = parameters.n, parameters.p
        if self.transform == "hadamard" and (size := max(n, p)).bit_count() > 1:
            key, upper = "p" if p >= n else "n", 1 << size.bit_length()
            raise InputError(
                f"design.orthogonal.transform=hadamard needs the larger of n and p to be a power "
                f"of 2; got n = {n} and p = {p}. Use {key}={upper}, or the transform dct."
            )

    def estimate_extra_bytes(self, parameters: ModelParameters) -> int:
        return 8 * parameters.n * parameters.p if self.transform == "haar" else 0

    def create_population(self, parameters: ModelParameters) -> Population:
        return OrthogonalPopulation(parameters, self)

    def draw(self, rng: np.random.Generator, n: int, p: int) -> Array:
        """Draw a new, C-ordered n × p array of float64."""
        if self.transform == "haar":
            return _draw_haar_block(rng, n, p)
        from raysweep.model.designs.row_kernels import fill_from_table  # Loads Numba.

        size, is_dct, X = max(n, p), self.transform == "dct", np.empty((n, p))
        rows, columns = rng.permutation(size)[:n], rng.permutation(size)[:p]
        row_scales, signs = (draw_signs(rng, (count,)).astype(float) for count in (n, p))
        if is_dct:
            table, columns = np.cos(np.pi / (2 * size) * np.arange(4 * size)), 2 * columns + 1
            row_scales[rows > 0] *= math.sqrt(2)
        else:
            table = (-1.0) ** np.bitwise_count(np.arange(size))
        fill_from_table(X, table, rows, columns, row_scales, signs, is_dct)
        return X


def _draw_haar_block(rng: np.random.Generator, n: int, p: int) -> Array:
    """Draw the factor Q of a Gaussian matrix QR, without factorising one.

    The Householder vectors of that factorisation come from independent Gaussian vectors.
    """
    from scipy.linalg import lapack

    count, size = sorted((n, p))
    vectors = np.triu(draw_normals(rng, (count, size)))
    leading = vectors.diagonal().copy()
    r_diagonal = -np.copysign(np.sqrt(np.vecdot(vectors, vectors)), leading)
    vectors /= (leading - r_diagonal)[:, None]
    Q = lapack.dorgqr(vectors.T, 1 - leading / r_diagonal, lwork=64 * count, overwrite_a=True)[0]
    scales = np.copysign(math.sqrt(size), r_diagonal)
    return np.multiply(Q.T, scales[:, None]) if n <= p else np.multiply(Q, scales, order="C")


class OrthogonalPopulation(Population):
    """X = X₀Σ^½ for a block X₀ of an orthogonal matrix. The test rows come from further blocks."""

    sigma: DiagonalSigma | DenseSigma
    # E XᵀX = nΣ is exact, but parts of XᵀX are not random. Their control variates would be rounding
    # errors, whose mean is not 0.
    has_exact_sigma = has_iid_rows = False

    def __init__(self, parameters: ModelParameters, design: Orthogonal) -> None:
        sigma = get_sigma(parameters.covariance, parameters.p, parameters.seed)
        super().__init__(parameters, sigma)
        self.design = design

    def draw_features(self, streams: RandomStreams, n: int) -> Array:
        shape = self.parameters.n, self.parameters.p
        rng = streams(self.design, *shape)
        blocks = [self.design.draw(rng, *shape) for _ in range(math.ceil(n / shape[0]))]
        X = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        return self.sigma.multiply_by_root(X[:n])

    def get_asymptotic_model(self) -> AsymptoticModel | str:
        model = self.build_gaussian_asymptotic_model()
        if isinstance(model, str):
            return model
        return replace(model, row_spectrum=OrthogonalSpectrum(model.n, max(model.n, len(model.b))))
