"""The metrics that `tune` uses. This module does not import SciPy."""

from raysweep.metrics.base import Metric
from raysweep.metrics.margins import Margin
from raysweep.metrics.user import UserMetric

CRITERION_NAMES = {"gcv": "gcv_error", "alo": "alo_error", "cv": "cv_error"}
"""The metric that each rule minimises."""
REGRET_NAME = "regret"


def create_regret_metric(leading: Metric, margin: Margin | None) -> Metric:
    """Return the description of the regret, with `margin` or else that of the `leading` metric."""
    regret = UserMetric(REGRET_NAME).with_margin(margin or leading.margin)
    vars(regret).update(is_fraction=leading.is_fraction, scale_metric=leading.name)
    return regret
