"""A design's own prediction in a study: its storage, its order of arrival and its failures."""

from concurrent.futures import Future

import numpy as np
import pytest
from support import run_tiny_study

from raysweep.config.spec import build_spec
from raysweep.execution import prediction_cache
from raysweep.execution.executor import run_as_future
from raysweep.execution.prediction_cache import PredictionCache
from raysweep.execution.tasks import run_theory
from raysweep.model.model import Model
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.predictions import write_prediction
from raysweep.theory import row_norms
from raysweep.theory.prediction import Prediction

OVERRIDES = ["design=elliptical", "covariance=ar1", "penalty=ridge", "n=30", "lam=[0.1,1]"]


def open_cache(path):
    plan = build_spec(OVERRIDES, {}).plan
    cache = PredictionCache(plan, StorageDirectory(str(path)), Model.create_population)
    return cache, plan.requested_cells[0]


def test_own_prediction_is_stored_if_it_arrives_before_twin(tmp_path):
    cache, cell = open_cache(tmp_path)
    for item in (cell, cell.twin):
        assert cell.theory_id not in cache.predictions
        cache.save_result(item, run_as_future(run_theory, cache.prepare_input(item)))
    reopened, _ = open_cache(tmp_path)
    assert not reopened.missing_cells
    np.testing.assert_equal(*(x.predictions[cell.theory_id].values for x in (cache, reopened)))


def test_stored_reason_does_not_hide_own_prediction(tmp_path):
    _, cell = open_cache(tmp_path)
    write_prediction(StorageDirectory(str(tmp_path)), cell.theory_id, {"reason": "Not diagonal."})
    assert cell.theory_id in [item.theory_id for item in open_cache(tmp_path)[0].missing_cells]


def test_twin_failure_is_raised(tmp_path):
    cache, cell = open_cache(tmp_path)
    (future := Future()).set_exception(ZeroDivisionError())
    with pytest.raises(ZeroDivisionError):
        cache.save_result(cell.twin, future)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "value", "expected"),
    [
        (row_norms, "TIMEOUT_SECONDS", -1, "time limit"),
        (prediction_cache, "compute_row_norm_laws", lambda _: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_study_survives_failure_and_retries(tmp_path, monkeypatch, module, name, value, expected):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, value)
        outcome = run_tiny_study(tmp_path, *OVERRIDES, "replicates=4")
    (reason,) = (x.reason for x in outcome.predictions.values() if not isinstance(x, Prediction))
    assert expected in reason and len(outcome.analyses) == 1
    rerun = run_tiny_study(tmp_path, *OVERRIDES, "replicates=4")
    assert [type(x) for x in rerun.predictions.values()] == [Prediction] * 2


@pytest.mark.slow
def test_user_design_has_own_prediction(tmp_path):
    def draw(rng, n, p):
        return rng.standard_normal((n, p)) * np.sqrt(2 * rng.integers(2, size=(n, 1)))

    settings = "penalty=ridge", "n=200", "p=80", "lam=0.05", "replicates=0"
    outcomes = (
        run_tiny_study(tmp_path, *settings, design=draw),
        run_tiny_study(tmp_path, *settings, "design=elliptical"),
    )
    (twin, user), (_, elliptical) = (
        sorted(x.values["estimation_risk"][0] for x in outcome.predictions.values())
        for outcome in outcomes
    )
    assert user == pytest.approx(elliptical, rel=0.02) and user > 1.2 * twin
