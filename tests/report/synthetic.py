"""Tables of a synthetic study, whose values are given by formulas."""

import hashlib
import itertools

import numpy as np
import pandas as pd

from raysweep.analysis.assemble import add_missing_columns
from raysweep.analysis.tables import Tables

KEY_COLUMNS = ["cell", "design", "covariance", "penalty", "loss", "n", "p"]
METRICS = ("estimation_risk", "prediction_risk", "objective", "support")
LAM = np.geomspace(0.05, 5, 12)
# Needs escaping in CSV, HTML, Rich markup, mathtext, LaTeX and file names.
SPECIAL_TEXT = '=1+1 <img src=x onerror="alert(1)"> [/bold] $\\frac{$ 50% a_b & ../c'
COLUMNS = {
    "verdicts": "metric reference verdict gap low high lam reason replicates_needed",
    "gaps": "metric reference lam gap low high",
    "optimum": "metric lam risk se at_edge twin_lam twin_risk twin_se theory_lam theory_risk",
    "finite_size": "metric reference lam cells limit low high slope exponent fit_p_value closes",
    "distributions": "quantity source lam level value",
    "failures": "cause count first_replicate",
    "summary": "lam metric mean se theory theory_se twin_mean twin_se own_theory "
    "replicates excluded twin_replicates twin_excluded no_minimiser",
}


def compute_theory(metric, cell, lam):
    scale = 1 + (cell["penalty"] == "ridge") + cell.get("noise.scale", 0)
    return scale * (1 + METRICS.index(metric)) * (0.1 + 0.05 * np.log(lam + 0.4) ** 2)


def compute_gap(cell):
    """Return 16% at n = 100, halved when n doubles. The elliptical design has a constant 20%."""
    return 0.2 if cell["design"] == "elliptical" else 16 / cell["n"]


def make_tables(grid=None, lam=LAM, replicates=400, metrics=METRICS, **settings):
    grid = {"design": ["functional"], "penalty": ["lasso", "ridge"], "n": [800]} | (grid or {})
    swept = tuple(key for key, values in grid.items() if len(values) > 1)
    keys = KEY_COLUMNS + [key for key in swept if key not in KEY_COLUMNS]
    cells, rows_by_table = [], {name: [] for name in COLUMNS}
    for values in itertools.product(*grid.values()):
        cell = dict(zip(grid, values, strict=True))
        cell_id = hashlib.sha256(repr(values).encode()).hexdigest()[:12]
        twin_id = f"twin of {[v for k, v in cell.items() if not k.startswith('design')]}"
        assignments = [f"{key}={cell[key]}" for key in swept if key not in ("design", "penalty")]
        cell |= {
            "cell": cell_id,
            "covariance": "identity",
            "loss": "squared",
            "p": cell["n"] // 2,
            "label": ", ".join([cell["design"], cell["penalty"], *assignments]),
            "requested": True,
            "twin_cell": cell_id if cell["design"] == "gaussian" else twin_id,
            "classes": False,
            "metric": metrics[0],
            "replicates": replicates,
            "failed": 0,
            "stopped": None,
            "no_theory": None,
            "seed": 0,
        }
        cells.append(cell)
        for table, row in _generate_rows(cell, np.asarray(lam, float), metrics):
            rows_by_table[table].append([*(cell[key] for key in keys), *row])
    frames = {
        name: pd.DataFrame(rows, columns=keys + COLUMNS[name].split())
        for name, rows in rows_by_table.items()
    }
    frames["verdicts"] = frames["verdicts"].astype({"replicates_needed": "Int64"})
    frames["cells"] = pd.DataFrame(cells)
    frames = {name: add_missing_columns(name, frame) for name, frame in frames.items()}
    defaults = {
        "name": "synthetic",
        "command": "python -m raysweep design=functional",
        "metric": metrics[0],
        "margin": 0.05,
        "precision": None,
        "figures": {},
        "versions": {"raysweep": "0.1.0"},
    }
    return Tables(swept=swept, **frames, **defaults | settings)


def _generate_rows(cell, lam_grid, metrics):
    """Yield (table name, row) for all result rows of `cell`."""
    replicates, gap = cell["replicates"], compute_gap(cell)
    one_or_nan = 1.0 if replicates else np.nan
    is_own_twin = cell["twin_cell"] == cell["cell"]
    verdict = "agrees" if gap < 0.04 else "differs" if gap > 0.06 else "inconclusive"
    reason, needed_count = ("the band crosses the margin", 1600) if gap == 0.04 else (None, None)
    counts = (replicates, 0, replicates, 0, 0)
    for metric in metrics:
        for lam in lam_grid:
            theory = compute_theory(metric, cell, lam)
            mean, se = one_or_nan * theory * (1 + gap), one_or_nan * theory * 0.005
            twin_mean = mean if is_own_twin else one_or_nan * theory
            yield "summary", (lam, metric, mean, se, theory, 0.0, twin_mean, se, np.nan, *counts)
        for reference in ("twin", "theory")[is_own_twin:] if replicates else ():
            band = (gap, gap - 0.015, gap + 0.015)
            yield "verdicts", (metric, reference, verdict, *band, lam_grid[0], reason, needed_count)
            for lam in lam_grid:
                yield "gaps", (metric, reference, lam, *band)
    values = compute_theory(metrics[0], cell, lam_grid)
    best_lam, minimum = lam_grid[values.argmin()], values.min()
    design = one_or_nan * np.array([best_lam, minimum * (1 + gap) * 1.001, minimum * 0.005])
    twin = one_or_nan * np.array([best_lam, minimum, minimum * 0.005])
    yield "optimum", (metrics[0], *design, False, *twin, best_lam, minimum)
    if not replicates:
        return
    center = compute_theory("objective", cell, best_lam)
    for quantity, source, scale in (
        ("objective", "design", 1.2),
        ("objective", "twin", 1),
        ("auxiliary_objective", "design", 2),
        ("coordinate", "design", 50),
        ("coordinate", "theory", 51),
    ):
        for level in (np.arange(40) + 0.5) / 40:
            value = center + 0.005 * scale * np.log(level / (1 - level))
            yield "distributions", (quantity, source, best_lam, level, value)
