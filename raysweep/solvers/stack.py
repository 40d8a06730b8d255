"""Several samples of one shape, along a first axis, so that one call of a kernel serves them all.

A member's results must not depend on the other members, or on their number. Code for stacks
therefore uses kernels and NumPy's own loops, and not BLAS, whose sums may depend on alignment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from raysweep.arrays import Array
from raysweep.caching import cached_property
from raysweep.solvers.path import Path
from raysweep.solvers.problem import Problem
from raysweep.status import Status

if TYPE_CHECKING:
    from raysweep.solvers.tridiagonal import Tridiagonal


def stack_arrays(arrays: Sequence[Array]) -> Array:
    """Return `arrays` along a new first axis. A single array is not copied."""
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)


@dataclass(frozen=True, eq=False)
class ProblemStack:
    """Problems of one shape. A stack of one shares the cached products of its member."""

    members: Sequence[Problem]

    @cached_property
    def X(self) -> Array:
        return stack_arrays([problem.X for problem in self.members])

    @cached_property
    def y(self) -> Array:
        return stack_arrays([problem.y for problem in self.members])

    @property
    def is_wide(self) -> bool:
        return self.members[0].is_wide

    @cached_property
    def centered(self) -> "ProblemStack":
        return ProblemStack([problem.centered for problem in self.members])

    @cached_property
    def smaller_grams(self) -> Array:
        from raysweep.solvers.gram import compute_grams  # Loads Numba.

        if len(self.members) == 1:
            return self.members[0].smaller_gram[None]
        return compute_grams(self.X, self.is_wide)

    @cached_property
    def tridiagonal(self) -> "Tridiagonal":
        from raysweep.solvers.tridiagonal import Tridiagonal  # Loads the compiled libraries.

        if len(self.members) == 1:
            return self.members[0].tridiagonal
        return Tridiagonal(self.smaller_grams, self.is_wide)


class PathStack(NamedTuple):
    """The fields of several `Path`s along a first axis. `status` has the codes of `Status`."""

    coef: Array
    intercept: Array
    status: Array

    @classmethod
    def from_paths(cls, paths: Sequence[Path]) -> Self:
        status = np.full((len(paths), len(paths[0].lam)), Status.OK.code, dtype=np.int8)
        for codes, path in zip(status, paths, strict=True):
            if path.status.count(Status.OK) < len(codes):
                codes[:] = [Status(value).code for value in path.status]
        coef = stack_arrays([path.coef for path in paths])
        return cls(coef, stack_arrays([path.intercept for path in paths]), status)
