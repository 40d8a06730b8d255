"""Labels of keys, values, metrics and cells, with the user's replacements. All are markup."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib import rcParams
from matplotlib.mathtext import MathTextParser

from raysweep import validation
from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.metrics import Metric
from raysweep.report import formatting, names, specs
from raysweep.report.figures.text import escape_text, has_mathtext

SOURCE_LABELS = {
    "design": "design",
    "twin": "Gaussian twin",
    "theory": "theory",
    "own_theory": "design's own theory",
    "null_estimator": "null estimator",
}
# The keys whose names, in words, would not say what they are.
_KEY_LABELS = {
    "ratio": "p/n",
    "block_fraction": "block size / n",
    "noise.df": "noise degrees of freedom",
    "signal.snr": "signal-to-noise ratio",
    "signal.nonzeros": "non-zero coefficients",
    "signal.strength": "signal strength γ",
    "design.iid.df": "degrees of freedom",
    "design.iid.law": "law of the entries",
    "design.table.path": "table",
    "design.lindeberg.swapped": "fraction swapped",
    "covariance.file.path": "covariance file",
    "covariance.strong_weak.weak": "weak variance",
    "covariance.strong_weak.strong": "strong variance",
    "covariance.strong_weak.share": "fraction of strong features",
    "loss.huber.delta": "Huber δ",
    "penalty.elastic_net.l1_ratio": "L1 ratio",
    "penalty.group_lasso.group_size": "group size",
    "signal.group_size": "signal group size",
}
# A symbol is enough beside a value, but an axis also names the quantity.
_AXIS_LABELS = {"n": "sample size n", "p": "number of features p"}


class Labels:
    """Formats the text of one figure, and records which of the user's `replacements` it used."""

    def __init__(self, tables: Tables, replacements: Mapping[str, str] | None = None) -> None:
        self._tables = tables
        self._replacements = specs.validate_labels("labels", replacements)
        self._requested_names: set[str] = set()
        # An estimator without a path is stored at an arbitrary λ, which no label shows.
        is_pathless = not names.has_any_path(tables.cells) and tables.summary["lam"].nunique() == 1
        self._hidden_key = "lam" if is_pathless else None
        for name, markup in self._replacements.items():
            _validate_mathtext(name, markup)

    def get_label(self, name: str, default: str) -> str:
        """Return the user's replacement for `name`, or else the markup `default`."""
        self._requested_names.add(name)
        return self._replacements.get(name, default)

    def replace_text(self, markup: str) -> str:
        """Return the replacement for a whole axis label, panel title or legend entry."""
        source = next((name for name, label in SOURCE_LABELS.items() if label == markup), markup)
        default = markup.replace(SOURCE_LABELS["twin"], names.get_twin_label(self._tables.cells))
        return self.get_label(source, self.get_label(markup, default)) if markup else ""

    def format_key(self, key: str) -> str:
        """Format a key or a quotient of keys: "block size" for design.additive.block_size."""
        if "/" in key:
            parts = [self.format_key(part) for part in key.split("/")]
            return self.get_label(key, (" / " if " " in "".join(parts) else "/").join(parts))
        label = describe_key(key, names.get_path_name(self._tables.cells))
        if any(other != key and describe_key(other) == label for other in self._tables.swept):
            label += f" ({' '.join(map(_to_words, key.split('.')[:-1][-2:]))})"
        return self.get_label(key, escape_text(label))

    def format_axis(self, key: str) -> str:
        """Format `key` as an axis label."""
        if key == self._hidden_key:
            return ""
        return self.get_label(key, _AXIS_LABELS.get(key) or self.format_key(key))

    def format_value(self, key: str, value: Any) -> str:
        """Format a value of `key`. An option's name becomes words, and a cell's id its label."""
        if key == self._hidden_key:
            return ""
        text = formatting.format_number(value) if key == "lam" else formatting.format_value(value)
        if key == "cell":
            return self.get_label(text, self.format_cell(value))
        if isinstance(value, str) and key in specs.OPTION_KEYS:
            return self.get_label(text, escape_text(_to_words(text)))
        is_number = pd.api.types.is_number(value) and not pd.api.types.is_bool(value)
        return text if is_number else self.get_label(text, escape_text(text))

    def format_assignment(self, key: str, value: Any) -> str:
        """Format the label of a group, such as "lasso", "n = 400" or "λ = 0.5"."""
        text = self.format_value(key, value)
        is_name = key in (*specs.OPTION_KEYS, "cell", "study", self._hidden_key)
        return text if is_name else f"{self.format_key(key)} = {text}"

    def format_cell(self, cell_id: str, omitted_keys: tuple[str, ...] = ()) -> str:
        """Format a cell's design, estimator and swept values: "functional, lasso, n = 400"."""
        cells, swept = self._tables.cells, self._tables.swept
        cell = cells.iloc[list(cells["cell"]).index(cell_id)]
        if "study" in swept:
            # In a comparison, a study's name stands for the keys that are constant in it.
            cells = cells[cells["requested"] & (cells["study"] == cell["study"])]
            swept = ("study", *(key for key in swept if cells[key].nunique() > 1))
        is_default = {"covariance": True, "loss": cell["loss"] in names.IMPLICIT_LOSS_NAMES}
        keys = [k for k in ("design", "covariance", "loss", "penalty") if not is_default.get(k)]
        keys = [key for key in dict.fromkeys([*keys, *swept]) if key not in omitted_keys]
        labels = [self.format_assignment(key, cell[key]) for key in keys if pd.notna(cell[key])]
        return ", ".join(dict.fromkeys(labels))

    def append_lam(self, label: str, lam: float) -> str:
        """Return `label` followed by the value on the path: "iid, lasso, λ = 0.5"."""
        return ", ".join(filter(None, [label, self.format_assignment("lam", lam)]))

    def format_metric(self, metric: Metric) -> str:
        """Format the name of `metric`."""
        return self.get_label(metric.name, escape_text(_to_words(metric.label)))

    def validate_usage(self) -> None:
        """Raise InputError for a name that the study lacks, or if no replacement took effect.

        Other unused names are accepted, so that one mapping serves all figures of a study.
        """
        if not (unused := [n for n in self._replacements if n not in self._requested_names]):
            return
        cells, shown_names = self._tables.cells, sorted(self._requested_names)
        values = cells.filter([*specs.OPTION_KEYS, *self._tables.swept]).to_numpy().ravel()
        known = {"lam", *cells, *self._tables.summary["metric"].unique(), *map(str, values)}
        for name in unused:
            if name not in known | {*SOURCE_LABELS, *SOURCE_LABELS.values()}:
                validation.validate_choice("name in labels", name, shown_names)
        if len(unused) == len(self._replacements):
            raise InputError(
                f"labels has no effect, because this figure does not show {', '.join(unused)}. "
                f"It shows: {', '.join(shown_names)}."
            )


