"""The design that draws rows from a user's table, and its Gaussian twin.

In formulas, N is the table's number of rows.
"""

import math
import os
from dataclasses import dataclass
from typing import Any

from raysweep import validation
from raysweep.errors import InputError
from raysweep.hashing.version import get_id_version
from raysweep.model.designs.base import Design
from raysweep.model.designs.rotation import MAX_CACHED_BYTES
from raysweep.model.designs.table_population import (
    RotatedTablePopulation,
    TableArrays,
    TablePopulation,
    rotate_once,
    select_columns,
)
from raysweep.model.parameters import ModelParameters
from raysweep.model.population import Population
from raysweep.readers.bundled import BUNDLED_PREFIX, load_bundled_frame
from raysweep.readers.options import ReadOptions
from raysweep.readers.standardised import read_standardised_table, standardise_data

MIN_EXPECTED_UNSEEN_ROWS = 25
"""With replacement, a replicate then leaves no row for testing with a probability of e⁻²⁵."""


class Table(Design):
    """A design whose rows are drawn at random from your data. The other rows are the test set.

    Each column is centred and scaled to variance 1, and so is a numeric target.

    Args:
        data: A DataFrame, a 2-D array or the path of a file, with one row per sample.
        target: The outcome: the name of a column, or an array with one value per row. With two
            distinct values it gives class labels. If None, labels are simulated.
        replace: Whether to draw rows with replacement.
        **options: The other [`design.table` keys](data.md), such as `positive`, `columns`,
            `drop`, `missing` and `min_frequency`.
    """

    name = "table"
    has_intrinsic_covariance = is_finite_table = True
    column_count: int

    def __init__(
        self, data: Any, target: Any = None, *, replace: bool = False, **options: Any
    ) -> None:
        self.replace = validation.validate_bool("replace", replace)
        is_column = target is None or isinstance(target, str | int)
        read_options = ReadOptions(
            config_key="design.table", target=target if is_column else None, **options
        )
        self.path = os.fspath(data) if isinstance(data, str | os.PathLike) else None
        if self.path is None:
            self.contents = standardise_data(data, read_options, None if is_column else target)
        elif not is_column:
            raise InputError("With a file, target must be the name of a column.")
        elif self.path.startswith(BUNDLED_PREFIX):
            frame = load_bundled_frame(self.path, read_options.target)
            self.contents = standardise_data(frame, read_options)
        else:
            self.contents = read_standardised_table(self.path, read_options)
        self.table_row_count, self.column_count = self.contents.values.shape
        self.has_target = self.contents.target is not None
        self.has_beta, self.has_class_labels = not self.has_target, self.contents.has_classes
        self.default_sample_count = min(max(self.table_row_count // 2, 1), 500)
        self.target_name, self._digest = self.contents.target_name, self.contents.digest
        self.is_from_first_release = get_id_version() == 1

    def __getstate__(self) -> dict[str, Any]:
        # Workers receive the values only through a population, which has just the columns in use.
        return {key: value for key, value in vars(self).items() if key != "contents"}

    def __deepcopy__(self, memo: dict[int, Any]) -> "Table":
        return self

    def __repr__(self) -> str:
        return f"raysweep.Table({repr(self.path) if self.path else '…'}, {self.target_name!r})"

    def identity(self) -> object:
        # Release 0.1.0 included training rows in the test set, so none of its cells is reused.
        sampling = () if self.is_from_first_release else ({"replace": self.replace},)
        return self.name, self._digest, *sampling

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.identity() == other.identity()

    def __hash__(self) -> int:
        return hash(self._digest)

    @property
    def twin_design(self) -> Design:
        return GaussianTable(self)

    @property
    def _label(self) -> str:
        return self.path or "the table"

    def get_derived_parameters(self, p: int) -> dict[str, Any]:
        return {"path": self.path, "table_rows": self.table_row_count, "target": self.target_name}

    def get_notes(self) -> tuple[str, ...]:
        return (" ".join((f"{self.path or 'Table'}:", *self.contents.notes)),)

    def has_unseen_rows(self, n: int) -> bool:
        N = self.table_row_count
        return n < N or N * math.exp(-n / N) >= MIN_EXPECTED_UNSEEN_ROWS

    def get_positive_fraction(self, n: int) -> float:
        target = self.contents.target
        return 0.5 if target is None else float((target > 0).mean())

    def validate_parameters(self, parameters: ModelParameters) -> None:
        n, N = parameters.n, self.table_row_count
        if parameters.p > self.column_count:
            raise InputError(
                f"p = {parameters.p:,}, but {self._label} has {self.column_count:,} usable "
                f"column(s). Set p={self.column_count} or less, or a smaller ratio."
            )
        if n >= N and not self.replace:
            raise InputError(
                f"n = {n:,} leaves none of the {N:,} rows of {self._label} for testing. Set n "
                f"below {N:,}, or design.table.replace=true to draw rows with replacement."
            )
        if self.has_target and not self.has_unseen_rows(n):
            raise InputError(
                f"n = {n:,} draws could include all {N:,} rows of {self._label}, and leave none "
                "for testing. Set a smaller n."
            )

    def estimate_extra_bytes(self, parameters: ModelParameters) -> int:
        return 16 * self.table_row_count * parameters.p

    def get_arrays(self, p: int) -> TableArrays:
        """Return the first `p` columns, their covariance and the target."""
        return select_columns(self.contents, p)

    def create_population(self, parameters: ModelParameters) -> Population:
        return TablePopulation(parameters, self.get_arrays(parameters.p), self.replace)


@dataclass(unsafe_hash=True)
class GaussianTable(Design):
    """Rows drawn from Gaussian tables with the row count, mean and covariance of `table`.

    Independent Gaussian rows are not a valid twin, because a finite table has a different risk.
    """

    name = "gaussian_table"
    has_intrinsic_covariance = True
    table: Table

    def __post_init__(self) -> None:
        self.copy_capabilities(self.table)

    def identity(self) -> object:
        return self.name, {"table": self.table}

    @property
    def twin_design(self) -> Design:
        return self

    def get_derived_parameters(self, p: int) -> dict[str, Any]:
        return self.table.get_derived_parameters(p)

    def has_unseen_rows(self, n: int) -> bool:
        return self.table.has_unseen_rows(n)

    def estimate_extra_bytes(self, parameters: ModelParameters) -> int:
        table_bytes = 8 * self.table.table_row_count * parameters.p
        return 4 * table_bytes + min(32 * table_bytes, MAX_CACHED_BYTES)

    def create_population(self, parameters: ModelParameters) -> Population:
        arrays, replace = self.table.get_arrays(parameters.p), self.table.replace
        if self.table.is_from_first_release:  # Its replicates all used one rotation.
            return TablePopulation(parameters, rotate_once(arrays, parameters.seed), replace)
        return RotatedTablePopulation(parameters, arrays, replace)


def read_table(path: str | None = None, **options: Any) -> Table:
    """Create the design from the keys under `design.table`."""
    if path is None:
        raise InputError("design=table needs a file. Add design.table.path=FILE.")
    return Table(str(path), **options)
