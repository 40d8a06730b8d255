"""Convert a study's tables to the metrics, tags and artifacts of its MLflow runs."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from raysweep.analysis.tables import Tables
from raysweep.redact import redact_text
from raysweep.report import formatting, tuning
from raysweep.report.formatting import MAX_DETAILED_CELLS, VERDICTS, Row
from raysweep.report.names import IMPLICIT_LOSS_NAMES
from raysweep.report.sample_sizes import COUNT_COLUMNS

Point = tuple[str, int, Any]  # A metric's key, step and value.
PARENT_KEY = ""  # Identifies the parent run; a child run is identified by its cell id.

# For each MLflow key suffix, its column in `summary` and in `optimum`.
_CURVE_COLUMNS = {"simulated": "mean", "twin": "twin_mean"}
_CURVE_COLUMNS |= {"theory": "theory", "own_theory": "own_theory"}
_OPTIMUM_COLUMNS = {"lam": "lam", "simulated": "risk", "twin": "twin_risk", "theory": "theory_risk"}
_COUNT_COLUMNS = {"simulated": COUNT_COLUMNS["design"], "twin": COUNT_COLUMNS["twin"]}
_LOGGED_COLUMNS = {"cell", "lam", "metric", "reference", "verdict", "reason", "replicates_needed"}
_LOGGED_COLUMNS |= {"gap", "low", "high", "predicted_gap"}
_LOGGED_COLUMNS = _LOGGED_COLUMNS.union(_CURVE_COLUMNS.values(), *_COUNT_COLUMNS.values())


@dataclass
class RunRecord:
    """The content of a run. `artifacts` maps each local file to its artifact directory."""

    points: list[Point]
    tags: dict[str, str]
    artifacts: dict[Path, str | None] = field(default_factory=dict)

    def hash_points(self) -> str:
        """Hash the points, rounded to five digits because the last ones depend on the machine."""
        rounded = sorted((key, step, f"{value:.5g}") for key, step, value in self.points)
        return compute_digest(repr(rounded).encode())

    def hash_artifacts(self) -> str:
        """Hash the contents of the artifacts, which change if `figures` is edited."""
        return compute_digest(b"".join(path.read_bytes() for path in self.artifacts))


class CellRows(NamedTuple):
    """One cell's rows of the study's tables."""

    summary: list[dict]
    gaps: list[dict]
    verdicts: list[dict]

    def select_metric(self, metric: str) -> "CellRows":
        """Return the rows of `metric`."""
        return CellRows(*([row for row in rows if row["metric"] == metric] for rows in self))


def trim_tables(tables: Tables) -> Tables:
    """Return `tables` without the large parts that are not logged."""
    changes: dict[str, Any] = {"distributions": tables.distributions[:0]}
    if len(formatting.select_requested(tables)) > MAX_DETAILED_CELLS:
        changes["summary"] = formatting.select_leading(tables, tables.summary)
        changes["gaps"] = formatting.select_leading(tables, tables.gaps)
    return replace(tables, **changes)


def rank_verdicts(verdicts: Sequence[Row]) -> tuple[int, float]:
    """Return a sort key that puts the worst verdict first, and then the largest gap."""
    keys = ((VERDICTS.index(row["verdict"]), -abs(row["gap"] or 0)) for row in verdicts)
    return min(keys, default=(len(VERDICTS), 0))


def compute_digest(content: bytes) -> str:
    """Return a 16-character hash of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def sanitize_key(name: Any) -> str:
    """Convert `name` to the characters valid in an MLflow key, except "/", which ends a section."""
    key = re.sub(r"[^\w.\- ]+|\.{2,}", "_", str(name).replace(", ", " ").replace("=", "_"))
    return key[:100].strip(". ") or "_"


def sanitize_value(value: Any) -> str:
    """Convert `value` to text without credentials and within MLflow's length limit."""
    return redact_text(str(value))[:5000]


