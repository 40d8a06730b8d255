"""Monte Carlo tests of Gaussian universality in high-dimensional statistics."""

import importlib
from typing import TYPE_CHECKING, Any

from raysweep.version import __version__ as __version__

if TYPE_CHECKING:
    from raysweep.conformance import check as check
    from raysweep.errors import InputError as InputError
    from raysweep.errors import RaysweepError as RaysweepError
    from raysweep.model.designs.table import Table as Table
    from raysweep.model.losses import Absolute as Absolute
    from raysweep.model.losses import Hinge as Hinge
    from raysweep.model.losses import Huber as Huber
    from raysweep.model.losses import Logistic as Logistic
    from raysweep.model.losses import Loss as Loss
    from raysweep.model.losses import Squared as Squared
    from raysweep.model.penalties import ElasticNet as ElasticNet
    from raysweep.model.penalties import GroupLasso as GroupLasso
    from raysweep.model.penalties import Lasso as Lasso
    from raysweep.model.penalties import Penalty as Penalty
    from raysweep.model.penalties import Ridge as Ridge
    from raysweep.model.penalties import Slope as Slope
    from raysweep.runner import run as run
    from raysweep.solvers.api import fit_path as fit_path
    from raysweep.solvers.scikit import Sklearn as Sklearn
    from raysweep.study.comparison import Comparison as Comparison
    from raysweep.study.comparison import compare as compare
    from raysweep.study.study import Study as Study
    from raysweep.study.study import load as load
    from raysweep.theory.api import predict as predict

# Each name is imported on first use, so that workers and config errors load only what they need.
_NAMES_BY_MODULE = {
    "conformance": "check",
    "errors": "InputError RaysweepError",
    "model.designs.table": "Table",
    "model.losses": "Absolute Hinge Huber Logistic Loss Squared",
    "model.penalties": "ElasticNet GroupLasso Lasso Penalty Ridge Slope",
    "runner": "run",
    "solvers.api": "fit_path",
    "solvers.scikit": "Sklearn",
    "study.comparison": "Comparison compare",
    "study.study": "Study load",
    "theory.api": "predict",
}
_MODULE_BY_NAME = {name: key for key, names in _NAMES_BY_MODULE.items() for name in names.split()}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'raysweep' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"raysweep.{_MODULE_BY_NAME[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
