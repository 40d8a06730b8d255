"""The limits of the standard algorithms' accuracy. This module does not import Numba."""

MAX_NORM_RATIO = 1e4
"""Above this ratio of column norms, the error of the standard SVD exceeds the small columns."""

MAX_CONDITION_NUMBER = 1e9
"""Up to this condition number of XᵀX + μ, its rounding error changes β by less than 1e-6 of ‖β‖."""
