"""The names and the units of users' metrics, in complete studies."""

import numpy as np
import pytest

import raysweep
from raysweep.config.spec import build_spec
from raysweep.errors import InputError
from raysweep.hashing.version import use_id_version

COLUMN_NAMES = [
    *("cell", "design", "covariance", "penalty", "loss", "n", "p", "replicate", "status", "cause"),
    *("controls", "extra", "coordinates", "metric", "mean", "theory", "twin", "risk_β"),
]


def make_constant_metric(name, value=7.0):
    def metric(beta_hat, beta, X, y):
        return value

    metric.__name__ = name
    return metric


def tiny_risk(beta_hat, beta, X, y):
    return 1e-16 * np.sum((beta_hat - beta) ** 2)


def get_twin_verdicts(study):
    return study.verdicts.query("reference == 'twin'").set_index("metric")


def test_user_metric_named_like_column_keeps_its_values(run_study):
    expected = {name: 100.0 + index for index, name in enumerate(COLUMN_NAMES)}
    metrics = [make_constant_metric(name, value) for name, value in expected.items()]
    study = run_study("design=iid lam=[0.1,1] replicates=4 metric=p", metrics=metrics)
    for row in study.summary[study.summary.metric.isin(expected)].itertuples():
        assert row.mean == row.twin_mean == expected[row.metric]
    assert set(get_twin_verdicts(study).index) >= set(expected)
    assert study.optimum.risk.tolist() == [expected["p"]]
    assert [dict(extra) for extra in study.replicates.extra] == [expected] * 16
    assert set(study.replicates.p) == {24}


@pytest.mark.parametrize(
    "name", ["test_error", "support", "recovery", "lam", "worst_gap", "", "x" * 101]
)
def test_user_metric_reserved_or_invalid_name_is_refused(name):
    with pytest.raises(InputError, match="Rename your function"):
        build_spec([], {"metrics": [make_constant_metric(name)]})


def test_user_metric_cell_id_differs_from_release():
    """The parts that release 0.1.0 stored for a metric named `p` must not be reused."""

    def compute_cell_id():
        return build_spec([], {"metrics": [make_constant_metric("p")]}).plan.requested_cells[0].id

    with use_id_version(1):
        released_id = compute_cell_id()
    assert compute_cell_id() != released_id


@pytest.mark.slow
@pytest.mark.parametrize("lam", ["0", "[0.01,0.1]"])
def test_user_metric_in_tiny_units_has_verdict_of_risk(run_study, lam):
    study = run_study(f"design=elliptical lam={lam} replicates=100", metrics=[tiny_risk])
    verdicts = get_twin_verdicts(study)
    assert verdicts.verdict["tiny_risk"] == verdicts.verdict["estimation_risk"] == "differs"
    assert verdicts.gap["tiny_risk"] == pytest.approx(verdicts.gap["estimation_risk"])


@pytest.mark.slow
def test_user_metric_rounding_error_at_exact_recovery_agrees(run_study):
    study = run_study(
        "design=elliptical p=5 lam=0 noise.scale=0 replicates=100", metrics=[tiny_risk]
    )
    assert get_twin_verdicts(study).verdict["tiny_risk"] == "agrees"


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_built_in_metric_gaps_do_not_depend_on_column_units(run_study, scale):
    def compute_gaps(scale):
        keys = {"covariance": [scale**2] * 24, "signal": {"values": [0, 1 / scale]}}
        study = run_study(f"design=elliptical lam={0.1 * scale**2} replicates=40", **keys)
        return get_twin_verdicts(study).gap

    np.testing.assert_allclose(compute_gaps(scale), compute_gaps(1.0), rtol=1e-6)


@pytest.mark.slow
def test_user_metric_named_like_column_reaches_figures_and_mlflow(tmp_path):
    from mlflow import MlflowClient

    expected = {"p": 7.0, "loss": 8.0, "twin": 9.0, "risk_β": 10.0}
    metrics = [make_constant_metric(name, value) for name, value in expected.items()]
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    overrides = "penalty=ridge n=40 lam=[0.1,1] replicates=4 metric=p ray.workers=0"
    study = raysweep.run(*overrides.split(), metrics=metrics, output=tmp_path, mlflow={"uri": uri})
    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("raysweep").experiment_id])
    logged = {key: value for run in runs for key, value in run.data.metrics.items()}
    for name, value in expected.items():
        assert logged[f"{name}/simulated"] == value
        lines = study.plot(metric=name).axes[0].lines
        assert [value, value] in [list(line.get_ydata()) for line in lines]
