"""End-to-end studies of real tables."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import raysweep

pytestmark = pytest.mark.slow


@pytest.fixture
def run_study(tmp_path):
    settings = "penalty=ridge", "ray.workers=0", "mlflow.uri=off", f"output={tmp_path}"
    return lambda *overrides, **keys: raysweep.run(*settings, *overrides, **keys)


def test_digits_study_explains_gap_and_replays(run_study, capsys):
    table = raysweep.Table(*load_digits(return_X_y=True))
    study = run_study("n=120", "lam=[0.01,1]", "intercept=false", "replicates=512", design=table)
    errors = study.summary.query("metric == 'test_error'")
    np.testing.assert_allclose(errors["theory"], [0.755549, 0.620075], rtol=1e-5)
    np.testing.assert_allclose(errors["own_theory"], [0.8611, 0.6012], rtol=2e-3)
    assert np.all(np.abs(errors["mean"] - [0.867, 0.6019]) < 4 * errors["se"])
    for text in capsys.readouterr().out, (study.path / "report.html").read_text():
        assert "1,797 rows, 61 columns; n = 120; real labels" in text
        assert "actual rows predict +" in text and "Try design.table.min_frequency=" in text
    loaded = raysweep.load(study.path, design=table)
    assert {"row", "column", "without_rows", "without_columns"} < set(loaded.diagnostics["kind"])
    assert loaded.replay(study.cells["cell"][0], 3).X.shape == (120, 61)


def test_unrelated_target_learns_nothing(run_study, capsys):
    rng = np.random.default_rng(0)
    table = raysweep.Table(rng.standard_normal((64, 300)), rng.standard_normal(64))
    study = run_study("lam=[1,100]", "replicates=64", design=table)
    assert study.optimum[["null_risk", "learned"]].to_numpy().tolist() == [[1, False]]
    assert "nothing was learned" in capsys.readouterr().out


def test_user_metric_receives_intercept(run_study):
    def mean_residual(beta_hat, beta, X, y, *, intercept):
        return abs(np.mean(y - X @ beta_hat - intercept))

    study = run_study("intercept=true", "n=30", "lam=1", "replicates=8", metrics=[mean_residual])
    means = study.summary.query("metric == 'mean_residual'")["mean"]
    assert len(means) and (means < 1e-10).all()


@pytest.mark.parametrize("key", ["n", "p"])
def test_reference_to_default_table_size_is_refused(run_study, key):
    with pytest.raises(raysweep.InputError, match=f"needs an explicit {key}"):
        run_study("design=table", "design.table.path=sklearn:digits", f"noise.scale=${{{key}}}")
