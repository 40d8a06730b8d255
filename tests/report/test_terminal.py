import dataclasses
import io

import pandas as pd
from report.synthetic import SPECIAL_TEXT, make_tables
from rich.console import Console

from raysweep.report import terminal


def render_lines(tables):
    output = io.StringIO()
    terminal.print_results(tables, Console(file=output, width=30))
    return output.getvalue().splitlines()


def find_line(lines, text):
    return " ".join(next(line for line in lines if text in line).split())


def test_terminal_lines_are_not_wrapped():
    tables = make_tables({"design": ["functional", "gaussian"], "n": [100, 400, 800]})
    lines = render_lines(tables)
    assert sum("theory: " in line for line in lines) == 12
    assert find_line(lines, "functional, lasso, n=800") == (
        "functional, lasso, n=800 twin: agrees +2.0% [+0.5%, +3.5%] "
        "theory: agrees +2.0% [+0.5%, +3.5%]"
    )
    assert "twin: itself theory: differs +16.0%" in find_line(lines, "gaussian, ridge, n=100")
    assert find_line(lines, "functional, ridge, n=400").endswith(
        "(the band crosses the margin; needs about 1,600 replicates)"
    )
    assert "support (twin and theory; 4 of 12 cells)" in find_line(lines, "Other metrics")


def test_terminal_gap_of_fraction_is_absolute():
    lines = render_lines(make_tables(metrics=("support",)))
    assert "agrees +0.020 [+0.005, +0.035]" in lines[1]


def test_terminal_shows_best_lam_without_replicates():
    lines = render_lines(make_tables(replicates=0, lam=[0.1, 0.6, 2]))
    assert find_line(lines, "ridge") == "functional, ridge theory 0.2 at λ = 0.6"
    assert not any("twin" in line for line in lines)


def test_terminal_notes_cover_theory_precision_failures_and_finite_size():
    tables = make_tables({"n": [100, 200, 400], "penalty": ["lasso"]}, precision=0.01)
    cell_ids = list(tables.cells["cell"])
    fit = {"cell": cell_ids[2], "metric": "estimation_risk", "reference": "twin", "lam": 0.05}
    fit |= {"cells": ",".join(cell_ids), "limit": 0.001, "low": -0.01, "high": 0.012}
    tables = dataclasses.replace(
        tables,
        cells=tables.cells.assign(
            stopped=["precision", "cap", "failures"], no_theory=["it is not convex", None, None]
        ),
        failures=pd.DataFrame(
            [
                {
                    "cell": cell_ids[2],
                    "cause": "solver error\n\x1b[2J[/red]",
                    "count": 8,
                    "first_replicate": 0,
                }
            ]
        ),
        finite_size=pd.DataFrame([fit | {"fit_p_value": 0.5, "closes": "yes"}]),
    )
    lines = render_lines(tables)
    assert "No theory for functional, lasso, n=100: it is not convex." in lines
    assert "in 1 of 3 cells (functional, lasso, n=200)" in find_line(lines, "cap on replicates")
    assert find_line(lines, "8 replicates failed and the cell was stopped").endswith(
        "solver error [2J[/red]"
    )
    assert find_line(lines, "as n grows").startswith(
        "functional, lasso: the gap to the twin closes as n grows (limit +0.1% [-1.0%, +1.2%]"
    )


def test_terminal_label_is_not_parsed_as_markup():
    assert SPECIAL_TEXT in render_lines(make_tables({"design": [SPECIAL_TEXT]}))[1]
