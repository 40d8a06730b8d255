"""Gradient descent: its iterates, its theory and the validation of its settings."""

import numpy as np
import pytest
from scipy.special import expit
from support import build_first_cell
from theory.cell_helpers import SPARSE_SIGNAL, assert_cell_matches_theory, predict_cell
from theory.helpers import DuckTyped

import raysweep
from raysweep.config.spec import build_spec
from raysweep.model.losses import Absolute, Huber, Logistic, Squared
from raysweep.solvers.gradient_descent import GradientDescent
from raysweep.solvers.problem import Problem

DESCENT = "estimator=gradient_descent"
STEP_SIZE = "estimator.gradient_descent.step_size"
DERIVATIVES = {
    Squared(): lambda y, z: z - y,
    Huber(0.5): lambda y, z: np.clip(z - y, -0.5, 0.5),
    Logistic(): lambda y, z: -y * expit(-y * z),
    DuckTyped(Huber(0.5)): lambda y, z: np.clip(z - y, -0.5, 0.5),
}


@pytest.mark.parametrize("loss", DERIVATIVES)
@pytest.mark.parametrize(("p", "outputs", "intercept"), [(8, (), True), (30, (2,), False)])
def test_path_matches_plain_loop(loss, p, outputs, intercept):
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(0.3, 1, (20, p)) * np.geomspace(1e-3, 2, p),
        rng.choice([-1.0, 1], (20, *outputs)),
    )
    A = np.column_stack([X, np.ones(20)]) if intercept else X
    iterates = [np.zeros((A.shape[1], *outputs))]
    for _ in range(60):
        iterates.append(iterates[-1] - 0.1 * A.T @ DERIVATIVES[loss](y, A @ iterates[-1]) / 20)
    path = GradientDescent(0.1, loss, intercept).fit(Problem(X, y, 20), np.array([60.0, 7, 1]))
    expected = np.array(iterates)[[60, 7, 1]]
    np.testing.assert_allclose(path.coef, expected[:, :p], atol=1e-9)
    np.testing.assert_allclose(path.intercept, expected[:, -1] * intercept, atol=1e-9)


@pytest.mark.parametrize("ratio", [0.5, 2])
def test_theory_matches_marchenko_pastur_integral(ratio):
    angles = (np.arange(20_000) + 0.5) * np.pi / 20_000
    s = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angles)
    masses = 2 * np.sin(angles) ** 2 / s / len(angles)
    decay = (1 - 0.3 * s) ** np.array([[1], [10], [300], [100_000]])
    bias = decay**2 @ masses + max(1 - 1 / ratio, 0)
    expected = ratio * (bias + 0.25 * (1 - decay) ** 2 / s @ masses)
    overrides = f"{DESCENT} {STEP_SIZE}=0.3 n=200 ratio={ratio} lam=[1,10,300,100000]"
    prediction = predict_cell(f"{overrides} {SPARSE_SIGNAL}")
    np.testing.assert_allclose(prediction.values["estimation_risk"], expected, rtol=1e-8)


@pytest.mark.parametrize("p", [60, 1200])
def test_theory_converges_to_minimum_norm_interpolator(p):
    model = f"n={p // 2} p={p} covariance=uniform_blocks covariance.uniform_blocks.block_size={p}"
    descent = predict_cell(f"{model} {DESCENT} {STEP_SIZE}=0.05 lam=10000")
    ridge = predict_cell(f"{model} penalty=ridge lam=0")
    for name in ("estimation_risk", "prediction_risk", "train_error"):
        np.testing.assert_allclose(descent.values[name], ridge.values[name], 1e-5, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "overrides",
    [
        "n=150 p=80 covariance=uniform_blocks intercept=true",
        "n=80 p=160 covariance=strong_weak signal.placement=random",
        "n=150 p=80 design=time_series covariance=ar1 outputs=2",
        "n=150 p=80 design=multi_source design.multi_source.covariances=[0.5,2]",
    ],
)
def test_theory_matches_simulation(overrides):
    assert_cell_matches_theory(f"{DESCENT} lam=[1,10,100] {overrides} {SPARSE_SIGNAL}")


def test_theory_detects_divergence_beyond_trial_size():
    overrides = f"{DESCENT} n=10000 p=10000 {STEP_SIZE}="
    assert "diverges" in predict_cell(f"{overrides}0.51").reason
    assert np.isfinite(predict_cell(f"{overrides}0.49").values["train_error"]).all()


def test_default_path_holds_distinct_integers():
    cell = build_first_cell([DESCENT, "n=20"])
    assert cell.lam[[0, 1, 2, -1]].tolist() == [1, 2, 3, 1000] and not (cell.lam % 1).any()


def test_cell_id_depends_on_each_setting():
    settings = [], [f"{STEP_SIZE}=0.2"], ["loss=huber"], ["intercept=true"]
    assert len({build_first_cell([DESCENT, "n=20", *x]).id for x in settings}) == 4


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"{STEP_SIZE}=1", "diverges with .*step_size=1: .* up to about 0.[67]"),
        (f"{STEP_SIZE}=50 loss=huber", "diverges"),
        (f"{STEP_SIZE}=0", STEP_SIZE),
        ("loss=absolute", "absolute has a kink"),
        ("loss=hinge labels=sign", "hinge has a kink"),
        ("loss=logistic", "needs class labels"),
        ("lam=log:0.05:5:30", "iteration counts"),
        ("lam=1e6 loss=huber", "iteration count"),
        ("penalty=lasso", "no effect"),
    ],
)
def test_invalid_setting_is_refused(overrides, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_first_cell(f"{DESCENT} n=100 {overrides}".split())


def test_user_loss_with_kink_is_refused():
    with pytest.raises(raysweep.InputError, match="kink"):
        GradientDescent(0.1, DuckTyped(Absolute()))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "huber", "logistic"])
def test_check_accepts_gradient_descent(loss):
    assert raysweep.check(DESCENT, loss=loss) is None


def test_default_step_size_is_stable_and_common_to_all_cells():
    def list_step_sizes(*overrides):
        cells = build_spec([DESCENT, "n=100", *overrides], {}).plan.cells.values()
        return {cell.estimator.step_size for cell in cells}

    assert list_step_sizes("design=iid") == {0.1}
    assert list_step_sizes("design=[iid,convolution]") == {0.02}
    assert list_step_sizes("design=convolution", f"{STEP_SIZE}=0.003") == {0.003}
