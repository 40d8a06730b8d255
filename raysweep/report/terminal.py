"""Print a study's results: one line of verdicts per cell, followed by notes."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from raysweep.analysis.tables import Tables
from raysweep.metrics import Metric
from raysweep.report import explanations, findings, formatting, names, subject, tuning
from raysweep.report.formatting import Row, get_cell_metric, to_single_line
from raysweep.report.specs import REFERENCES

_VERDICT_STYLES = {"agrees": "bold green", "differs": "bold red", "inconclusive": "bold yellow"}
_MAX_NOTES = 12


def print_results(tables: Tables, console: Console) -> None:
    """Print the results. No line is wrapped or truncated, and no text is parsed as markup."""
    cells = formatting.list_requested(tables)
    notes = _truncate_notes(findings.describe_missing_theory(tables))
    if formatting.is_simulated(tables):
        lines = _format_verdict_table(tables, cells)
        notes = [
            *_truncate_notes(explanations.describe_causes(tables)),
            *explanations.describe_remedies(tables),
            *explanations.describe_small_gaps(tables),
            *findings.describe_other_metrics(tables),
            *tuning.describe_tuning(tables),
            *notes,
        ]
        notes += _truncate_notes(findings.describe_partial_means(tables))
        notes += findings.describe_precision(tables)
        notes += _truncate_notes(findings.describe_finite_size(tables))
        notes += _truncate_notes(explanations.describe_exponents(tables))
        has_best_lam = any(get_cell_metric(cell).has_best_lam for cell in cells)
        if has_best_lam and len(cells) <= _MAX_NOTES and formatting.has_lam_paths(tables.summary):
            lines += [Text(), *_format_optimum_table(tables, cells)]
    else:
        lines = _format_optimum_table(tables, cells)
    lines += _format_tuned_table(tables)
    lines = [*map(Text, _truncate_notes(subject.describe_data(tables.cells))), *lines]
    notes = _truncate_notes(explanations.describe_null_results(tables)) + notes
    if notes:
        lines += [Text(), *map(Text, notes)]
    if failures := findings.describe_failures(tables):
        lines += [Text(), *(Text(line, "red") for line in _truncate_notes(failures))]
    console.print(Text("\n").join(lines), soft_wrap=True)


def _format_verdict_table(tables: Tables, cells: list[dict]) -> list[Text]:
    all_verdicts = formatting.group_verdicts(tables)
    has_mixed_metrics = len({cell["metric"] for cell in cells}) > 1
    table = []
    for cell in cells:
        verdicts = all_verdicts.get((cell["cell"], cell["metric"]), {})
        label = cell["label"] + (f" ({get_cell_metric(cell).label})" if has_mixed_metrics else "")
        metric = get_cell_metric(cell)
        fields = [_format_verdict(cell, name, verdicts.get(name), metric) for name in REFERENCES]
        table.append([Text(to_single_line(label)), *fields, Text(_format_reasons(verdicts), "dim")])
    path_name = names.get_path_name(tables.cells)
    gap = f"worst gap over {path_name}" if formatting.has_lam_paths(tables.summary) else "gap"
    margin = formatting.format_margin(tables)
    return _format_table(f"{_format_metric_names(cells)}: {gap} [95% band], margin {margin}", table)


def _format_reasons(verdicts: dict[str, Row]) -> str:
    """Join the reasons for one cell's verdicts. A reason common to all of them appears once."""
    reasons = {key: formatting.list_reasons(verdicts[key]) for key in REFERENCES if key in verdicts}
    first_reasons = next(iter(reasons.values()), [])
    common = [text for text in first_reasons if all(text in texts for texts in reasons.values())]
    specific = {key: [text for text in reasons[key] if text not in common] for key in reasons}
    parts = common + [f"{key}: {', '.join(texts)}" for key, texts in specific.items() if texts]
    return f"({'; '.join(parts)})" if parts else ""


def _format_verdict(cell: Row, reference: str, row: Row | None, metric: Metric) -> Text:
    if row is None:
        is_own_twin = reference == "twin" and cell["twin_cell"] == cell["cell"]
        return Text(f"{reference}: {'itself' if is_own_twin else 'none'}", "dim")
    verdict, band = row["verdict"], formatting.format_band(row, metric)
    return Text.assemble(f"{reference}: ", (verdict, _VERDICT_STYLES[verdict]), f" {band}".rstrip())


def _format_optimum_table(tables: Tables, cells: list[dict]) -> list[Text]:
    optima = findings.describe_optima(tables)
    pairs = [(to_single_line(cell["label"]), optima.get(cell["cell"]) or "none") for cell in cells]
    table, conversions = [], findings.describe_conversions(tables)
    for cell, (label, optimum) in zip(cells, pairs, strict=True):
        table.append([Text(label), Text(optimum)])
        if explanations.is_table(cell) and cell["cell"] in conversions:
            table.append([Text(), Text(conversions[cell["cell"]], "dim")])
    path_name = names.get_path_name(tables.cells)
    return _format_table(f"{_format_metric_names(cells)} at the best {path_name}", table)


def _format_tuned_table(tables: Tables) -> list[Text]:
    """Return the lines of each rule's leading metric and regret, for the first cells."""
    results = list(tuning.iterate_tuned_results(tables))
    cell_ids = list(dict.fromkeys(result.cell["cell"] for result in results))
    shown = [result for result in results if result.cell["cell"] in cell_ids[:_MAX_NOTES]]
    if not shown:
        return []
    table, is_simulated = [], formatting.is_simulated(tables)
    for result in shown:
        cell, row, metric, verdicts = result
        is_leading = metric.name == cell["metric"]
        label = to_single_line(cell["label"]) * (is_leading and row["rule"] == shown[0].row["rule"])
        value = result.format_value("mean" if is_simulated else "theory")
        value = value + result.format_position() if is_leading else f"{metric.label} {value}"
        table.append([Text(label), Text(row["rule"] * is_leading), Text(value)])
        if is_simulated:
            table[-1] += [
                _format_verdict(cell, key, verdicts.get(key), metric) for key in REFERENCES
            ]
            table[-1].append(Text(_format_reasons(verdicts), "dim"))
    metric_names = _format_metric_names([result.cell for result in shown])
    heading = f"{metric_names} at the {names.get_path_name(tables.cells)} that each rule selects"
    if is_simulated:
        margin = formatting.format_margin(tables, (result.metric for result in shown))
        heading += f": gap [95% band], margin {margin}"
    lines = [Text(), *_format_table(heading, table)]
    if len(shown) < len(results):
        lines.append(Text(f"  The report has all {len(cell_ids):,} cells."))
    return lines


def _format_metric_names(cells: Sequence[Row]) -> str:
    text = " or ".join(dict.fromkeys(to_single_line(get_cell_metric(cell).label) for cell in cells))
    return text[:1].upper() + text[1:]


def _format_table(heading: str, table: list[list[Text]]) -> list[Text]:
    """Return `heading` and the rows of `table`, with the columns padded to equal widths."""
    widths = [max(text.cell_len for text in column) for column in zip(*table, strict=True)]
    lines = [Text(heading, "bold")]
    for row in table:
        for text, width in zip(row[:-1], widths, strict=False):
            text.pad_right(width - text.cell_len)
        lines.append(Text("  ").join([Text(), *row]))
        lines[-1].rstrip()
    return lines


def _truncate_notes(notes: list[str]) -> list[str]:
    if len(notes) <= _MAX_NOTES + 1:
        return notes
    return [*notes[:_MAX_NOTES], f"The report has {len(notes) - _MAX_NOTES:,} more of these."]
