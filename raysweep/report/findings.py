"""Sentences that summarise a study, for the terminal and the HTML report."""

from collections import Counter

from raysweep.analysis.tables import Tables
from raysweep.metrics import get_metric
from raysweep.metrics.user import UserMetric
from raysweep.report import formatting, names, sample_sizes
from raysweep.report.explanations import is_table
from raysweep.report.formatting import Row, format_number, format_values, to_single_line
from raysweep.report.specs import REFERENCES

_VERDICT_VERBS = {"agrees": "agrees", "differs": "differs", "inconclusive": "is inconclusive"}
_CLOSURE_VERBS = {"yes": "closes", "no": "does not close", "unclear": "may or may not close"}


def describe_verdicts(tables: Tables) -> list[str]:
    """Return, for each reference, how many cells have each verdict in their leading metric."""
    leading_verdicts = formatting.select_leading(tables, tables.verdicts)
    sentences = []
    for reference, name in (("twin", names.get_twin_label(tables.cells)), ("theory", "theory")):
        verdicts = leading_verdicts[leading_verdicts["reference"] == reference]
        counts = Counter(verdicts["verdict"])
        metrics = " or ".join(get_metric(metric).label for metric in verdicts["metric"].unique())
        clauses = [
            f"{verb} in {_format_cell_count(counts[verdict], len(verdicts))}"
            for verdict, verb in _VERDICT_VERBS.items()
            if counts[verdict]
        ]
        if clauses:
            predicate = " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
            sentences.append(f"Against the {name}, the {metrics} {predicate}.")
    closures = formatting.select_leading(tables, tables.finite_size).query("reference == 'twin'")
    if count := int((closures["closes"] == "no").sum()):
        scope = (
            "" if count == len(closures) else f" in {count} of {len(closures)} sequences of cells"
        )
        sentences.insert(0, f"The gap to the twin does not close as n grows{scope}.")
    return sentences


def describe_other_metrics(tables: Tables) -> list[str]:
    """Return a sentence on the non-leading metrics that differ, if there are any."""
    cell_count, labels = len(formatting.select_requested(tables)), _get_labels(tables)
    others = tables.verdicts.drop(formatting.select_leading(tables, tables.verdicts).index)
    cells, clauses = formatting.index_cells(tables), []
    for metric, verdicts in others[others["verdict"] == "differs"].groupby("metric", sort=False):
        cell_ids = verdicts["cell"].unique()
        is_single = len(cell_ids) == 1 < cell_count
        scope = labels[cell_ids[0]] if is_single else _format_cell_count(len(cell_ids), cell_count)
        references = " and ".join(name for name in REFERENCES if name in set(verdicts["reference"]))
        definition = formatting.get_cell_metric(cells[cell_ids[0]], str(metric))
        if definition.margin:  # The heading states only the leading metric's margin.
            scope += f"; margin {formatting.format_margin(tables, [definition])}"
        clauses.append(f"{definition.label} ({references}; {scope})")
    return [f"Other metrics that differ: {', '.join(clauses)}."] if clauses else []


def describe_missing_theory(tables: Tables) -> list[str]:
    """Return one sentence for each reason why cells have no theory."""
    cells = formatting.select_requested(tables)
    sentences = []
    for reason, labels in cells.groupby("no_theory", sort=False)["label"]:
        scope = "" if len(labels) == len(cells) else f" for {format_values(labels)}"
        sentences.append(f"No theory{scope}: {to_single_line(reason).rstrip('.')}.")
    return sentences


def describe_precision(tables: Tables) -> list[str]:
    """Return which cells reached `precision`, and which reached the replicate cap first."""
    if tables.precision is None:
        return []
    cells, target = formatting.select_requested(tables), f"{100 * tables.precision:g}%"
    sentences = []
    if len(counts := cells["replicates"][cells["stopped"].isin(["precision"])]):
        scope = _format_cell_count(len(counts), len(cells))
        count_range = f"{formatting.format_range(counts.min(), counts.max())} replicates"
        sentences.append(f"The precision of {target} was reached in {scope}, with {count_range}.")
    if len(labels := cells["label"][cells["stopped"].isin(["cap"])]):
        sentences.append(
            f"The cap on replicates came before the precision of {target} in "
            f"{_format_cell_count(len(labels), len(cells))} ({format_values(labels)}). "
            "Increase replicates to continue."
        )
    return sentences


def describe_failures(tables: Tables) -> list[str]:
    """Return a sentence for each cell and cause of failed replicates."""
    labels = _get_labels(tables)
    aborted_ids = set(tables.cells["cell"][tables.cells["stopped"].isin(["failures"])])
    return [
        f"{labels[row['cell']]}: {formatting.format_quantity(row['count'], 'replicate')} failed"
        f"{' and the cell was stopped' if row['cell'] in aborted_ids else ''} "
        f"(cell {row['cell']}, first at replicate {row['first_replicate']}): "
        f"{to_single_line(row['cause'])}"
        for row in formatting.to_records(tables.failures)
    ]


