"""The names that depend on a study's plug-ins: of the path's axis, the twin and the estimator.

A study of an earlier release has neither of the columns `path_name` and `twin`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The config imports this module, before any slow import.
    import pandas as pd

DEFAULT_PATH_NAME = "λ"
NON_LOSS_NAMES = ("sklearn", "function")
"""The values of the column `loss` for the estimators that have no loss."""
IMPLICIT_LOSS_NAMES = ("squared", *NON_LOSS_NAMES)
"""The values of the column `loss` that labels omit."""


def get_path_name(cells: pd.DataFrame) -> str:
    """Return the name of the path of `cells`, such as "λ" or "λ or iteration"."""
    names = cells["path_name"].fillna(DEFAULT_PATH_NAME) if "path_name" in cells else ()
    return " or ".join(filter(None, dict.fromkeys(names))) or DEFAULT_PATH_NAME


def has_any_path(cells: pd.DataFrame) -> bool:
    """Return False if no estimator of `cells` depends on `lam`."""
    return "path_name" not in cells or bool(cells["path_name"].ne("").fillna(True).any())


def has_path(cell: Mapping[str, Any]) -> bool:
    """Return False if the cell's estimator does not depend on `lam`."""
    return cell.get("path_name") != ""


def format_position(cell: Mapping[str, Any], lam_text: str) -> str:
    """Return a suffix such as " at λ = 0.5", or "" if the cell's estimator has no path."""
    name = cell.get("path_name") or DEFAULT_PATH_NAME
    return f" at {name} = {lam_text}" if has_path(cell) else ""


def has_user_twin(cells: pd.DataFrame) -> bool:
    """Return whether the key `twin` replaces the Gaussian twin of any cell."""
    return "twin" in cells and bool(cells["twin"].notna().any())


def get_twin_label(cells: pd.DataFrame) -> str:
    """Return "Gaussian twin", or "twin" if the user supplied it."""
    return "twin" if has_user_twin(cells) else "Gaussian twin"
