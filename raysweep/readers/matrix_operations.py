"""Operations on a table's values that work in place or in blocks, to bound temporary memory."""

import numpy as np

from raysweep.arrays import Array

_BLOCK_ENTRIES = 2**16
_SORT_BLOCK_ENTRIES = 2**20


def _split_rows(values: Array) -> list[slice]:
    step = max(1, _BLOCK_ENTRIES // values.shape[1])
    return [slice(i, i + step) for i in range(0, len(values), step)]


def compress_matrix(values: Array, column_mask: Array, row_mask: Array | None = None) -> Array:
    """Return the selected rows and columns, overwriting `values` instead of allocating a copy."""
    buffer, end = values.reshape(-1), 0
    for rows in _split_rows(values):
        block = values[rows] if row_mask is None else values[rows][row_mask[rows]]
        selected = block.compress(column_mask, axis=1).ravel()
        buffer[end : end + selected.size] = selected
        end += selected.size
    return buffer[:end].reshape(-1, np.count_nonzero(column_mask))


def find_varying_columns(minima: Array, maxima: Array) -> Array:
    """Return a mask of the columns whose range exceeds rounding error, as in a sum of fractions."""
    return maxima / 2 - minima / 2 > 2 * np.finfo(float).eps * np.maximum(-minima, maxima)


def impute_means(values: Array, is_missing: Array) -> None:
    """Replace the entries `is_missing` by the mean of the others in their column."""
    minima, maxima = np.fmin.reduce(values), np.fmax.reduce(values)
    values[is_missing] = 0
    means = values.sum(axis=0) / np.maximum(len(values) - is_missing.sum(axis=0), 1)
    # Rounding error in the mean must not make a constant column vary.
    np.copyto(values, np.where(minima == maxima, minima, means), where=is_missing)


def standardise_columns(values: Array, minima: Array, maxima: Array) -> None:
    """Standardise in place, by elementwise operations so that identical columns stay identical."""
    blocks, row_count = [values[rows] for rows in _split_rows(values)], len(values)
    # Mapping to [−1, 1] first avoids cancellation and overflow, and makes the genotypes x and
    # 2 − x exact negatives of each other.
    values -= minima / 2 + maxima / 2
    values /= maxima / 2 - minima / 2
    values -= sum(block.sum(axis=0) for block in blocks) / row_count
    values /= np.sqrt(sum(np.square(block).sum(axis=0) for block in blocks) / row_count)


def compute_frequencies(values: Array, imputed_bits: Array | None) -> Array:
    """Return the fraction of each column's rows that differ from its most common value.

    Args:
        values: The table.
        imputed_bits: The mask of imputed entries, packed along each row, or None if there are none.
            An imputed entry does not count as differing.
    """
    row_count, column_count = values.shape
    counts, positions = np.empty(column_count), np.arange(row_count, dtype=np.int32)
    step = 8 * max(1, _SORT_BLOCK_ENTRIES // row_count // 8)
    for j in range(0, column_count, step):
        block = values[:, j : j + step].T.copy()
        if imputed_bits is not None:
            bits = imputed_bits[:, j // 8 : (j + step) // 8]
            block[np.unpackbits(bits, axis=1, count=len(block)).T.view(bool)] = np.nan
        block.sort(axis=1)
        run_starts = np.zeros(block.shape, np.int32)
        run_starts[:, 1:] = (block[:, 1:] != block[:, :-1]) * positions[1:]
        mode_counts = (positions - np.maximum.accumulate(run_starts, axis=1)).max(axis=1) + 1
        counts[j : j + step] = np.maximum((~np.isnan(block)).sum(axis=1) - mode_counts, 0)
    return counts / row_count
