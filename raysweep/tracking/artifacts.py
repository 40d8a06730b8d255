"""Select the files of a study's directory that its MLflow runs store."""

from collections.abc import Mapping
from pathlib import Path

from raysweep.analysis.tables import Tables
from raysweep.report import formatting
from raysweep.tracking.records import PARENT_KEY, RunRecord, rank_verdicts

_FILE_NAMES = ("report.html", "verdicts.tex", "config.yaml")
_OVERVIEW_FIGURE_NAMES = ("learning-curve", "overview")


def add_artifacts(records: Mapping[str, RunRecord], tables: Tables, directory: Path) -> None:
    """Give the parent the report and all figures, and each child the figure of its cell."""
    figures = sorted(directory.glob("figures/*.png"))
    files = [path for name in _FILE_NAMES if (path := directory / name).exists()]
    records[PARENT_KEY].artifacts = dict.fromkeys(figures, "figures") | dict.fromkeys(files)
    for cell in formatting.list_requested(tables):
        figure = directory / "figures" / f"{formatting.get_figure_name(cell)}.png"
        records[cell["cell"]].artifacts = {figure: None} if figure in figures else {}


def find_main_figure(tables: Tables, directory: Path) -> str | None:
    """Return the parent's artifact that shows the worst cell, or else the one of all cells."""
    groups = formatting.group_verdicts(tables)
    cells = sorted(
        formatting.list_requested(tables),
        key=lambda c: rank_verdicts(list(groups.get((c["cell"], c["metric"]), {}).values())),
    )
    names = [*map(formatting.get_figure_name, cells), *_OVERVIEW_FIGURE_NAMES]
    paths = (f"figures/{name}.png" for name in names)
    return next((path for path in paths if (directory / path).exists()), None)
