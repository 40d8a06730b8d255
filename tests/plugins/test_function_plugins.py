"""Functions as estimators, metrics with named arguments, theories and twins."""

import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeCV, lasso_path
from sklearn.model_selection import GridSearchCV

import raysweep
from raysweep.config.spec import build_spec
from raysweep.replicates import concatenate_replicates
from raysweep.report import files
from raysweep.simulation.batch import simulate_batch

SMALL = ["n=40", "p=10", "lam=[0.2,1]"]
GUIDE = (Path(__file__).parents[2] / "docs/extending.md").read_text()

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture
def run_study(monkeypatch):
    """A function that runs a small study in this process, without drawing its report."""
    monkeypatch.setattr(files, files.write_report.__name__, lambda *arguments: None)
    defaults = [*SMALL, "replicates=32", "ray.workers=0", "mlflow.uri=off"]
    return lambda *overrides, **keys: raysweep.run(*defaults, *overrides, **keys)


def write_guide_module(name):
    (text,) = re.findall(rf"```python\n(# {name}\.py\n.*?)```", GUIDE, re.DOTALL)
    Path(f"{name}.py").write_text(text)
    return text


def build_cells(*overrides, **keys):
    return build_spec([*SMALL, *overrides], keys).plan.requested_cells


def simulate_cell(cell, count=2):
    # One replicate per batch, since a batch that compiles kernels may reach its timeout.
    population = cell.model.create_population()
    batches = [simulate_batch(population, [cell], range(i, i + 1))[0][0] for i in range(count)]
    replicates = concatenate_replicates(batches)
    assert not replicates.causes
    return replicates.values


def fit_ridge(X, y, lam):
    return [np.linalg.solve(X.T @ X + len(X) * x * np.eye(X.shape[1]), X.T @ y) for x in lam]


def fit_noise(X, y, lam, rng):
    return rng.standard_normal((len(lam), X.shape[1]))


@pytest.mark.parametrize("overrides", [[], ["intercept=true"], ["intercept=true", "outputs=2"]])
def test_function_estimator_matches_built_in_ridge(overrides):
    built_in, cell = build_cells("penalty=ridge", *overrides, estimator=["penalized", fit_ridge])
    expected = simulate_cell(built_in)
    for name, values in simulate_cell(cell).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-6)


def test_function_estimator_returns_intercepts_for_class_labels():
    def fit_logistic(X, y, lam):
        models = [LogisticRegression(C=1 / (len(X) * x), tol=1e-10).fit(X, y) for x in lam]
        return [m.coef_[0] for m in models], [m.intercept_[0] for m in models]

    overrides = "labels=logistic", "intercept=true"
    model = raysweep.Sklearn(LogisticRegression(tol=1e-10), "C", lam_power=-1, n_power=-1)
    actual, expected = map(simulate_cell, build_cells(*overrides, estimator=[fit_logistic, model]))
    np.testing.assert_allclose(actual["prediction_risk"], expected["prediction_risk"], rtol=1e-5)
    with pytest.raises(raysweep.InputError, match=r"fit_ridge must return the tuple"):
        build_cells(*overrides, estimator=fit_ridge)


