"""Generate coverage.md, the table of the models and losses that have a theory."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from raysweep.config.spec import build_spec
from raysweep.errors import InputError
from raysweep.execution.prediction_cache import prepare_theory_input
from raysweep.theory.prediction import NoTheory

COMMON_OVERRIDES = "n=20 p=10 penalty=[lasso,ridge,elastic_net] +grid.intercept=[false,true]"
MODELS = {
    "isotropic design, diagonal covariance": "design=functional covariance=uniform_blocks",
    "isotropic design, full covariance": "design=functional covariance=ar1",
    "`gwas` with linkage disequilibrium": "design=gwas design.gwas.whiten=false",
    "your labels function": "design=functional labels=raysweep.model.links.{link}",
    "`random_features`": "design=random_features",
    "`random_features`, ReLU": "design=random_features design.random_features.activation=relu",
    "`random_features`, ReLU, `teacher=inputs`": "design=random_features "
    "design.random_features.activation=relu design.random_features.teacher=inputs",
    "`multi_source`, diagonal covariances": "design=multi_source",
    "`multi_source`, a full covariance, ridge": "design=multi_source penalty=ridge "
    "design.multi_source.covariances=[1,ar1]",
    "`multi_source`, a full covariance, other penalties": "design=multi_source "
    "penalty=[lasso,elastic_net] design.multi_source.covariances=[1,ar1]",
    "`mixture`, diagonal covariances": "design=mixture",
    "`mixture`, a full covariance, ridge": "design=mixture penalty=ridge "
    "design.mixture.covariances=[1,ar1]",
    "`mixture`, a full covariance, other penalties": "design=mixture "
    "penalty=[lasso,elastic_net] design.mixture.covariances=[1,ar1]",
    "`time_series`": "design=time_series",
    "`orthogonal`": "design=orthogonal",
    "`convolution`": "design=convolution",
    "`table`, simulated labels": "design=table design.table.path={table}",
    "`table` with a target": "design=table design.table.path={table} design.table.target={target}",
    "several outputs, diagonal covariance": "design=functional outputs=2",
    "the same, with correlated, non-Gaussian noise": "design=functional outputs=2 "
    "noise.law=laplace noise.correlation=0.5",
    "several outputs with `group_lasso`": "design=functional outputs=2 penalty=group_lasso",
    "several outputs, full covariance": "design=functional outputs=2 covariance=ar1",
    "`group_lasso` over columns, diagonal covariance": "design=additive covariance=uniform_blocks "
    "penalty=group_lasso penalty.group_lasso.group_size=5",
    "`group_lasso` over columns, full covariance": "design=additive covariance=ar1 "
    "penalty=group_lasso penalty.group_lasso.group_size=5",
    "`slope` or your non-separable penalty, identity covariance": "design=functional penalty=slope",
    "the same, with any other covariance": "design=functional covariance=ar1 penalty=slope",
    "`gradient_descent`, isotropic design": "design=functional estimator=gradient_descent",
}
LOSSES = {
    "linear labels: squared": "loss=squared",
    "huber, absolute": "loss=[huber,absolute]",
    "logistic, hinge": "loss=[logistic,hinge]",
    "class labels: squared": "labels=logistic loss=squared",
    "huber, absolute ": "labels=logistic loss=[huber,absolute]",
    "logistic, hinge ": "labels=logistic loss=[logistic,hinge]",
}
HEADER = """\
# What has a theory

Use this table to check, before you run a study, what its results will be compared with. For
example, `design=convolution loss=huber` has the entry *twin*: it is compared with a simulation of
its twin, the Gaussian design with the same mean and covariance, but not with a prediction.

- **theory:** the study gives verdicts against both the twin and the theory.
- **twin:** the study gives verdicts against the twin, and the report says why there is no theory.
- **refused:** the combination is invalid, and is rejected before anything runs.

Each entry holds for ridge, the lasso and the elastic net, with and without an intercept. The first
three columns are for real-valued (linear) labels or a numeric target. The last three are for class
labels, which a `mixture` always has, or a target with two classes.

`orthogonal` has a theory of its own only for the squared loss on linear labels.
The row of `gradient_descent` is for `squared`, `huber` and `logistic`; it refuses the other two.
A scikit-learn estimator has only its twin. Your own loss has a theory where `huber` or `logistic`
has one. Your own penalty has one with a diagonal covariance, if it acts on each coefficient
separately. On a table, your own loss needs simulated labels, drawn without replacement.
[theory.md](theory.md#limits) gives the size limits. `python docs/make_coverage.py` generates this
page from the code.
"""


def classify_combination(model_overrides: str, loss_overrides: str) -> str:
    """Return the table entry, which must not depend on the penalty or the intercept."""
    if "mixture" in model_overrides and "labels" not in loss_overrides:
        return "–"
    if "{link}" in model_overrides:
        link = "draw_probit_labels" if "labels" in loss_overrides else "draw_rectified_labels"
        model_overrides = model_overrides.replace("{link}", link)
        loss_overrides = loss_overrides.removeprefix("labels=logistic")
    if "{target}" in model_overrides:
        target = "group" if "labels" in loss_overrides else "outcome"
        model_overrides = model_overrides.replace("{target}", target)
        loss_overrides = loss_overrides.removeprefix("labels=logistic")
    try:
        overrides = f"{COMMON_OVERRIDES} {model_overrides} {loss_overrides}".split()
        if "gradient_descent" in model_overrides:  # It has no penalty, and needs a smooth loss.
            overrides = [re.sub(",absolute|,hinge", "", x) for x in overrides if "penalty" not in x]
        cells = build_spec(overrides, {}).plan.requested_cells
    except InputError:
        return "refused"
    entries = set()
    for cell in cells:
        is_unsupported = isinstance(prepare_theory_input(cell.twin), NoTheory)
        entries.add("twin" if is_unsupported else "theory")
    (entry,) = entries
    return entry


def render_page() -> str:
    """Return the text of coverage.md."""
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "table.csv")
        frame = pd.DataFrame(np.random.default_rng(0).standard_normal((500, 10))).add_prefix("x")
        frame.assign(outcome=frame.x0 + frame.x1**2, group=frame.index % 2).to_csv(
            table, index=False
        )
        models = {name: text.replace("{table}", str(table)) for name, text in MODELS.items()}
        rows = [
            [name, *(classify_combination(model, loss) for loss in LOSSES.values())]
            for name, model in models.items()
        ]
    lines = [["model", *map(str.strip, LOSSES)], ["---"] * (len(LOSSES) + 1), *rows]
    return HEADER + "\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    Path(__file__).with_name("coverage.md").write_text(render_page(), encoding="utf-8")
