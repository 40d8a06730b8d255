"""The laws of the whitened row norm of a design and of its twin: exact, or estimated from draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from raysweep.arrays import Array
from raysweep.model.asymptotic_models import AsymptoticModel
from raysweep.model.designs.base import Gaussian, IsotropicDesign
from raysweep.model.designs.blocks import Functional, compute_block_sizes
from raysweep.model.designs.convolution import Convolution
from raysweep.model.designs.dependent import Elliptical
from raysweep.model.designs.groups import GroupedDesign
from raysweep.model.designs.iid import IID
from raysweep.model.designs.lindeberg import Lindeberg
from raysweep.model.model import Model
from raysweep.model.row_norm_laws import RowNormLaw, build_chi_square_law, build_law
from raysweep.model.sigma import DiagonalSigma, Sigma
from raysweep.model.streams import RandomStreams

MAX_WHITENED_COLUMNS = 2000
"""The largest p at which rows are whitened with a full covariance."""
SAMPLE_ENTRIES, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 2_000_000, 1000, 16_000
CHUNK_ENTRIES = 2**18
GAUSSIAN_SQUARE_VARIANCE = 2.0


class RowNormLaws(NamedTuple):
    """The laws of the design and of its twin.

    `square_variance` is Var x² for an entry x of the design. It determines the spread of the
    column norms, and is `GAUSSIAN_SQUARE_VARIANCE` if that spread is taken to be the twin's.
    """

    design: RowNormLaw
    twin: RowNormLaw
    square_variance: float = GAUSSIAN_SQUARE_VARIANCE


@dataclass(frozen=True, eq=False)
class RowNormModel:
    """A design, described as its twin `gaussian_model` with the rows rescaled by `laws`."""

    gaussian_model: AsymptoticModel
    laws: RowNormLaws


@dataclass(frozen=True)
class _RowNormStreams(RandomStreams):
    """Streams that are independent of those of every replicate, and of every other chunk."""

    chunk_index: int = 0

    def __call__(self, *key: object) -> np.random.Generator:
        return super().__call__("row_norms", self.chunk_index, *key)


def find_unsupported_rows(model: Model) -> str | None:
    """Return the reason why the rows of `model` have no law of the norm, or None."""
    if model.user_twin:
        return "Row norms predict no gap if the key twin is set."
    design = model.design
    while isinstance(design, Lindeberg):
        design = design.base
    if design.is_finite_table:
        return "There is no theory for a mixture of a table's rows and Gaussian rows."
    if design.has_dependent_rows:
        return "The rows depend on each other, so row norms do not predict the gap."
    if isinstance(design, Convolution) and design.shared and design.rows_per_sample > 1:
        return "The windows of one sample are dependent, so row norms do not predict the gap."
    needs_whitening = design.has_intrinsic_covariance and not isinstance(
        design, GroupedDesign | Convolution
    )
    if needs_whitening and model.p > MAX_WHITENED_COLUMNS:
        return f"Whitening this design's rows is limited to p = {MAX_WHITENED_COLUMNS:,}."
    return None


def compute_row_norm_laws(model: Model) -> RowNormLaws:
    """Return the laws of a `model` for which `find_unsupported_rows` returns None."""
    design = model.design
    if isinstance(design, Lindeberg):
        laws = compute_row_norm_laws(replace(model, design=design.base))
        fraction = round(design.swapped * model.row_count) / model.row_count
        variance = (1 - fraction) * laws.square_variance + fraction * GAUSSIAN_SQUARE_VARIANCE
        return RowNormLaws(laws.design.mix_with(laws.twin, fraction), laws.twin, variance)
    if isinstance(design, GroupedDesign | Convolution):
        design = design.base
    if isinstance(design, Elliptical):
        # The Gaussian factor of the norm is common to both, and the theory takes it as constant.
        scales, weights = design.normalize_scales()
        return RowNormLaws(build_law(scales**2, weights), build_chi_square_law(0))
    if isinstance(design, IsotropicDesign) and not design.has_intrinsic_covariance:
        law, variance = _describe_isotropic_rows(design, model)
        return RowNormLaws(law, build_chi_square_law(2 / model.p), variance)
    return _estimate_whitened_laws(model)


def _describe_isotropic_rows(design: IsotropicDesign, model: Model) -> tuple[RowNormLaw, float]:
    """Return the law of the row norm, and the variance of a squared entry."""
    p = model.p
    match design:
        case Gaussian() | IID(law="gaussian"):
            return build_chi_square_law(2 / p), GAUSSIAN_SQUARE_VARIANCE
        case IID(law="rademacher" | "sparse"):
            density = design.density if design.law == "sparse" else 1
            law = build_law(np.arange(p + 1.0), _compute_binomial_masses(p, density))
            return law, min(1 / density, model.n, p) - 1
        case Functional():
            return _build_functional_law(compute_block_sizes(design.block_size, p)), 1.0
    return _sample_rows(model, lambda streams, n: design.draw_rows(streams, n, p))


def _compute_binomial_masses(count: int, probability: float) -> Array:
    from scipy.special import gammaln, xlog1py, xlogy

    k = np.arange(count + 1.0)
    log_coefficients = gammaln(count + 1) - gammaln(k + 1) - gammaln(count - k + 1)
    return np.exp(log_coefficients + xlogy(k, probability) + xlog1py(count - k, -probability))


def _build_functional_law(block_sizes: Array) -> RowNormLaw:
    """Return the law of the total size of the blocks, each of which is 0 with probability 1/2."""
    masses = np.ones(1)
    for size, count in zip(*np.unique(block_sizes, return_counts=True), strict=True):
        factor = np.zeros(size * count + 1)
        factor[::size] = _compute_binomial_masses(count, 0.5)
        masses = np.convolve(masses, factor)
    return build_law(np.arange(len(masses), dtype=float), masses)


def _estimate_whitened_laws(model: Model) -> RowNormLaws:
    """Return the laws for a design that determines Σ. Random weights are those of replicate 0."""
    population, twin = model.create_population(), model.twin.create_population()
    whiten = _build_whitening(twin.get_replicate_sigma(0))
    law, variance = _sample_rows(model, lambda *x: whiten(population.draw_features(*x)))
    twin_law, _ = _sample_rows(model.twin, lambda *x: whiten(twin.draw_features(*x)))
    return RowNormLaws(law, twin_law, variance)


def _build_whitening(sigma: Sigma) -> Callable[[Array], Array]:
    """Return the map from X to rows with covariance I, with one column per dimension of Σ."""
    sd = np.sqrt(np.where(sigma.variances > 0, sigma.variances, np.inf))
    if isinstance(sigma, DiagonalSigma):
        return lambda X: X / sd
    # The rank is decided on the correlations, so that it does not depend on the columns' units.
    values, vectors = np.linalg.eigh(sigma.matrix / np.outer(sd, sd))
    is_positive = values > 1e-10 * values[-1]
    matrix = vectors[:, is_positive] / np.sqrt(values[is_positive]) / sd[:, None]
    return lambda X: X @ matrix


def _sample_rows(
    model: Model, draw: Callable[[RandomStreams, int], Array]
) -> tuple[RowNormLaw, float]:
    """Estimate the law of the norm and Var x² from the isotropic rows `draw(streams, count)`."""
    row_count = min(max(SAMPLE_ENTRIES // model.p, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    # User code has been validated only at the size of the cell.
    is_user_code = model.design.get_draw_digest(model.n, model.p) is not None
    chunk_rows = model.n if is_user_code else min(max(CHUNK_ENTRIES // model.p, 1), row_count)
    chunk_count = math.ceil(row_count / chunk_rows)
    norms, fourth_moments, errors = [], [], []
    for index in range(chunk_count):
        try:
            X = draw(_RowNormStreams(model.seed, 0, chunk_index=index), chunk_rows)
        except Exception as error:
            # The study also leaves out the replicates whose draw fails.
            errors.append(error)
            if 2 * len(errors) > chunk_count:
                raise errors[0] from None
        else:
            squares = X * X
            norms.append(squares.mean(axis=1))
            # An entry's effect saturates once it dominates its row or column. E x⁴ may be infinite.
            truncated = np.minimum(squares, min(model.n, model.p))
            fourth_moments.append(np.vdot(squares, truncated) / squares.size)
    values = np.concatenate(norms)
    variance = np.mean(fourth_moments) / (values.mean() ** 2 or 1) - 1
    return build_law(values, np.ones(len(values))), max(float(variance), 0)
