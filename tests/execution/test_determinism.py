"""A replicate is a pure function of its cell and its index."""

from unittest import mock

import numpy as np
import pytest
from support import assert_tables_equal, read_replicate_rows, run_tiny_study

from raysweep.execution import prediction_dispatcher, tasks

# The default normalizer depends on whether n is an axis, so subgrids need an explicit one.
GRID = (
    "design=[additive,gwas]",
    "penalty=[lasso,ridge]",
    "n=[24,30]",
    "p=20",
    "lam=log:0.05:2:4",
    "signal.normalizer=n",
)
PRECISION_GRID = *GRID, "n=24", "precision=0.04", "replicates=400"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    return run_tiny_study(directory, *GRID), read_replicate_rows(directory)


def assert_analyses_equal(actual, expected):
    """Assert that every cell of the run `actual` has the same analysis in the run `expected`."""
    assert actual.analyses
    for cell_id, (result, stop_reason) in actual.analyses.items():
        assert actual.replicate_counts[cell_id] == expected.replicate_counts[cell_id]
        assert stop_reason == expected.analyses[cell_id].stop_reason
        np.testing.assert_equal(result.summary, expected.analyses[cell_id].result.summary)
        np.testing.assert_equal(result.verdicts, expected.analyses[cell_id].result.verdicts)


@pytest.mark.parametrize(
    "change",
    [
        ["ray.batch=7"],
        ["ray.batch=1000"],
        pytest.param(["ray.workers=2", "ray.batch=9"], marks=pytest.mark.slow),
        ["design=[gwas,additive]", "penalty=[ridge,lasso]", "n=[30,24]"],
    ],
    ids=" ".join,
)
def test_results_independent_of_workers_batches_and_order(change, reference, tmp_path):
    assert_analyses_equal(run_tiny_study(tmp_path, *GRID, *change), reference[0])
    assert_tables_equal(read_replicate_rows(tmp_path), reference[1])


@pytest.mark.slow
def test_results_equal_after_incremental_growth(reference, tmp_path):
    single_cell = "design=gwas", "penalty=ridge", "n=30"
    run_tiny_study(tmp_path, *GRID, *single_cell, "replicates=13", "ray.batch=1")
    assert_analyses_equal(run_tiny_study(tmp_path, *GRID, *single_cell), reference[0])
    run_tiny_study(tmp_path, *GRID, "penalty=lasso", "replicates=21")
    assert_analyses_equal(run_tiny_study(tmp_path, *GRID), reference[0])
    assert_tables_equal(read_replicate_rows(tmp_path), reference[1])


@pytest.mark.slow
def test_results_independent_of_sibling_cells(tmp_path):
    grid = "penalty=elastic_net", "replicates=10"
    ratios = [i / 20 for i in range(1, 20)]
    combined = run_tiny_study(
        tmp_path / "all", *grid, f"+grid.penalty.elastic_net.l1_ratio={ratios}"
    )
    assert combined.computed_count == 190
    single = run_tiny_study(tmp_path / "one", *grid, "penalty.elastic_net.l1_ratio=0.85")
    assert_analyses_equal(single, combined)


@pytest.mark.slow
def test_stopping_depends_only_on_cell(tmp_path):
    first = run_tiny_study(tmp_path / "first", *PRECISION_GRID)
    assert "precision" in {analysis.stop_reason for analysis in first.analyses.values()}
    assert len({first.replicate_counts[cell_id] for cell_id in first.analyses}) > 1
    assert_analyses_equal(
        run_tiny_study(tmp_path / "ray", *PRECISION_GRID, "ray.workers=1", "ray.batch=50"), first
    )
    assert_tables_equal(
        read_replicate_rows(tmp_path / "ray"), read_replicate_rows(tmp_path / "first")
    )
    single = *PRECISION_GRID, "design=gwas", "penalty=lasso"
    run_tiny_study(tmp_path / "more", *single, "precision=null")
    rerun = run_tiny_study(tmp_path / "more", *single)
    assert rerun.computed_count == 0
    assert_analyses_equal(rerun, first)


@pytest.mark.slow
def test_remote_theory_equals_driver_theory(reference, tmp_path, monkeypatch):
    from raysweep.execution.ray_backend.executor import RayExecutor

    monkeypatch.setattr(prediction_dispatcher, "MIN_REMOTE_THEORY_SECONDS", 0)
    with mock.patch.object(
        RayExecutor, "submit", autospec=True, side_effect=RayExecutor.submit
    ) as submit:
        outcome = run_tiny_study(tmp_path, *GRID, "replicates=0", "ray.workers=1")
    functions = [call.args[1].function for call in submit.call_args_list]
    assert functions.count(tasks.run_theory) == len(outcome.predictions) == 12
    for theory_id, prediction in outcome.predictions.items():
        np.testing.assert_equal(prediction.values, reference[0].predictions[theory_id].values)
