"""Provisional analyses of a real study."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from support import INLINE, assert_tables_equal, read_replicate_rows, run_tiny_study

from raysweep.config.spec import build_spec
from raysweep.execution.writer import BatchWriter
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.replicate_store import ReplicateStore
from raysweep.study.pipeline import run_scheduler
from raysweep.study.provisional import ProvisionalAnalyser

pytestmark = pytest.mark.slow

STUDY = "design=elliptical", "ray.batch=16"


def run_with_provisional_analyses(output, *overrides):
    """Analyse provisionally after every batch. Return the outcome and the provisional results."""
    spec = build_spec([*INLINE, *overrides, f"output={output}"], {})
    store, callback, results = ReplicateStore(StorageDirectory(spec.output)), mock.Mock(), []

    def monitor(list_requests):
        analyser = ProvisionalAnalyser(
            spec.plan, store, list_requests, lambda _, result: results.append(result)
        )
        callback.on_batch_stored.side_effect = lambda *_: analyser.analyse_cells()
        return nullcontext()

    stored = store.scan_completed(list(spec.plan.cells), spec.plan.replicate_count)
    return run_scheduler(spec, stored, BatchWriter(store), callback, print, monitor), results


def test_provisional_gaps_equal_those_of_shorter_study(tmp_path):
    _, results = run_with_provisional_analyses(tmp_path, *STUDY, "replicates=96")
    # The twin advances with the design, so there are gaps from the first batches on.
    assert [result.summary["twin_replicates"][0] for result in results] == [16, 32, 48, 64, 80]
    (shorter,) = run_tiny_study(tmp_path, *STUDY, "replicates=64").analyses.values()
    mask = shorter.result.gaps["metric"] == "estimation_risk"
    for column in "gap", "low", "high":
        assert np.isfinite(results[3].gaps[column]).all()
        np.testing.assert_allclose(results[3].gaps[column], shorter.result.gaps[column][mask])


def test_provisional_analyses_change_neither_rows_nor_stopping(tmp_path):
    overrides = *STUDY, "replicates=1000", "precision=0.1"
    outcome, results = run_with_provisional_analyses(tmp_path / "live", *overrides)
    expected = run_tiny_study(tmp_path / "plain", *overrides)
    assert results and outcome.replicate_counts == expected.replicate_counts
    assert max(outcome.replicate_counts.values()) < 1000
    assert_tables_equal(*(read_replicate_rows(tmp_path / name) for name in ("live", "plain")))
