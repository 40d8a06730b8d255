"""`compare`: several studies in one table and one figure."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import pandas as pd

from raysweep import validation
from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.report import formatting, sample_sizes
from raysweep.report.specs import OPTION_KEYS, REFERENCES
from raysweep.study.cells import KEY_COLUMNS
from raysweep.study.study import Study, load

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MERGED_TABLE_NAMES = (
    *("cells", "summary", "verdicts", "gaps"),
    *("optimum", "finite_size", "distributions"),
)
_OPTIMUM_COLUMNS = ["lam", "risk", "se", "twin_risk", "theory_risk"]
_VERDICT_COLUMNS = ["verdict", "gap", "low", "high"]
_MAX_NAME_KEYS = 3


def _expose_table(name: str) -> Any:
    return property(
        lambda comparison: _restore_ids(getattr(comparison._tables, name)),
        doc=f"The studies' `{name}`, with the column `study`.",
    )


class Comparison:
    """Several studies side by side, as returned by `compare`."""

    cells = _expose_table("cells")
    summary = _expose_table("summary")
    verdicts = _expose_table("verdicts")
    gaps = _expose_table("gaps")
    optimum = _expose_table("optimum")

    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table.to_html(max_rows=pd.get_option("display.max_rows"))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per study and requested cell, with its leading metric's optimum and verdicts."""
        tables = self._tables
        keys = dict.fromkeys(["study", "cell", *KEY_COLUMNS, *tables.swept])
        table = formatting.select_requested(tables)[[*keys, "metric", "replicates", "margin"]]
        cells = formatting.list_requested(tables)
        table = table.assign(
            margin=[formatting.get_cell_metric(c).get_margin(c["margin"]) for c in cells]
        )
        table = table.join(tables.optimum.set_index("cell")[_OPTIMUM_COLUMNS], on="cell")
        verdicts = formatting.select_leading(tables, tables.verdicts).set_index("cell")
        for reference in REFERENCES:
            columns = verdicts[verdicts["reference"] == reference][_VERDICT_COLUMNS]
            table = table.join(columns.add_prefix(f"{reference}_"), on="cell")
        return _restore_ids(table).reset_index(drop=True)

    def plot(
        self,
        metric: str | None = None,
        x: str | None = None,
        hue: str | None = None,
        col: str | None = None,
        **options: Any,
    ) -> "Figure":
        """Draw the studies in one figure, in which `study` is a key like any swept key.

        Args:
            metric: The metric to draw. The default is a leading metric that all studies have.
            x: "lam", "study" or a key that varies, for the horizontal axis.
            hue: The key whose values get different colours. The default is "study".
            col: The key whose values get different panels.
            **options: The other [figure options](report.md) of `Study.plot`.

        Returns:
            The Matplotlib figure.
        """
        from raysweep.report.plot import plot_metric

        return plot_metric(self._tables, metric, x, hue, col, **options)


def compare(
    *studies: Study | str | os.PathLike[str], names: Sequence[str] | None = None
) -> Comparison:
    """Put studies in one table and one figure. Their keys, λ grids and metrics may differ.

    Args:
        *studies: Two or more studies, or paths that `load` opens.
        names: A distinct name for each study. The default is the study's name or, where names
            coincide, the settings in which the studies differ.

    Returns:
        The comparison, with `table` and `plot`.
    """
    if len(studies) < 2:
        raise InputError(f"compare needs at least 2 studies, as in compare(a, b); got {studies!r}.")
    loaded = [_resolve_study(study) for study in studies]
    parameters = [_select_parameters(study.tables) for study in loaded]
    combined = pd.concat(parameters)
    varying_keys = [key for key in combined if combined[key].nunique() > 1]
    if names is None:
        names = _choose_names(loaded, parameters, varying_keys)
    names = validation.to_tuple(names)
    if not all(isinstance(name, str) for name in names) or not (
        len(set(names)) == len(names) == len(loaded)
    ):
        raise InputError(f"names must hold {len(loaded)} distinct strings; got {list(names)!r}.")
    return Comparison(_merge_tables([study.tables for study in loaded], names, varying_keys))


def _resolve_study(study: Any) -> Study:
    if isinstance(study, str | os.PathLike):
        return load(study)
    if not isinstance(study, Study):
        raise InputError(f"compare takes studies or their paths; got {type(study).__name__}.")
    return study


