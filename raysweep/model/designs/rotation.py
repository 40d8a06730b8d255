"""Random rotations of a table, which give Gaussian tables with its mean and covariance."""

import hashlib
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.caching import cache_last_call
from raysweep.model.streams import RandomStreams

BLOCK_ENTRIES = 2**21
ROTATION_COUNT = 32
MAX_CACHED_BYTES = 2**28


def get_rotation_indices(replicates: Array | int) -> Array:
    """Return the rotation, below `ROTATION_COUNT`, that each replicate of a twin uses.

    Consecutive replicates share a rotation, in runs that start at length 2 and then double with
    the replicate count. So every rotation has replicates early on, and is rarely recomputed.
    """
    bit_lengths = np.frexp(np.asarray(replicates) // (2 * ROTATION_COUNT))[1]
    return (replicates >> np.maximum(bit_lengths, 1)) % ROTATION_COUNT


class TableRotations:
    """Rotations of a table, each of them uniformly distributed.

    A numeric target is rotated with the table. With class labels, each class is rotated about its
    own mean. Only one uniform rotation is computed, since it takes time N·p·min(N, p). The others
    permute its discrete cosine coefficients and flip their signs at random, in time N·p·log N.
    That is an orthogonal map that fixes (1, …, 1) and mixes all rows, so the results are uniformly
    distributed too, and their statistics have correlations of order 1/N.
    """

    def __init__(self, T: Array, target: Array | None, has_classes: bool, seed: int) -> None:
        from scipy.fft import dct

        self._labels, self._seed = target if has_classes else None, seed
        self._has_numeric_target = target is not None and not has_classes
        values = np.column_stack([T, target]) if self._has_numeric_target else T  # type: ignore[list-item]
        self._groups: list[Any] = [target > 0, target < 0] if has_classes else [slice(None)]  # type: ignore[operator]
        rng = RandomStreams(seed)("rotation", *values.shape)
        self._shape, self._coefficients = values.shape, []
        for rows in (values[group] for group in self._groups):
            mean = rows.mean(axis=0) if has_classes else 0
            # The centred rows are rotated, and the mean is restored as the first coefficient.
            rotated = rotate_table(rows - mean, rng) if len(rows) > 1 else np.zeros_like(rows)
            coefficients = dct(rotated, axis=0, norm="ortho", overwrite_x=True)
            coefficients[0] = np.sqrt(len(rows)) * mean
            self._coefficients.append(coefficients)
        self.is_fully_cached = ROTATION_COUNT * values.nbytes <= MAX_CACHED_BYTES
        self._cache: dict[int, tuple[Array, Array | None]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def get_table(self, index: int) -> tuple[Array, Array | None]:
        """Return the rotation `index` of the table, and of the target if there is one."""
        if not self.is_fully_cached:
            return _get_last_table(self, index)
        if index not in self._cache:
            self._cache[index] = self._compute_table(index)
        return self._cache[index]

    def _compute_table(self, index: int) -> tuple[Array, Array | None]:
        values = self._compute_rotation(index)
        if self._has_numeric_target:
            return values[:, :-1].copy(), values[:, -1].copy()
        return values, self._labels

    def _compute_rotation(self, index: int) -> Array:
        from scipy.fft import idct

        rng, values = RandomStreams(self._seed, index)("rotation signs"), np.empty(self._shape)
        for group, coefficients in zip(self._groups, self._coefficients, strict=True):
            count = len(coefficients) - 1  # The first coefficient is the mean, which is fixed.
            mixed = coefficients[np.append(0, 1 + rng.permutation(count))]
            mixed[1:] *= rng.choice([-1.0, 1.0], (count, 1))
            values[group] = idct(mixed, axis=0, norm="ortho", overwrite_x=True)
        return values


_get_last_table = cache_last_call(TableRotations._compute_table)


def rotate_table(T: Array, rng: np.random.Generator) -> Array:
    """Return QT for a centred N × p table T and a uniform rotation Q that fixes (1, …, 1).

    This is the distribution of independent Gaussian rows, given their mean and covariance.
    It takes time N·p·min(N, p), and no square matrix has more than min(N, p) rows.
    """
    N, p = T.shape
    U = _draw_orthonormal_frame(rng, N, min(N - 1, p))
    if p < N - 1:
        # T = V(TᵀT)^½ for an orthonormal frame V, and QV is a uniformly distributed frame.
        eigenvalues, eigenvectors = np.linalg.eigh(T.T @ T)
        # Rounding errors must not increase the rank of collinear columns.
        eigenvalues[eigenvalues < p * np.finfo(float).eps * eigenvalues[-1]] = 0
        G = U @ ((eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T)
    else:
        # The reflection of (1, …, 1) onto the last axis maps T_i to T_i − T_N/(√N + 1), T_N to 0.
        G = np.column_stack([U, -U.sum(axis=1) / (np.sqrt(N) + 1)]) @ T
    del U
    # A matrix product can round identical columns differently, so duplicates are copied.
    first_indices, signs = _find_duplicate_columns(T)
    duplicates = np.flatnonzero(first_indices != np.arange(p))
    step = max(1, BLOCK_ENTRIES // p)
    for rows in np.split(G, range(step, N, step)):
        rows[:, duplicates] = rows[:, first_indices[duplicates]] * signs[duplicates]
    return G


def _draw_orthonormal_frame(rng: np.random.Generator, N: int, k: int) -> Array:
    """Draw k orthonormal columns of length N, uniformly among those that sum to 0."""
    from scipy.linalg import qr

    Z = rng.standard_normal((k, N)).T
    Z -= Z.mean(axis=0)
    U, R = qr(Z, mode="economic", overwrite_a=True, check_finite=False)
    U *= np.sign(np.diag(R))
    return U


def _find_duplicate_columns(T: Array) -> tuple[Array, Array]:
    """For each column, return the first index of a column equal to it up to sign, and the sign."""
    index_by_digest: dict[bytes, int] = {}
    first_indices: list[int] = []
    signs = np.empty(T.shape[1])
    step = max(8, BLOCK_ENTRIES // len(T))
    for start in range(0, T.shape[1], step):
        columns = T[:, start : start + step].T.copy()
        first_nonzeros = columns[np.arange(len(columns)), (columns != 0).argmax(axis=1)]
        signs[start : start + step] = np.sign(first_nonzeros)
        columns *= np.sign(first_nonzeros)[:, None]
        columns += 0.0  # Converts -0.0 to 0.0.
        for column in columns:
            digest = hashlib.sha256(column).digest()
            first_indices.append(index_by_digest.setdefault(digest, len(first_indices)))
    return np.array(first_indices), signs * signs[first_indices]
