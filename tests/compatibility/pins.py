"""The configurations whose ids and draws are pinned in pins.json, and how they are recorded."""

from pathlib import Path

import numpy as np

INPUT_DIRECTORY = Path(__file__).parent / "inputs"
BASE_OVERRIDES = ("n=24", "p=12", "lam=[0.1,1]", "penalty=lasso")

# The overrides that an option needs, beyond selecting it. File names are in INPUT_DIRECTORY.
REQUIRED_OVERRIDES = {
    "design=custom": ["design.custom.draw=pinned_plugins.draw_uniform"],
    # The release drew rows with replacement, placed the signal once and scaled it by n.
    "design=table": [
        "design.table.path=table.csv",
        "design.table.replace=true",
        "signal.placement=shuffled",
        "signal.normalizer=n",
    ],
    "covariance=file": ["covariance.file.path=variances.csv"],
    "loss=custom": ["loss.custom.object=pinned_plugins.ScaledSquared"],
    "loss=hinge": ["labels=sign"],
    "loss=logistic": ["labels=logistic"],
    "penalty=custom": ["penalty.custom.object=pinned_plugins.ScaledRidge"],
    "penalty=group_lasso": ["outputs=2"],
    "estimator=sklearn": ["estimator.sklearn.model=sklearn.linear_model.Ridge"],
}


def list_overrides(option):
    """The overrides of the study that pins an option such as "design=additive"."""
    if option.startswith("experiment="):
        return [f"+{option}"]
    replaced = option.startswith(("penalty=", "estimator=sklearn"))
    return [*BASE_OVERRIDES[: 3 if replaced else 4], option, *REQUIRED_OVERRIDES.get(option, [])]


def summarize_sample(X, y, beta):
    """A random projection of each array: it changes with any entry, but not with rounding."""
    arrays = [np.zeros(1) if array is None else np.ravel(array) for array in (X, y, beta)]
    return [float(np.cos(np.arange(len(array)) ** 1.5) @ array) for array in arrays]
