"""Export the summary as CSV and the verdicts as a LaTeX table."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raysweep.analysis.tables import Tables
from raysweep.report import formatting
from raysweep.report.latex import escape_latex
from raysweep.report.specs import REFERENCES


def write_csv(tables: Tables, path: Path) -> None:
    """Write the summary table to `path`."""
    table = pa.Table.from_pandas(tables.summary, preserve_index=False)
    columns = [_escape_formulas(column) for column in table.columns]
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    with path.open("wb") as file:
        pyarrow.csv.write_csv(pa.table(columns, names=names), file)


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    return pc.replace_substring_regex(column.cast(pa.string()), r"^(\s*[=+\-@]|[\t\r])", r"'\1")


def write_latex(tables: Tables, path: Path) -> None:
    """Write a `tabular` of each cell's verdicts for its leading metric. It needs no package."""
    verdicts = formatting.group_verdicts(tables)
    band_heading = "worst gap [95% band]"
    table = [["cell", "metric", "against twin", band_heading, "against theory", band_heading]]
    for cell in formatting.list_requested(tables):
        metric = formatting.get_cell_metric(cell)
        table.append([cell["label"], metric.label])
        for reference in REFERENCES:
            row = verdicts.get((cell["cell"], metric.name), {}).get(reference)
            table[-1] += [row["verdict"], formatting.format_band(row, metric)] if row else ["–", ""]
    header, *body = (" & ".join(map(escape_latex, fields)) + r" \\" for fields in table)
    command = formatting.to_single_line(tables.command)
    metrics = map(formatting.get_cell_metric, formatting.list_requested(tables))
    margins = " or ".join(dict.fromkeys(f"{m.get_margin(tables.margin):g}" for m in metrics))
    lines = [
        f"% Margin of agreement: {margins}. Command: {command}",
        r"\begin{tabular}{lllrlr}",
        *(r"\hline", header, r"\hline", *body, r"\hline"),
        r"\end{tabular}",
    ]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", errors="backslashreplace")
