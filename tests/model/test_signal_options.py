"""Random placement, the normalizer of β0, and the test error of regression."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import raysweep
from raysweep.config.spec import build_spec
from raysweep.simulation.batch import simulate_batch


def list_cells(command):
    return build_spec(["penalty=ridge", *command.split()], {}).plan.requested_cells


@pytest.mark.parametrize("snr", ["", "signal.snr=3"])
def test_random_placement_is_redrawn_and_shared_with_twin(snr):
    (cell,) = list_cells(f"design=additive covariance=ar1 n=30 signal.placement=random {snr}")
    design, twin = cell.model.create_population(), cell.twin.model.create_population()
    betas = np.array([design.draw_sample(replicate).beta for replicate in range(200)])
    np.testing.assert_array_equal(betas[7], twin.draw_sample(7).beta)
    assert set(np.count_nonzero(betas, axis=1)) == {9}
    np.testing.assert_allclose((betas != 0).mean(axis=0), 0.5, atol=0.15)
    if snr:
        np.testing.assert_allclose(np.vecdot(betas @ design.sigma.matrix, betas), 3)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("p=20 n=[10,40]", [0.5, 0.5]),
        ("p=20 +cases=[{n:10},{n:40}]", [0.5, 0.5]),
        ("p=20 n=[10,40] signal.normalizer=n", [1, 0.25]),
        ("p=20 n=10", [1]),
        ("ratio=2 n=[10,40]", [1, 1]),
        ("p=${n} n=[10,40]", [0.5, 0.5]),
        ("+cases=[{n:10,p:20},{n:40,p:80}]", [1, 1]),
    ],
)
def test_normalizer_default_keeps_signal_norm(command, expected):
    betas = [cell.model.create_population().beta for cell in list_cells(command)]
    assert [beta @ beta for beta in betas] == pytest.approx(expected)


@pytest.mark.parametrize(
    "command",
    ["covariance=ar1 intercept=true", "design=multi_source outputs=2", "design=convolution"],
)
def test_regression_test_error_matches_new_rows(command):
    (cell,) = list_cells(f"n=30 p=10 lam=0.2 noise.scale=0.7 {command}")
    population = cell.model.create_population()
    (replicates,), _ = simulate_batch(population, [cell], range(1))
    sample, others = population.draw_sample(0), map(population.draw_sample, range(1, 400))
    lam = 0.2 * sample.n / len(sample.X)
    path = raysweep.fit_path(sample.X, sample.y, lam, "ridge", intercept=cell.estimator.intercept)
    errors = [
        np.sum((x.y - x.X @ path.coef[0] - path.intercept[0]) ** 2) / len(x.y) for x in others
    ]
    tolerance = 4 * np.std(errors) / np.sqrt(len(errors))
    assert replicates.values["test_error"][0, 0] == pytest.approx(np.mean(errors), abs=tolerance)


@pytest.mark.slow
def test_released_replicates_are_reused_with_test_error(tmp_path):
    output = shutil.copytree(Path(__file__).parents[1] / "store/format-1", tmp_path / "old")
    command = "design=additive penalty=lasso n=20 p=10 lam=[0.1,1] ray.workers=0 mlflow.uri=off"
    for count in 12, 20:
        study = raysweep.run(*command.split(), replicates=count, output=output)
        assert len(list(output.glob("replicates/*"))) == 2
        rows = raysweep.load(study.path).replicates
        assert len(rows) == 4 * count
        np.testing.assert_allclose(rows["test_error"], rows["prediction_risk"] + 1)
        summary = study.summary.set_index("metric")[["mean", "theory"]]
        np.testing.assert_allclose(summary.loc["test_error"], summary.loc["prediction_risk"] + 1)
