"""Stored results are reused only if the user code still reproduces them."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import INLINE, read_file_contents, run_tiny_study

import raysweep
from raysweep.config.spec import build_spec
from raysweep.errors import ClusterError
from raysweep.execution.ray_backend.serialization import deserialize_payload, serialize_payload
from raysweep.hashing import user_modules
from raysweep.hashing.code_digest import compute_code_digest
from raysweep.study.staleness import has_user_code, resolve_generations

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.fixture(autouse=True)
def default_factor(monkeypatch):
    monkeypatch.setenv("TEST_FACTOR", "1")


def get_factor():
    return float(os.environ["TEST_FACTOR"])


def compute_scaled_risk(beta_hat, beta, X, y):
    return get_factor() * np.sum((beta_hat - beta) ** 2)


def compute_tiny_risk(beta_hat, beta, X, y):
    return 1e-30 * compute_scaled_risk(beta_hat, beta, X, y)


def count_exceedance(beta_hat, beta, X, y):
    return float(X[0, 0] > get_factor())


def fail_on_exceedance(beta_hat, beta, X, y):
    return np.nan if X[0, 0] > 10 * get_factor() else 1.0


def draw_permuted(rng, n, p):
    """Depends on a file, but only in the rows after the 60th."""
    X = rng.standard_normal((n, p))
    X[60:] *= float(Path("sign.txt").read_text())
    return X


class ScaledRidge(Ridge):
    def fit(self, X, y):
        return super().fit(X, get_factor() * y)


class ScaledPenalty:
    def value(self, u):
        return get_factor() * u**2

    def prox(self, x, step):
        return x / (1 + 2 * get_factor() * step)


def resolve_plan(*overrides, **keys):
    return resolve_generations(build_spec([*INLINE, *overrides, "output=results"], keys)).plan


def list_generations(*overrides, **keys):
    return [cell.generation for cell in resolve_plan(*overrides, **keys).cells.values()]


@pytest.mark.slow
def test_run_recomputes_after_environment_change_and_keeps_earlier_study(monkeypatch, capsys):
    def run_study(*overrides):
        return raysweep.run(*INLINE, "design=iid", *overrides, metrics=[compute_scaled_risk])

    def get_metric_ratio(study):
        means = study.summary.pivot(index="lam", columns="metric", values="plain_mean")
        return list(means["compute_scaled_risk"] / means["estimation_risk"])

    first = run_study()
    before = read_file_contents("results")
    monkeypatch.setenv("TEST_FACTOR", "3")
    run_study("dry_run=true")
    assert capsys.readouterr().out.count(" 0 of 40 replicates cached") == 2
    assert read_file_contents("results") == before

    second = run_study()
    assert "no longer reproduces the stored replicates of 2 cell(s)" in capsys.readouterr().out
    assert get_metric_ratio(second) == pytest.approx([3, 3])
    assert before.items() <= read_file_contents("results").items()
    reloaded = raysweep.load(first.path)
    assert get_metric_ratio(reloaded) == pytest.approx([1, 1])
    pd.testing.assert_frame_equal(reloaded.replicates, first.replicates)
    replayed = raysweep.load(second.path).replay(second.cells["cell"][0], 3)
    np.testing.assert_array_equal(replayed.X, first.replay(first.cells["cell"][0], 3).X)

    for factor, study in ("3", second), ("1", first):
        monkeypatch.setenv("TEST_FACTOR", factor)
        assert run_study().path == study.path
        assert "computed 0 replicates and reused 80" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "factor", "generation"),
    [
        ({"metrics": [compute_scaled_risk]}, 1 + 1e-9, 0),  # As with another machine's BLAS.
        ({"metrics": [compute_scaled_risk]}, 1.0001, 1),
        ({"metrics": [compute_tiny_risk]}, 2, 1),
        ({"metrics": [count_exceedance]}, 0.5, 1),  # Most replicates keep their value.
        ({"metrics": [fail_on_exceedance]}, 0, 1),
        pytest.param({"estimator": ["penalized", ScaledRidge()]}, 2, 1, marks=pytest.mark.slow),
    ],
)
def test_generation_after_change(keys, factor, generation, monkeypatch):
    run_tiny_study("results", **keys)
    assert not any(list_generations(**keys))
    monkeypatch.setenv("TEST_FACTOR", str(factor))
    assert list_generations(**keys)[-1] == generation


@pytest.mark.slow
def test_generation_is_verified_on_ray_workers(monkeypatch):
    keys = {"design": "iid", "metrics": [count_exceedance]}
    run_tiny_study("results", "design.iid.law=rademacher", **keys)
    monkeypatch.setenv("TEST_FACTOR", "5")
    monkeypatch.setattr("raysweep.study.replicate_verification.is_local_run", lambda *_: False)
    monkeypatch.delattr("raysweep.study.replicate_verification.InlineExecutor")
    assert list_generations("design.iid.law=rademacher", "ray.workers=1", **keys) == [0, 1]


@pytest.mark.slow
def test_generation_changes_if_input_changed_during_run(monkeypatch):
    run_tiny_study("results", metrics=[compute_scaled_risk])
    monkeypatch.setenv("TEST_FACTOR", "2")
    run_tiny_study("results", "replicates=50", metrics=[compute_scaled_risk])
    assert list_generations(metrics=[compute_scaled_risk]) == [1]
    monkeypatch.setenv("TEST_FACTOR", "1")
    assert list_generations("replicates=10", metrics=[compute_scaled_risk]) == [1]


@pytest.mark.slow
def test_study_id_changes_if_only_twin_is_stale(monkeypatch):
    keys = {"design": "iid", "metrics": [count_exceedance]}
    overrides = ["design.iid.law=rademacher"]
    run_tiny_study("results", *overrides, **keys)
    before = resolve_plan(*overrides, **keys)
    monkeypatch.setenv("TEST_FACTOR", "5")
    after = resolve_plan(*overrides, **keys)
    assert [cell.generation for cell in after.cells.values()] == [0, 1]
    assert after.id != before.id


def test_theory_id_follows_penalty_output_and_generation(monkeypatch):
    def build_cell():
        return build_spec(["replicates=0"], {"penalty": ScaledPenalty}).plan.requested_cells[0]

    cell = build_cell()
    assert replace(cell, generations={cell.base_id: 1}).theory_id != cell.theory_id
    monkeypatch.setenv("TEST_FACTOR", "2")
    assert build_cell().theory_id != cell.theory_id


@pytest.mark.slow
def test_model_id_follows_file_read_by_design():
    model_ids = []
    for sign in "1", "-1", "1":
        Path("sign.txt").write_text(sign)
        model_ids.append(resolve_plan("n=80", design=draw_permuted).requested_cells[0].model.id)
    assert model_ids[0] == model_ids[2] != model_ids[1]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["design=mixture", "metrics=[]"], [False]),
        (["design=iid", "metrics=[recovery]"], [False, False]),
        (["design=lindeberg", "design.lindeberg.base=custom"], [True, False]),
        (["design=iid", "metrics=[user_design.measure]"], [True, True]),
    ],
)
def test_has_user_code(overrides, expected):
    Path("user_design.py").write_text(
        "def draw(rng, n, p): return rng.normal(size=(n, p))\ndef measure(a, b, X, y): return 0"
    )
    if "design=lindeberg" in overrides:
        overrides = [*overrides, "+design.custom.draw=user_design.draw"]
    cells = list(build_spec([*INLINE, *overrides], {}).plan.cells.values())
    assert [has_user_code(cell) for cell in cells][: len(expected)] == expected


@pytest.mark.parametrize(
    "body",
    [
        "from user_constants import VALUE\ndef measure(a, b, X, y): return VALUE",
        "def measure(a, b, X, y):\n    import user_constants\n    return user_constants.VALUE",
    ],
    ids=["module_import", "function_import"],
)
def test_named_plugin_is_reloaded_after_edit(body):
    def evaluate_metric():
        cell = resolve_plan("metrics=[user_metric.measure]").requested_cells[0]
        return cell.optional_metrics[0].function.function(*range(4)), cell.id

    Path("user_metric.py").write_text(body)
    Path("user_constants.py").write_text("VALUE = 1")
    results = [evaluate_metric()]
    Path("user_constants.py").write_text("VALUE = 2")
    results.append(evaluate_metric())
    Path("user_metric.py").write_text(body + " + 5")
    results.append(evaluate_metric())
    assert [value for value, _ in results] == [1, 2, 7]
    assert len({cell_id for _, cell_id in results}) == 3

    sys.modules["user_metric"].measure.marker = "not reloaded"
    evaluate_metric()
    assert sys.modules["user_metric"].measure.marker == "not reloaded"


def test_worker_rejects_installed_plugin_that_differs_from_driver(monkeypatch):
    path = Path("site-packages/installed_metric.py").resolve()
    path.parent.mkdir()
    path.write_text("def measure(): return 1")
    monkeypatch.syspath_prepend(path.parent)
    function = __import__("installed_metric").measure
    compute_code_digest(function)
    content = serialize_payload(function).content
    assert (
        not user_modules.is_user_module("installed_metric")
        and deserialize_payload(content, ())() == 1
    )

    path.write_text("def measure(): return 22")
    del sys.modules["installed_metric"]  # A new worker imports the module from disk.
    with pytest.raises(ClusterError, match="installed_metric differs between the driver"):
        deserialize_payload(content, ())