def describe_partial_means(tables: Tables) -> list[str]:
    """Return a sentence with the replicate counts for each cell that has partial means."""
    summary = formatting.select_leading(tables, sample_sizes.get_summary(tables))
    partial = summary[(summary["excluded"] > 0) | (summary["twin_excluded"] > 0)]
    labels, cells = _get_labels(tables), formatting.index_cells(tables)
    sentences = []
    for cell_id, cell_rows in partial.groupby("cell", sort=False):
        lam = cell_rows["lam"]
        upper = f" to {format_number(lam.max())}" if len(lam) > 1 else ""
        position = names.format_position(cells[cell_id], format_number(lam.min()) + upper)
        sentences.append(
            f"{labels[cell_id]}: means{position} cover only the "
            f"replicates that have a fit ({sample_sizes.describe_counts(cell_rows)})."
        )
    return sentences


def describe_finite_size(tables: Tables) -> list[str]:
    """Return whether the leading metric's gap closes as n grows, for each extrapolation."""
    cells = formatting.index_cells(tables)
    sentences = []
    for fit in formatting.to_records(formatting.select_leading(tables, tables.finite_size)):
        cell = cells[fit["cell"]]
        sizes = ", ".join(str(cells[cell_id]["n"]) for cell_id in fit["cells"].split(","))
        limit = formatting.format_band(
            {**fit, "gap": fit["limit"]}, formatting.get_cell_metric(cell)
        )
        p_value = "" if fit["fit_p_value"] is None else f", fit p = {fit['fit_p_value']:.2g}"
        sentences.append(
            f"{get_family_label(cell)}: the gap to the {fit['reference']} "
            f"{_CLOSURE_VERBS[fit['closes']]} as n grows (limit {limit or 'unknown'} "
            f"from n = {sizes}{names.format_position(cell, format_number(fit['lam']))}{p_value})."
        )
    return sentences


def get_family_label(cell: Row) -> str:
    """Return the label of `cell` without n and p."""
    parts = to_single_line(cell["label"]).split(", ")
    return ", ".join(part for part in parts if not part.startswith(("n=", "p=")))


def describe_optima(tables: Tables) -> dict[str, str]:
    """Return, by cell id, the best λ and the value there, simulated and predicted."""
    summary = formatting.select_leading(tables, sample_sizes.get_summary(tables))
    counts = summary[["cell", "lam", "replicates", "excluded"]]
    optima = tables.optimum.merge(counts, on=["cell", "lam"], how="left")
    cells = formatting.index_cells(tables)
    return {
        optimum["cell"]: _describe_optimum(optimum, cells[optimum["cell"]])
        for optimum in formatting.to_records(optima)
    }


def _describe_optimum(optimum: Row, cell: Row) -> str:
    clauses = []
    if optimum["lam"] is not None and optimum["risk"] is not None:
        value = formatting.format_estimate(optimum["risk"], optimum["se"])
        prefix = "least " if isinstance(formatting.get_cell_metric(cell), UserMetric) else ""
        position = names.format_position(cell, format_number(optimum["lam"]))
        clauses.append(f"{prefix}{value}{position}")
        if counts := sample_sizes.format_count(optimum["replicates"], optimum["excluded"]):
            clauses[0] += f" over {counts} replicates"
    if optimum["theory_lam"] is not None:
        value, lam = format_number(optimum["theory_risk"], 4), format_number(optimum["theory_lam"])
        clauses.append(f"theory {value}{names.format_position(cell, lam)}")
    if clauses and optimum["at_edge"] and names.has_path(cell):
        clauses[0] += " (edge of the grid)"
    if clauses and optimum["null_risk"] is not None:
        clauses.append(f"null estimator {format_number(optimum['null_risk'], 4)}")
    return ", ".join(clauses)


def describe_conversions(tables: Tables) -> dict[str, str]:
    """Return, by cell id, the best λ as scikit-learn's and glmnet's parameters."""
    columns = {"sklearn_parameters": "scikit-learn", "glmnet_parameters": "glmnet"}
    conditions = {
        cell["cell"]: " (on X and y as preprocessed by design.table, standardised by default)"
        for cell in formatting.to_records(tables.cells)
        if is_table(cell)
    }
    return {
        row["cell"]: "; ".join(f"{name}: {row[key]}" for key, name in columns.items() if row[key])
        + conditions.get(row["cell"], "")
        for row in formatting.to_records(tables.optimum)
        if any(row[key] for key in columns)
    }


def _format_cell_count(count: int, total: int) -> str:
    if count == total:
        return {1: "the one cell", 2: "both cells"}.get(total, f"all {total:,} cells")
    return f"{count:,} of {total:,} cells"


def _get_labels(tables: Tables) -> dict[str, str]:
    return {
        cell["cell"]: to_single_line(cell["label"]) + ("" if cell["requested"] else " (a twin)")
        for cell in formatting.to_records(tables.cells[["cell", "label", "requested"]])
    }
