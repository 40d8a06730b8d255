"""The rows of `tuned` as text, for the terminal, the report and MLflow."""

from collections.abc import Iterator
from typing import NamedTuple

from raysweep.analysis.tables import Tables
from raysweep.analysis.tuning_metrics import REGRET_NAME, create_regret_metric
from raysweep.metrics import Metric
from raysweep.metrics.margins import find_margin
from raysweep.report import formatting, names
from raysweep.report.formatting import Row, format_estimate, format_number
from raysweep.report.specs import REFERENCES

MAX_EDGE_FRACTION = 0.1
"""A rule that selects an end of the grid more often than this gets a note."""


class TunedResult(NamedTuple):
    """A row of `tuned`. `verdicts` has rows like those of the table `verdicts`, by reference."""

    cell: Row
    row: Row
    metric: Metric
    verdicts: dict[str, Row]

    def format_value(self, column: str = "mean") -> str:
        """Format the column "mean", "twin_mean" or "theory", with its standard error."""
        if self.row[column] is None:
            return "–"
        se = None if column == "theory" else self.row[column.replace("mean", "se")]
        return format_estimate(self.row[column], se)

    def format_position(self) -> str:
        """Format the mean selected λ, or without replicates the theory's, as " at λ = 0.5"."""
        lam = self.row["theory_lam"] if self.row["lam"] is None else self.row["lam"]
        return "" if lam is None else names.format_position(self.cell, format_number(lam))


def iterate_tuned_results(tables: Tables) -> Iterator[TunedResult]:
    """Yield the leading metric and the regret of each cell and rule."""
    if tables.tuned.empty:
        return
    cells = formatting.index_cells(tables)
    for row in formatting.to_records(tables.tuned):
        cell = cells[row["cell"]]
        if row["metric"] not in (cell["metric"], REGRET_NAME):
            continue
        metric = formatting.get_cell_metric(cell)
        if row["metric"] == REGRET_NAME:
            metric = create_regret_metric(metric, find_margin(cell, REGRET_NAME))
        verdicts: dict[str, Row] = {
            name: {key.removeprefix(f"{name}_"): row[key] for key in row if key.startswith(name)}
            for name in REFERENCES
            if row[f"{name}_verdict"]
        }
        yield TunedResult(cell, row, metric, verdicts)


def describe_tuning(tables: Tables) -> list[str]:
    """Return sentences on regrets that differ, and on rules that often select an end of `lam`."""
    regrets = [item for item in iterate_tuned_results(tables) if item.row["metric"] == REGRET_NAME]
    sentences = []
    differing = [
        f"{item.row['rule']} for {item.cell['label']}"
        for item in regrets
        if item.row["twin_verdict"] == "differs"
    ]
    if differing:
        sentences.append(
            f"The regret differs from the twin's: {formatting.format_values(differing)}."
        )
    at_edge = [
        f"{item.row['rule']} for {item.cell['label']} ({item.row['edge_fraction']:.0%})"
        for item in regrets
        if (item.row["edge_fraction"] or 0) > MAX_EDGE_FRACTION and names.has_path(item.cell)
    ]
    if at_edge:
        sentences.append(
            "Many replicates select an end of the grid, so a wider lam may change the result: "
            f"{formatting.format_values(at_edge)}."
        )
    return sentences
