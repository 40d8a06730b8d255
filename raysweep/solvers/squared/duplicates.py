"""Equal coefficients for columns that are equal up to sign."""

from collections import defaultdict

import numpy as np

from raysweep.arrays import Array


def average_duplicate_coefficients(X: Array, Xty: Array, coef: Array) -> None:
    """Average each row of `coef` over duplicate columns, in place, which preserves optimality.

    `Xty` is Xᵀy for any vector y, and serves to find candidate duplicates.
    """
    # Duplicates have the same |Xᵀy| up to rounding, so for most samples X is not read.
    magnitudes = np.abs(Xty)
    sorted_magnitudes = np.sort(magnitudes)
    is_tied = sorted_magnitudes[1:] - sorted_magnitudes[:-1] <= 1e-12 * sorted_magnitudes[-1]
    if not is_tied.any():
        return
    order, tie_index = np.argsort(magnitudes), np.concatenate([[0], np.cumsum(~is_tied)])
    is_used = np.bincount(tie_index, np.abs(coef).sum(axis=0)[order]) > 0
    groups = defaultdict(list)
    for j in np.sort(order[(is_used & (np.bincount(tie_index) > 1))[tie_index]]):
        column = X[:, j]
        if sign := np.sign(column[(column != 0).argmax()]):
            groups[(sign * column + 0.0).tobytes()].append((j, sign))  # Adding 0 turns −0 into 0.
    for group in groups.values():
        if len(group) > 1:
            members, signs = map(np.array, zip(*group, strict=True))
            coef[:, members] = np.outer(coef[:, members] @ signs / len(group), signs) + 0.0
