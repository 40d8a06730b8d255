"""A built-in metric with a theory takes one class."""

import numpy as np
import pytest

import raysweep
from raysweep.errors import InputError
from raysweep.metrics import OPTIONAL_METRICS
from raysweep.metrics.base import Metric, TheoryCurve
from raysweep.metrics.builtin import register_metric


class ExplainedVariance(Metric):
    """1 − ‖β̂ − β0‖²/‖β0‖², for the default signal, which has ‖β0‖² = p/(2n)."""

    name, label = "explained_variance", "explained variance"
    is_fraction = True
    higher_is_better = True

    def compute(self, fit):
        return 1 - (fit.error**2).sum(axis=1) / (fit.draw.sample.beta**2).sum()

    def predict(self, prediction, spec):
        squared_norm = spec.model.p / (2 * spec.model.n)
        return TheoryCurve(1 - prediction.values["estimation_risk"] / squared_norm)

    def get_requirements(self, spec):
        return {"real-valued labels": not spec.model.has_class_labels}


@pytest.fixture
def registered_metric():
    register_metric(ExplainedVariance)
    yield ExplainedVariance.name
    del OPTIONAL_METRICS[ExplainedVariance.name]


def test_registered_metric_has_theory_verdicts_and_optimum(registered_metric, run_study):
    study = run_study(f"design=iid n=100 lam=[0.5,2,8] replicates=100 metric={registered_metric}")
    summary = study.summary.set_index("metric")
    actual, risk = summary.loc[registered_metric], summary.loc["estimation_risk"]
    for column in "mean", "twin_mean", "theory":
        np.testing.assert_allclose(actual[column], 1 - risk[column] / 0.3)
    verdicts = study.verdicts.set_index("metric").loc[registered_metric]
    assert dict(verdicts[["reference", "verdict"]].values) == {"twin": "agrees", "theory": "agrees"}
    gaps = study.gaps.query("metric == @registered_metric and reference == 'theory'")
    np.testing.assert_allclose(gaps.gap, actual["mean"] - actual["theory"])
    assert study.optimum[["lam", "theory_lam"]].values.tolist() == [[2, 2]]
    assert {name for extra in study.replicates.extra for name, _ in extra} == {registered_metric}


def test_registered_metric_unmet_requirement_is_refused(registered_metric):
    with pytest.raises(InputError, match="explained_variance needs real-valued labels"):
        raysweep.check("labels=sign", metrics=[registered_metric])
