"""Gram matrices and other products, in single or double precision, and aligned memory for them."""

from functools import cache
from typing import Any

import numpy as np

from raysweep.arrays import Array
from raysweep.jit import as_readonly, kernel
from raysweep.solvers.tile import BLOCK_DEPTH, BLOCK_ROWS, TILE_BYTES, multiply_into

MIN_PARALLEL_WORK = 10**8
"""The number of multiplications from which a BLAS with several threads is faster."""


@kernel
def allocate_aligned_zeros(row_count: int, width: int, like: Array) -> Array:
    """Return a matrix of zeros, with the dtype of `like`, that starts at a 64-byte boundary."""
    buffer = np.zeros(row_count * width + 16, like.dtype)
    start = -np.int64(buffer.ctypes.data) % 64 // buffer.itemsize
    return buffer[start : start + row_count * width].reshape(row_count, width)


def compute_gram(X: Array, columns: Array | None = None, dtype: Any = np.float64) -> Array:
    """Return XᵀX in `dtype`, or only its part on the increasing indices `columns`."""
    size = X.shape[1] if columns is None else len(columns)
    if len(X) * size**2 >= MIN_PARALLEL_WORK and _has_parallel_blas():
        X = (X if columns is None else X.take(columns, axis=1)).astype(dtype, copy=False)
        return X.T @ X
    is_transposed = not X.flags.c_contiguous
    return compute_grams((X.T if is_transposed else X)[None], is_transposed, columns, dtype)[0]


def compute_grams(
    stack: Array, is_transposed: bool, columns: Array | None = None, dtype: Any = np.float64
) -> Array:
    """Return `compute_gram` of each matrix in `stack`, or of its transpose, on one thread."""
    indices = np.arange(stack.shape[1 if is_transposed else 2]) if columns is None else columns
    grams = np.empty((len(stack), len(indices), len(indices)), dtype)
    _fill_grams(as_readonly(stack), is_transposed, indices, grams)
    return grams


def multiply_stacks(A: Array, B: Array) -> Array:
    """Return `A @ B` for two stacks of matrices. Unlike BLAS, it never depends on alignment."""
    products = np.empty((len(A), A.shape[1], B.shape[2]))
    _fill_products(as_readonly(A), as_readonly(B), products)
    return products


@kernel(_nrt=False)
def _fill_products(A: Array, B: Array, products: Array) -> None:
    for index in range(len(products)):
        multiply_into(products[index], A[index], B[index], 1, False)


def _has_parallel_blas() -> bool:
    return any(library.num_threads > 1 for library in _find_blas_libraries())


@cache
def _find_blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@kernel
def _fill_grams(stack: Array, is_transposed: bool, columns: Array, grams: Array) -> None:
    size, depth = len(columns), stack.shape[2 if is_transposed else 1]
    width, block_size = TILE_BYTES // grams.itemsize, 2 * BLOCK_ROWS
    step = BLOCK_DEPTH if depth >= 4 * BLOCK_DEPTH else BLOCK_DEPTH // 2  # Limits the memory.
    # A panel holds `width` columns of a block of rows, so that it is contiguous.
    panels = allocate_aligned_zeros((size // width + 1) * min(step, depth), width, grams)
    for index in range(len(stack)):
        gram = grams[index]
        for k in range(0, depth, step):
            count = min(step, depth - k)
            _pack_panels(stack[index], is_transposed, columns, k, count, panels)
            for low in range(0, size, block_size):
                for i in range(0, min(low + block_size, size), width):
                    A = panels[i // width * count :][:count].T
                    for j in range(max(i, low), min(low + block_size, size), width):
                        B = panels[j // width * count :][:count]
                        multiply_into(gram[i : i + width, j : j + width], A, B, 1, k)
        mirror_upper_triangle(gram)


@kernel(no_cpython_wrapper=True, _nrt=False)
def mirror_upper_triangle(A: Array) -> None:
    """Copy the upper triangle of A to its lower one."""
    for low in range(0, len(A), 16):
        for i in range(low + 1, len(A)):
            for j in range(np.uint64(low), np.uint64(min(low + 16, i))):
                A[i, j] = A[j, i]


@kernel(no_cpython_wrapper=True, _nrt=False)
def _pack_panels(
    X: Array, is_transposed: bool, columns: Array, first_row: int, count: int, panels: Array
) -> None:
    width, group_size = TILE_BYTES // panels.itemsize, count if is_transposed else 8
    for group in range(0, count, group_size):
        for low in range(0, len(columns), width):
            start, length = np.uint64(low), np.uint64(min(width, len(columns) - low))
            first = np.uint64(columns[low])
            is_contiguous = columns[min(low + width, len(columns)) - 1] - columns[low] == width - 1
            for k in range(group, min(group + group_size, count)):
                out, row = np.uint64(low // width * count + k), np.uint64(first_row + k)
                if is_transposed:
                    for j in range(length):
                        panels[out, j] = X[np.uint64(columns[start + j]), row]
                elif is_contiguous and length == width:
                    for j in range(np.uint64(width)):
                        panels[out, j] = X[row, first + j]
                else:
                    for j in range(length):
                        panels[out, j] = X[row, np.uint64(columns[start + j])]
