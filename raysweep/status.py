"""The status of a fit or a prediction at one λ, shared by the solvers, the theory and the store."""

from enum import StrEnum


class Status(StrEnum):
    """How the computation at one λ ended. The values are stored in Parquet."""

    OK = "ok"
    NO_MINIMISER = "no_minimiser"
    NOT_CONVERGED = "not_converged"
    FAILED = "failed"

    @property
    def code(self) -> int:
        """The integer that represents the status in arrays; it increases with severity."""
        return _CODES[self]


_CODES = {status: code for code, status in enumerate(Status)}