def _select_parameters(tables: Tables) -> pd.DataFrame:
    """Return the parameters of the requested cells."""
    excluded = [*formatting.NON_PARAMETER_COLUMNS, "cell", "twin_cell", "classes", "metric"]
    return formatting.select_requested(tables).drop(columns=excluded, errors="ignore")


def _choose_names(
    studies: list[Study], parameters: list[pd.DataFrame], varying_keys: list[str]
) -> list[str]:
    """Name each study by the first that is unique: its name, its settings, or its directory."""
    swept = {key for study in studies for key in study.tables.swept}
    keys = [key for key in varying_keys if key not in swept]
    # A key such as p is redundant if it only follows from the keys before it.
    settings = pd.concat([frame[:1] for frame in parameters]).reindex(columns=keys)
    group_counts = [1] + [len(settings.drop_duplicates(keys[: i + 1])) for i in range(len(keys))]
    keys = [key for i, key in enumerate(keys) if group_counts[i + 1] > group_counts[i]]
    descriptions = [
        ", ".join(_format_setting(k, row[k]) for k in keys[:_MAX_NAME_KEYS] if row[k] is not None)
        for row in formatting.to_records(settings.assign(study=0))
    ]
    directories = [PurePosixPath(study.path).name for study in studies]
    numbered = [f"{name} ({number})" for number, name in enumerate(directories, 1)]
    # "study" is the name of every study that has none.
    names = ["" if study.tables.name == "study" else study.tables.name for study in studies]
    for fallbacks in (descriptions, directories, numbered):
        counts = Counter(names)
        pairs = zip(names, fallbacks, strict=True)
        names = [name if name and counts[name] == 1 else fallback for name, fallback in pairs]
    return names


def _format_setting(key: str, value: Any) -> str:
    from raysweep.report.figures.labels import describe_key

    text = formatting.format_value(value)
    return text if key in OPTION_KEYS else f"{describe_key(key)} = {text}"


def _merge_tables(studies: list[Tables], names: Sequence[str], varying_keys: list[str]) -> Tables:
    """Concatenate the tables of `studies`, as if `study` were a swept key of a single study.

    A cell id that an earlier study has gets the suffix "#" and the index of its study.
    """
    swept = ["study", *dict.fromkeys(key for tables in studies for key in tables.swept)]
    swept += [key for key in varying_keys if key not in swept]
    frames: dict[str, list[pd.DataFrame]] = {name: [] for name in _MERGED_TABLE_NAMES}
    seen_ids: set[str] = set()
    for index, (tables, study_name) in enumerate(zip(studies, names, strict=True)):
        ids = {key: f"{key}#{index}" if key in seen_ids else key for key in tables.cells["cell"]}
        seen_ids |= set(ids)
        cells = tables.cells.assign(study=study_name, margin=tables.margin)
        summary = sample_sizes.get_summary(tables).drop(columns="own_twin")
        for name, parts in frames.items():
            frame = {"cells": cells, "summary": summary}.get(name, getattr(tables, name))
            added_keys = [key for key in swept if key in cells and key not in frame]
            frame = frame.join(cells.set_index("cell")[added_keys], on="cell")
            parts.append(_rename_ids(frame, ids))
    merged: dict[str, Any] = {}
    for name, parts in frames.items():
        frame = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
        merged[name] = frame.reindex(columns=list(dict.fromkeys(["study", *frame, *swept])))
    metric, margin = _choose_metric(studies), min(tables.margin for tables in studies)
    return replace(studies[0], swept=tuple(swept), metric=metric, margin=margin, **merged)


def _choose_metric(studies: list[Tables]) -> str:
    """Return a metric that all studies have, preferably a leading one, or else the first's."""
    metrics = [list(tables.summary["metric"].unique()) for tables in studies]
    candidates = [*(tables.metric for tables in studies), *metrics[0]]
    return next((name for name in candidates if all(name in m for m in metrics)), candidates[0])


def _rename_ids(frame: pd.DataFrame, ids: dict[str, str]) -> pd.DataFrame:
    def rename_list(text: str) -> str:
        return ",".join(ids.get(key, key) for key in text.split(","))

    columns = frame.filter(["cell", "twin_cell", "cells"])
    return frame.assign(**{name: frame[name].map(rename_list) for name in columns})


def _restore_ids(frame: pd.DataFrame) -> pd.DataFrame:
    columns = frame.filter(["cell", "twin_cell"])
    return frame.assign(**{name: frame[name].replace(r"#\d+$", "", regex=True) for name in columns})