def flatten_parameters(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Flatten nested `values` to dotted keys, omitting missing values."""
    parameters: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            parameters |= flatten_parameters(value, f"{prefix}{key}.")
        elif pd.isna(value) is not True:
            parameters[sanitize_key(f"{prefix}{key}")] = sanitize_value(value)
    return parameters


def filter_finite(points: Iterable[Point]) -> list[Point]:
    """Return the finite points as Python numbers.

    MLflow would store ∞ as 1.8e308, and a NumPy integer step as bytes.
    """
    finite = (point for point in points if point[2] is not None and math.isfinite(point[2]))
    return [(key, int(step), float(value)) for key, step, value in finite]


def list_rows(columns: Any) -> list[dict]:
    """Return the rows of a DataFrame or a mapping of columns, with only the logged columns."""
    return formatting.to_records(
        pd.DataFrame({k: columns[k] for k in columns if k in _LOGGED_COLUMNS})
    )


def _group_by_cell(table: pd.DataFrame) -> dict[str, list[dict]]:
    """Return the rows of `table` by cell id, with an empty list for any other id."""
    groups = defaultdict(list)
    for row in list_rows(table):
        groups[row["cell"]].append(row)
    return groups


def build_cell_record(cell: Row, rows: CellRows, is_detailed: bool) -> RunRecord:
    """Build the record of a child run. Unless `is_detailed`, only the leading metric has curves."""
    curve_rows = rows if is_detailed else rows.select_metric(cell["metric"])
    points = _build_curves(curve_rows, has_bands=is_detailed)
    replicate_count = max((row["replicates"] or 0 for row in curve_rows.summary), default=0)
    tags = {"replicates": str(replicate_count)}
    for row in rows.verdicts:
        tags[f"verdict.{sanitize_key(row['metric'])}.{row['reference']}"] = row["verdict"]
        if row["metric"] == cell["metric"]:
            tags[f"verdict.{row['reference']}"] = row["verdict"]
            points.append((f"worst_gap/{row['reference']}", 0, row["gap"]))
    return RunRecord(filter_finite(points), tags)


def build_study_records(tables: Tables) -> dict[str, RunRecord]:
    """Build the records of all runs by run key, without artifacts.

    The parent is first, so that the report is logged even if logging times out.
    """
    cells = formatting.list_requested(tables)
    groups = [_group_by_cell(getattr(tables, name)) for name in CellRows._fields]
    rows = {cell["cell"]: CellRows(*(group[cell["cell"]] for group in groups)) for cell in cells}
    leading = {cell["cell"]: rows[cell["cell"]].select_metric(cell["metric"]) for cell in cells}
    verdicts = [row for cell_rows in leading.values() for row in cell_rows.verdicts]
    parent = _build_parent_record(tables, cells, verdicts)
    has_one_grid = len({frozenset(row["lam"] for row in r.summary) for r in leading.values()}) == 1
    lam_key, points = "lam" if has_one_grid else None, []
    for section, cell in _select_estimator_cells(cells, leading).items():
        points += _build_curves(leading[cell["cell"]], section, lam_key, has_bands=True)
        parent.tags[f"curves.{section}"] = sanitize_value(cell["label"])
    if is_detailed := len(cells) <= MAX_DETAILED_CELLS:
        points += _build_cell_sections(tables, cells, leading, lam_key)
    parent.points += filter_finite(dict.fromkeys(points))
    records = {PARENT_KEY: parent}
    for cell in cells:
        records[cell["cell"]] = build_cell_record(cell, rows[cell["cell"]], is_detailed)
    _add_tuned_results(tables, records, is_detailed)
    return records


def _add_tuned_results(tables: Tables, records: Mapping[str, RunRecord], is_detailed: bool) -> None:
    """Add each rule's results to the child runs and, if `is_detailed`, to the parent."""
    for cell, row, metric, verdicts in tuning.iterate_tuned_results(tables):
        record, name = records[cell["cell"]], f"{row['rule']}.{sanitize_key(metric.name)}"
        values = {f"{name}.{suffix}": row[column] for suffix, column in _CURVE_COLUMNS.items()}
        for reference, verdict in verdicts.items():
            record.tags[f"verdict.tuned.{name}.{reference}"] = verdict["verdict"]
            values[f"{name}.gap_{reference}"] = verdict["gap"]
        if metric.name == cell["metric"]:
            values[f"{row['rule']}.lam"] = row["lam"]
        record.points += filter_finite((f"tuned/{key}", 0, values[key]) for key in values)
        if is_detailed:
            key = f"tuned {sanitize_key(cell['label'])} {cell['cell'][:8]}/{name}"
            records[PARENT_KEY].points += filter_finite([(key, 0, row["mean"])])


def _select_estimator_cells(cells: list[dict], rows: Mapping[str, CellRows]) -> dict[str, Row]:
    """Return each estimator's worst cell, by a section name that is the same in every study."""
    sections: dict[str, Row] = {}
    for cell in sorted(cells, key=lambda cell: rank_verdicts(rows[cell["cell"]].verdicts)):
        loss = [] if cell["loss"] in IMPLICIT_LOSS_NAMES else [cell["loss"]]
        sections.setdefault(
            " ".join(map(sanitize_key, [cell["metric"], *loss, cell["penalty"]])), cell
        )
    return sections


def _build_parent_record(tables: Tables, cells: list[dict], verdicts: list[dict]) -> RunRecord:
    """Build the parent's tags and totals. `verdicts` are on the leading metrics."""
    tags = {"command": sanitize_value(tables.command)}
    tags |= flatten_parameters(tables.versions, "version.")
    points: list[Point] = [
        ("study/cells", 0, len(cells)),
        ("study/replicates", 0, sum(cell["replicates"] for cell in cells)),
        ("study/failed_replicates", 0, sum(cell["failed"] for cell in cells)),
    ]
    for reference in {row["reference"] for row in verdicts}:
        rows = [row for row in verdicts if row["reference"] == reference]
        counts = Counter(row["verdict"] for row in rows)
        tags[f"verdict.{reference}"] = formatting.find_worst_verdict(counts)
        points += [(f"verdicts_{reference}/{verdict}", 0, counts[verdict]) for verdict in VERDICTS]
        gaps = [row["gap"] for row in rows if row["gap"] is not None]
        points.append((f"worst_gap/{reference}", 0, max(gaps, key=abs, default=None)))
    return RunRecord(filter_finite(points), tags)


def _build_cell_sections(
    tables: Tables, cells: list[dict], rows: Mapping[str, CellRows], lam_key: str | None
) -> list[Point]:
    """Build a chart section per cell for the parent, since the UI collapses the child runs."""
    name_counts = Counter(sanitize_key(cell["label"]) for cell in cells)
    optima = {row["cell"]: row for row in formatting.to_records(tables.optimum)}
    points = []
    for cell in cells:
        name, cell_rows = sanitize_key(cell["label"]), rows[cell["cell"]]
        name += f" {cell['cell']}" if name_counts[name] > 1 else ""
        points += _build_curves(cell_rows, f"{sanitize_key(cell['metric'])} {name}", lam_key)
        summary = {row["lam"]: row for row in cell_rows.summary}
        optimum, prefix = optima.get(cell["cell"], {}), f"value at best lam {name}"
        for suffix, column in _OPTIMUM_COLUMNS.items():
            row = summary.get(optimum.get("twin_lam" if suffix == "twin" else "lam"), {})
            points += _build_points(prefix, suffix, 0, optimum.get(column), row)
    return points


def _build_curves(
    rows: CellRows, section: str = "", lam_key: str | None = "lam", has_bands: bool = False
) -> list[Point]:
    """Build curves whose step is the rank of λ, and λ itself under `lam_key` for use as x axis.

    The default `section` is the name of each row's metric. `lam_key=None` puts λ in `section`.
    """
    steps = {lam: step for step, lam in enumerate(sorted({row["lam"] for row in rows.summary}))}
    points: list[Point] = [(lam_key or f"{section}/lam", step, lam) for lam, step in steps.items()]
    prefixes = {row["metric"]: section or sanitize_key(row["metric"]) for row in rows.summary}
    for row in rows.summary:
        prefix, step = prefixes[row["metric"]], steps[row["lam"]]
        for suffix, column in _CURVE_COLUMNS.items():
            points += _build_points(prefix, suffix, step, row.get(column), row)
    summary = {(row["metric"], row["lam"]): row for row in rows.summary}
    # The gap that is predicted against the twin replaces the one against the theory.
    predicted_gaps = {}
    for row in sorted(rows.gaps, key=lambda row: row["reference"] == "twin"):
        prefix, step = prefixes[row["metric"]], steps[row["lam"]]
        counts, key = summary[row["metric"], row["lam"]], f"{prefix}/gap_{row['reference']}"
        if counts["excluded"] or (row["reference"] == "twin" and counts["twin_excluded"]):
            key += "_partial"
        points.append((key, step, row["gap"]))
        points += [(f"{key}_{end}", step, row[end]) for end in ("low", "high") if has_bands]
        predicted_gaps[f"{prefix}/predicted_gap", step] = row.get("predicted_gap")
    return points + [(key, step, value) for (key, step), value in predicted_gaps.items()]


def _build_points(prefix: str, suffix: str, step: int, value: Any, row: Row) -> list[Point]:
    """Build the point of `value`. A partial mean gets its own key, and a point with its count."""
    key = f"{prefix}/{suffix}"
    included, excluded = _COUNT_COLUMNS.get(suffix, ("", ""))
    if not row.get(excluded):
        return [(key, step, value)]
    return [(f"{key}_partial", step, value), (f"{key}_count", step, row[included])]
