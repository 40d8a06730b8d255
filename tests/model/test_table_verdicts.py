"""The verdict on a table depends on the distribution of its rows, not on their resampling."""

import numpy as np
import pytest

import raysweep

pytestmark = pytest.mark.slow

N = 200


def compute_verdicts(directory, values):
    np.save(directory / "table.npy", values)
    study = raysweep.run(
        "design=table",
        f"design.table.path='{directory / 'table.npy'}'",
        f"n={N // 2}",
        "lam=log:0.05:5:5",
        "replicates=200",
        "ray.workers=0",
        "mlflow.uri=off",
        f"output='{directory / 'results'}'",
    )
    return study.verdicts


@pytest.mark.parametrize("p", [60, 150, 250])
def test_table_verdict_gaussian_rows(tmp_path, p):
    verdicts = compute_verdicts(tmp_path, np.random.default_rng(0).standard_normal((N, p)))
    assert set(verdicts.reference) == {"twin", "theory"}
    assert "differs" not in set(verdicts.verdict) and "agrees" in set(verdicts.verdict)


@pytest.mark.parametrize("p", [60, 150])
def test_table_verdict_heavy_tailed_row_norms(tmp_path, p):
    rng = np.random.default_rng(0)
    verdicts = compute_verdicts(
        tmp_path, rng.standard_normal((N, p)) / np.sqrt(rng.chisquare(5, (N, 1)))
    )
    risk = verdicts[(verdicts.metric == "estimation_risk") & (verdicts.penalty == "lasso")]
    assert dict(zip(risk.reference, risk.verdict, strict=True)) == {
        "twin": "differs",
        "theory": "differs",
    }
