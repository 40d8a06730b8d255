"""Representations of a covariance matrix Σ, and the validation of one that a user supplies.

Each representation has `variances`, `matrix` and `multiply_rows`, so that callers can avoid
forming a p × p matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError

_ROOT_TOLERANCE, _TILE_WIDTH = 1e-13, 32


@dataclass(frozen=True, eq=False)
class DiagonalSigma:
    """Σ = diag(variances)."""

    variances: Array

    @cached_property
    def _scales(self) -> Array | None:
        return None if np.all(self.variances == 1) else np.sqrt(self.variances)

    @property
    def matrix(self) -> Array:
        return np.diag(self.variances)

    def multiply_by_root(self, X: Array) -> Array:
        """Return XΣ^½. X may be overwritten."""
        if self._scales is not None:
            X *= self._scales
        return X

    def multiply_rows(self, V: Array) -> Array:
        """Return VΣ, where V is a vector or has one vector per row."""
        return V * self.variances


@dataclass(frozen=True, eq=False)
class DenseSigma:
    """Σ as a p × p matrix."""

    matrix: Array

    @property
    def variances(self) -> Array:
        return np.diag(self.matrix)

    @cached_property
    def root(self) -> Array:
        """The symmetric square root Σ^½."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.matrix)
        return (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T

    def multiply_by_root(self, X: Array) -> Array:
        """Return XΣ^½, without the parts of the root that are 0 up to its rounding errors."""
        product = np.empty_like(X)
        for rows, columns in self._root_tiles:
            np.matmul(X[:, rows], self.root[rows, columns], out=product[:, columns])
        return product

    @cached_property
    def _root_tiles(self) -> list[tuple[slice, slice]]:
        """The rows and columns of tiles that cover the root's band, or the whole root."""
        magnitudes, p = np.abs(self.root), len(self.root)
        is_nonzero = magnitudes > _ROOT_TOLERANCE * magnitudes.max(axis=0)
        tiles = []
        for start in range(0, p, _TILE_WIDTH):
            columns = slice(start, start + _TILE_WIDTH)
            rows = np.flatnonzero(is_nonzero[:, columns].any(axis=1))
            tiles.append((slice(rows.min(initial=start), rows.max(initial=start) + 1), columns))
        covered_size = _TILE_WIDTH * sum(rows.stop - rows.start for rows, _ in tiles)
        return tiles if covered_size < 0.7 * p * p else [(slice(None), slice(None))]

    def multiply_rows(self, V: Array) -> Array:
        return V @ self.matrix


@dataclass(frozen=True, eq=False)
class EmpiricalSigma:
    """Σ = TᵀT/N for N `rows` T, where only `matrix` forms a p × p array."""

    rows: Array

    @cached_property
    def variances(self) -> Array:
        return np.einsum("ij,ij->j", self.rows, self.rows) / len(self.rows)

    @property
    def matrix(self) -> Array:
        return self.rows.T @ self.rows / len(self.rows)

    def multiply_rows(self, V: Array) -> Array:
        return (V @ self.rows.T) @ self.rows / len(self.rows)


@dataclass(frozen=True, eq=False)
class LayerSigma:
    """Σ = WᵀΣ′W + diag(noise_variance): that of zW + noise if z has Σ′ = `input_sigma`."""

    input_sigma: "Sigma"
    W: Array
    noise_variance: Array | float

    @property
    def variances(self) -> Array:
        return compute_quadratic_form(self.input_sigma, self.W.T) + self.noise_variance

    @property
    def matrix(self) -> Array:
        return self.multiply_rows(np.eye(self.W.shape[1]))

    def multiply_rows(self, V: Array) -> Array:
        return self.input_sigma.multiply_rows(V @ self.W.T) @ self.W + self.noise_variance * V


Sigma = DiagonalSigma | DenseSigma | EmpiricalSigma | LayerSigma


def compute_quadratic_form(sigma: Sigma, V: Array) -> Array:
    """Return vᵀΣv for each vector v along the last axis of V."""
    rows = V.reshape(-1, V.shape[-1])
    if isinstance(sigma, EmpiricalSigma):
        left = right = rows @ sigma.rows.T / np.sqrt(len(sigma.rows))
    else:
        left, right = rows, sigma.multiply_rows(rows)
    return np.einsum("ij,ij->i", left, right).reshape(V.shape[:-1])


def validate_covariance(name: str, values: Array, p: int) -> DiagonalSigma | DenseSigma:
    """Validate a user's covariance, and return it as a diagonal one if possible.

    Args:
        name: The name of `values` in error messages.
        values: p variances, or a symmetric positive semidefinite p × p matrix; all finite.
        p: The number of columns of X.
    """
    is_vector = values.shape in ((p,), (p, 1), (1, p))
    if not is_vector and values.shape != (p, p):
        raise InputError(
            f"{name} must be p = {p} variances or a {p} × {p} matrix; got shape {values.shape}."
        )
    variances = values.ravel() if is_vector else np.diag(values).copy()
    requirement = f"{name} must be positive semidefinite"
    if variances[i := variances.argmin()] < 0:
        raise InputError(f"{requirement}; got the variance {variances[i]:g} at index {i}.")
    if not variances.any():
        raise InputError(f"{name} must not be 0; got the variance 0 in every column.")
    if np.count_nonzero(values) == np.count_nonzero(variances):
        return DiagonalSigma(variances)
    tolerance = 1e-6 * variances.max()
    i, j = np.unravel_index(np.abs(values - values.T).argmax(), values.shape)
    if abs(values[i, j] - values[j, i]) > tolerance:
        raise InputError(
            f"{name} must be symmetric; got {values[i, j]:g} at [{i}, {j}] "
            f"and {values[j, i]:g} at [{j}, {i}]."
        )
    matrix = (values + values.T) / 2
    try:
        np.linalg.cholesky(matrix + tolerance * np.eye(p))
    except np.linalg.LinAlgError:
        eigenvalue = np.linalg.eigvalsh(matrix)[0]
        raise InputError(f"{requirement}; it has the eigenvalue {eigenvalue:g}.") from None
    return DenseSigma(matrix)