def describe_key(key: str, path_name: str = names.DEFAULT_PATH_NAME) -> str:
    """Return `key` in words. An option's parameter loses the names of its group and option."""
    if key in ("lam", "lam_grid"):
        return path_name if key == "lam" else f"{path_name} grid"
    parts = key.split(".")
    if len(parts) > 2 and parts[0] in (*specs.OPTION_KEYS, "estimator"):
        parts = [part for part in parts[2:-1] if part != "params"] + parts[-1:]
    return (
        _KEY_LABELS.get(key) or _KEY_LABELS.get(".".join(parts)) or " ".join(map(_to_words, parts))
    )


def _to_words(name: str) -> str:
    """Replace the underscores of a snake_case identifier by spaces. Other text is unchanged."""
    return name.replace("_", " ") if re.fullmatch(r"[^\W_]+(_[^\W_]+)+", name) else name


def _validate_mathtext(name: str, markup: str) -> None:
    if has_mathtext(markup) and not rcParams["text.usetex"]:
        try:
            MathTextParser("path").parse(markup.replace("\n", " "))
        except ValueError as error:
            raise InputError(
                f"labels[{name!r}] = {markup!r} is not valid mathtext; write \\$ for a dollar "
                f"sign. {str(error).strip().splitlines()[-1]}"
            ) from None