def test_function_estimator_rng_depends_only_on_replicate():
    (cell,) = build_cells("design=iid", estimator=fit_noise)
    risks = simulate_cell(cell)["estimation_risk"]
    assert not np.allclose(risks[0], risks[1])
    np.testing.assert_array_equal(risks, simulate_cell(cell.twin)["estimation_risk"])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda X, y: 0, r"lambda must be a function of \(X, y, lam\)"),
        (lambda X, y, lam, rgn: 0, "unknown parameter 'rgn'.*Did you mean 'rng'"),
        (lambda X, y, lam: np.zeros((10, 2)), r"shape \(2, 10\).*got shape \(10, 2\)"),
        (lambda X, y, lam: None, "lambda must return coefficients.*got None"),
        (lambda X, y, lam: np.outer([1, np.nan], X[0]), "lambda returned nan at λ = 1"),
        (lambda X, y, lam: 1 / 0, "estimator lambda raised ZeroDivisionError"),
        (lambda X, y, lam: lasso_path(X, y, alphas=lam / 10)[1].T, "reverse order"),
        (lambda X, y, lam: (X[:2], y[:2]), "Set intercept=true"),
        (partial(fit_ridge, depth=2), "fit_ridge must be a function.*depth"),
    ],
)
def test_invalid_function_estimator_is_refused(function, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_cells(estimator=function)


def test_path_name_changes_no_id():
    (plain,), (named,) = (build_cells(*x, estimator=fit_ridge) for x in ([], ["path_name=k"]))
    assert (named.id, named.estimator.path_name) == (plain.id, "k")
    with pytest.raises(raysweep.InputError, match="path_name has no effect"):
        build_cells("path_name=k")


@pytest.mark.parametrize(
    "model", [LassoCV(cv=2, eps=0.1), RidgeCV(), GridSearchCV(Ridge(), {"alpha": [1, 50]}, cv=2)]
)
def test_sklearn_estimator_without_parameter_is_fitted_as_it_is(model):
    (single,) = build_spec(SMALL[:2], {"estimator": model}).plan.requested_cells
    sample = single.model.create_population().draw_sample(0)
    settings = {key: False for key in model.get_params() if key.endswith("fit_intercept")}
    fitted = model.set_params(**settings).fit(sample.X, sample.y)
    expected = np.sum((getattr(fitted, "best_estimator_", fitted).coef_ - sample.beta) ** 2)
    np.testing.assert_allclose(simulate_cell(single, 1)["estimation_risk"], [[expected]])
    (flat,) = build_cells(estimator=model)
    np.testing.assert_allclose(simulate_cell(flat, 1)["estimation_risk"], [[expected] * 2])


def test_sklearn_estimator_with_c_needs_parameter_only_for_path():
    assert build_cells("labels=sign", "lam=1", estimator=LogisticRegression())
    with pytest.raises(raysweep.InputError, match="has C, not alpha"):
        build_cells("labels=sign", estimator=LogisticRegression())


def test_metric_receives_named_arguments_once_for_all_keys():
    calls = []

    def measure(beta_hat, beta, X, y, lam, covariance, noise_scale, rng=None):
        calls.append(lam)
        error = (beta_hat - beta) @ covariance @ (beta_hat - beta) + noise_scale**2
        return {"error": error, "strength": lam, "uniform": rng.random()}

    def keep_default(beta_hat, beta, X, y, lam=7.0):
        return lam

    overrides = "penalty=ridge", "covariance=ar1", "noise.scale=0.5"
    (cell,) = build_cells(*overrides, metrics=[measure, keep_default])
    calls.clear()
    values = simulate_cell(cell)
    assert calls == [0.2, 1] * 2
    np.testing.assert_allclose(values["error"], values["test_error"])
    assert values["strength"].tolist() == [[0.2, 1]] * 2
    assert values["uniform"][0, 0] == values["uniform"][0, 1] != values["uniform"][1, 0]
    assert (values["keep_default"] == 7).all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, beta, X, y, sigma: 0, "lambda has the unknown parameter 'sigma'"),
        (lambda b, beta, X, y: b, r"lambda must return one number.*shape \(10,\)"),
        (lambda b, beta, X, y: None, "lambda must return one number.*got None"),
        (lambda b, beta, X, y: {"a": "1"}, "got a str under 'a'"),
        (lambda b, beta, X, y: {}, "empty dict"),
        (lambda b, beta, X, y: {"a b": 1}, "got 'a b'. Rename that key of lambda"),
        (lambda b, beta, X, y: {"test_error": 1}, "'test_error' is reserved"),
        (lambda b, beta, X, y, lam: {f"a{lam > 1}": 1}, "must always return the keys"),
        (lambda b, beta, X, y: b[0] / b.max(), "returned nan at λ = 1e.03, where beta_hat is 0"),
    ],
)
def test_invalid_metric_is_refused(function, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_cells("penalty=lasso", "lam=[0.1,1000]", metrics=[function])


def test_metric_undefined_at_zero_is_accepted_for_ridge():
    def measure(beta_hat, beta, X, y):
        return {"cosine": beta_hat @ beta / np.linalg.norm(beta_hat)}

    assert "cosine" in build_cells("penalty=ridge", metrics=[measure])[0].metric_names


def test_guide_covariate_shift_matches_shifted_rows():
    assert len(write_guide_module("my_shift").splitlines()) < 25
    (cell,) = build_cells("penalty=ridge", "covariance=ar1", "metrics=[my_shift.shifted_errors]")
    population, values = cell.model.create_population(), simulate_cell(cell, 1)
    sample, rng = population.draw_sample(0), np.random.default_rng(0)
    error = fit_ridge(sample.X, sample.y, [0.2])[0] - sample.beta
    rows = rng.multivariate_normal(np.zeros(10), population.sigma.matrix, 100_000)
    for name, shifted in {"rescaled": rows * np.repeat([2, 0.5], 5), "offset": rows + 0.5}.items():
        expected = np.mean((shifted @ error) ** 2)
        assert values[f"{name}_error"][0, 0] - 1 == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
def test_guide_bagging_reproduces_published_values(run_study):
    """The expected values come from the code subagging-asymptotics, for ‖β0‖ = σ = 1."""
    assert len(write_guide_module("my_bagging").splitlines()) < 25
    single, limit = 2.227707, 1.445457
    overrides = [
        "n=200",
        "p=100",
        "lam=0.1",
        "signal.values=[0,2]",
        "theory.test_error=my_bagging.bagged_error",
        "estimator=my_bagging.bagged_ridge",
        "estimator.bagged_ridge.fraction=0.25",
        "replicates=200",
    ]
    formula = runpy.run_path("my_bagging.py")["bagged_error"]
    assert formula(0.1, 200, 100, np.ones(1), 1, np.inf, 0.25) == pytest.approx(limit, abs=1e-6)
    study = run_study(*overrides, "+grid.estimator.bagged_ridge.members=[1,4]")
    rows = study.summary.query("metric == 'test_error'")
    expected = [single, limit + (single - limit) / 4]
    np.testing.assert_allclose(rows["theory"], expected, atol=1e-6)
    np.testing.assert_allclose(rows["mean"], expected, rtol=0.02)
    assert (
        study.verdicts[["metric", "verdict"]].to_numpy().tolist() == [["test_error", "agrees"]] * 2
    )


@pytest.mark.slow
def test_changed_theory_gives_new_verdict_without_refit(run_study, capsys):
    def make_formula(factor):
        # The exact test error of least squares on Gaussian rows.
        return lambda n, p, noise_scale: factor * noise_scale**2 * (1 + p / (n - p - 1))

    keys = {"estimator": fit_ridge, "lam": 0, "replicates": 200}
    right, wrong = (run_study(theory={"test_error": make_formula(x)}, **keys) for x in (1, 1.3))
    assert [study.verdicts["verdict"].item() for study in (right, wrong)] == ["agrees", "differs"]
    assert right.path != wrong.path
    output = capsys.readouterr().out
    assert "computed 0 replicates" in output and "error in your formula" in output
    assert "No theory" not in output


def test_theory_receives_cell_parameters_and_may_abstain():
    def formula(lam, penalty, block_size, design_additive_block_size, covariance):
        assert block_size == design_additive_block_size
        return None if penalty == "lasso" or lam == 1 else block_size + np.trace(covariance)

    theory = {"test_error": formula, "support": 0.5}
    lasso, ridge = build_cells("design=additive", "design.additive.block_size=5", theory=theory)
    assert {name: list(curve) for name, curve in lasso.user_theory.items()} == {
        "support": [0.5] * 2
    }
    np.testing.assert_allclose(ridge.user_theory["test_error"], [15, np.nan])


@pytest.mark.parametrize(
    ("theory", "message"),
    [
        (lambda lam: 1, "theory must map metrics"),
        ({"test_eror": 1}, "Did you mean 'test_error'"),
        ({"test_error": [1, 2]}, "theory.test_error must be a finite number"),
        ({"test_error": lambda lam, sigma: 1}, "for test_error has the unknown parameter 'sigma'"),
        ({"test_error": lambda lam: np.log(lam - 0.5)}, "with lam = 0.2.*returned nan"),
        ({"test_error": lambda beta: beta}, r"returned an array of shape \(10,\)"),
        ({"test_error": lambda lam: lam[0]}, "with lam = 0.2.*raised IndexError"),
        ({"test_error": lambda lam: None}, "returned None in every cell"),
    ],
)
def test_invalid_theory_is_refused(theory, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_cells(theory=theory)


@pytest.mark.slow
def test_user_twin_admits_dependent_rows_and_replays(run_study):
    write_guide_module("my_panel")
    overrides = "design=my_panel.draw_signs", "penalty=ridge", "n=80", "p=60", "replicates=200"
    with pytest.raises(raysweep.InputError, match="or set twin"):
        run_study(*overrides)
    matched = run_study(*overrides, "twin=my_panel.draw_normals")
    independent = run_study(*overrides, "twin=gaussian")
    assert list(matched.cells["design"]) == ["draw_signs", "draw_normals"]
    assert matched.cells["cell"][0] == independent.cells["cell"][0]
    query = "metric == 'estimation_risk'"
    assert list(matched.verdicts.query(query)["verdict"]) == ["agrees"]
    assert list(independent.verdicts.query(query)["verdict"]) == ["differs", "differs"]
    twin_id = matched.cells["cell"][1]
    X, y, beta = raysweep.load(matched.path, trust_code=True).replay(twin_id, 3)
    stored = matched.replicates.query("cell == @twin_id and replicate == 3")["estimation_risk"]
    np.testing.assert_allclose(stored, np.sum((fit_ridge(X, y, [0.2, 1]) - beta) ** 2, axis=1))


def test_built_in_twin_takes_parameters_and_design_covariance():
    overrides = "design=iid", "covariance=ar1", "penalty=ridge"
    (cell,) = build_cells(*overrides, "twin={name:iid,law:uniform}")
    assert cell.id == build_cells(*overrides)[0].id
    assert cell.twin.id == build_cells(*overrides, "design.iid.law=uniform")[0].id
    assert cell.twin.twin is cell.twin


def draw_repeated_rows(rng, n, p):
    return 2 * np.repeat(rng.standard_normal((n // 2, p)), 2, axis=0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"twin": "gausian"}, "Unknown twin 'gausian'. Did you mean 'gaussian'"),
        ({"twin": ["iid", "gwas"]}, "twin must be one design"),
        ({"twin": "mixture"}, "same kind of labels"),
        ({"grid": {"twin": ["iid", "gwas"]}}, "two different twins"),
        ({"twin": draw_repeated_rows}, r"draw_repeated_rows is not isotropic.*(3\.\d+|4\S*) times"),
    ],
)
def test_invalid_twin_is_refused(keys, message):
    with pytest.raises(raysweep.InputError, match=message):
        build_cells(**keys)


@pytest.mark.slow
def test_function_plugins_run_on_workers_and_label_outputs(capsys):
    def measure(beta_hat, beta, X, y, rng):
        return {"perturbed": beta_hat[0] + rng.random()}

    def draw_signs(rng, n, p):
        return rng.choice([-1, 1], (n, p))

    keys = {"estimator": fit_noise, "metrics": [measure], "twin": draw_signs, "path_name": "depth"}
    study = raysweep.run(*SMALL, "replicates=4", "ray.workers=1", "mlflow.uri=off", **keys)
    rows = study.summary.query("metric == 'perturbed'")
    expected = simulate_cell(build_cells(**keys)[0], 4)["perturbed"].mean(axis=0)
    np.testing.assert_allclose(rows[["plain_mean", "twin_plain_mean"]].T, [expected] * 2)
    assert study.plot().axes[0].get_xlabel() == "depth"
    page = (study.path / "report.html").read_text()
    for text in capsys.readouterr().out, page:
        assert "best depth" in text and "Gaussian twin" not in text
        assert not re.search("(at|over|best|of) λ", text)
