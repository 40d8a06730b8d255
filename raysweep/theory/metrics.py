"""The metric names and formulas that all fixed-point systems have in common."""

import numpy as np

from raysweep.arrays import Array
from raysweep.theory.gaussian import MIN_POSITIVE

RISK_METRICS = ("estimation_risk", "prediction_risk")
SOLUTION_SIZE = "solution_size"
"""An internal metric that diverges with ‖β̂‖, used to detect that no minimiser exists."""
HELD_OUT_RISK = "held_out_risk"
"""`test_error` less the noise variance, for a table, a channel or a teacher on the inputs."""
INTERCEPT = "intercept"
"""The mean of the fitted intercept. It is the only predicted value that may be negative."""
CONSTANTS = ("bias_factor", "spread", "alpha", "tau", "c", "d", "s2", "V", "q", "R")
"""The quantities of the general fixed point, averaged over the row types. See docs/theory.md."""
_MAX_TAU = 1e10


def compute_constants(
    response: dict[str, Array], moments: dict[str, Array], rho: float, kappa: float
) -> dict[str, Array]:
    """Return the `CONSTANTS`, without the first two if there is no signal.

    Args:
        response: The means of c, s² and, for labels from a link, d.
        moments: The means of V, P, q and R.
        rho: The variance of the true score.
        kappa: p/n.
    """
    c, s2, R = np.maximum(response["c"], MIN_POSITIVE), response["s2"], moments["R"]
    d = response.get("d", c)
    # If no row reaches the kink of the hinge loss, c is 0 and nothing can be debiased.
    is_flat = "d" in response and np.sqrt(np.abs(s2)) > _MAX_TAU * (1 + rho**0.5) * c
    divisor = np.where(is_flat, np.nan, c)
    values = {"alpha": d / divisor, "tau": np.sqrt(np.abs(s2)) / divisor, "c": c, "d": d, "s2": s2}
    values |= {name: moments[name] for name in ("V", "q", "R")}
    if not rho:
        return values
    # This equals q − R²/ρ, but does not cancel where the error P is small.
    remainder = np.maximum(moments["P"] - (R - rho) ** 2 / rho, 0)
    return {"bias_factor": R / rho, "spread": np.sqrt(remainder / kappa)} | values


def compute_selection_metrics(
    support: Array, true_support: Array, empty_probability: Array, signal_fraction: float
) -> dict[str, Array]:
    """Return the support and the discovery rates.

    Args:
        support: Pr(û ≠ 0).
        true_support: Pr(û ≠ 0, b ≠ 0).
        empty_probability: The probability that no column is selected, in which case the false
            discovery rate is defined as 0.
        signal_fraction: Pr(b ≠ 0). If it is 0, the true discovery rate is omitted.
    """
    values = {"support": support}
    if signal_fraction > 0:
        values["true_discovery_rate"] = true_support / signal_fraction
    false_fraction = np.maximum(support - true_support, 0) / np.maximum(support, MIN_POSITIVE)
    return values | {"false_discovery_rate": (1 - empty_probability) * false_fraction}
