"""A study's tables: the input of the terminal output, the figures, the report and MLflow."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

TABLE_NAMES = (
    *("cells", "summary", "verdicts", "gaps"),
    *("optimum", "finite_size", "distributions", "failures", "diagnostics", "exponents"),
    "tuned",
)
"""The attributes of `Tables` that are stored as NAME.parquet. Part of the stored format."""
SETTING_NAMES = ("name", "command", "metric", "margin", "precision", "swept", "figures", "versions")
"""The attributes of `Tables` that are stored in study.json. Part of the stored format."""


@dataclass(frozen=True, eq=False)
class Tables:
    """The tables of docs/results.md, and the settings that are needed to interpret them.

    `metric` is the leading metric of the first cell. `swept` lists the keys that vary between
    cells; each is a column of every table. `figures` holds the specifications of the experiment's
    named figures, and `versions` the versions of the installed packages. A metric's own
    margin is a column of `cells`, and replaces `margin`.
    """

    name: str
    command: str
    metric: str
    margin: float
    precision: float | None
    swept: tuple[str, ...]
    figures: dict[str, dict[str, Any]]
    versions: dict[str, str]
    cells: pd.DataFrame
    summary: pd.DataFrame
    verdicts: pd.DataFrame
    gaps: pd.DataFrame
    optimum: pd.DataFrame
    finite_size: pd.DataFrame
    distributions: pd.DataFrame
    failures: pd.DataFrame
    diagnostics: pd.DataFrame = field(default_factory=pd.DataFrame)
    exponents: pd.DataFrame = field(default_factory=pd.DataFrame)
    tuned: pd.DataFrame = field(default_factory=pd.DataFrame)
