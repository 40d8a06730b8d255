"""The data sets that ship with scikit-learn, under paths such as "sklearn:digits"."""

from typing import Any

from raysweep import validation

BUNDLED_PREFIX = "sklearn:"
_NAMES = ("breast_cancer", "diabetes", "digits", "iris", "wine")


def load_bundled_frame(path: str, target: str | None) -> Any:
    """Return the data set as a DataFrame. Its outcome, the column "target", is no predictor."""
    from sklearn import datasets

    name = validation.validate_choice("data set", path.removeprefix(BUNDLED_PREFIX), _NAMES)
    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    return bunch.frame if str(target).lower() == "target" else bunch.data
