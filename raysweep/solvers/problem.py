"""The input of the solvers: one sample, with the matrix products that its estimators share."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from raysweep.arrays import Array
from raysweep.caching import cached_property

if TYPE_CHECKING:
    from raysweep.solvers.tridiagonal import Tridiagonal


@dataclass(frozen=True, eq=False)
class Problem:
    """The data of the objective (1/n) Σ_i loss(y_i, x_i·β) + (λ/n) Σ_j r(√n β_j).

    A solver may use the cached properties, but must not test whether they are cached: the results
    of one estimator would then depend on which others were fitted.

    Attributes:
        X: The design matrix, as C-ordered float64. It is never modified.
        y: The labels. They are never modified.
        n: The sample size. It is the number of rows, unless an observation has several rows.
        needs_spectrum: Whether the caller needs `tridiagonal` in any case.
        has_intercept_column: Whether the last column is a positive constant without a penalty, and
            the others are centred. Only the general solvers support it.
    """

    X: Array
    y: Array
    n: int
    needs_spectrum: bool = False
    has_intercept_column: bool = False

    @property
    def penalized_count(self) -> int:
        """The number of columns that have a penalty."""
        return self.X.shape[1] - self.has_intercept_column

    @property
    def centered(self) -> "Problem":
        """The cached problem with the means of the columns and of y subtracted."""
        return self._centering[0]

    @property
    def column_means(self) -> Array:
        """The mean of each column of X."""
        return self._centering[1]

    @property
    def label_means(self) -> Array:
        """The mean of y: a 0-dimensional array, or one entry per output."""
        return self._centering[2]

    @cached_property
    def _centering(self) -> tuple["Problem", Array, Array]:
        from raysweep.solvers.centering import center_columns  # Loads Numba.

        X, column_means = center_columns(self.X)
        y, label_means = center_columns(self.y.reshape(len(X), -1))
        centered = replace(self, X=X, y=y.reshape(self.y.shape))
        return centered, column_means, label_means.reshape(self.y.shape[1:])

    @cached_property
    def reduced(self) -> "Problem":
        """`centered` with one row fewer, and the same squared loss at every β.

        Centred rows sum to 0, so their kernel is singular. A Householder reflection maps the
        constant vector to the first row, which becomes 0 and is dropped.
        """
        X, y = self.centered.X, self.centered.y
        weight = 1 / (len(X) ** 0.5 + 1)
        if len(X) == 1:
            return self.centered
        return Problem(X[1:] - weight * X[0], y[1:] - weight * y[0], self.n)

    @cached_property
    def gram(self) -> Array:
        """XᵀX."""
        from raysweep.solvers.gram import compute_gram  # Loads Numba.

        return compute_gram(self.X)

    @cached_property
    def kernel(self) -> Array:
        """XXᵀ."""
        from raysweep.solvers.gram import compute_gram  # Loads Numba.

        return compute_gram(self.X.T)

    @property
    def is_wide(self) -> bool:
        """Whether X has more columns than rows."""
        return self.X.shape[1] > self.X.shape[0]

    @property
    def smaller_gram(self) -> Array:
        """XXᵀ if X is wide, else XᵀX."""
        return self.kernel if self.is_wide else self.gram

    @cached_property
    def tridiagonal(self) -> "Tridiagonal":
        """The smaller Gram matrix, reduced to tridiagonal form."""
        from raysweep.solvers.tridiagonal import Tridiagonal  # Loads the compiled libraries.

        return Tridiagonal(self.smaller_gram, self.is_wide)
