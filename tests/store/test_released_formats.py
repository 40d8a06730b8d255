"""Results in every released format remain readable. A new format adds a data directory; never
regenerate an existing one.

`format-1/` is the output of this command, without the report and its figures:

    python -m raysweep name=old design=additive penalty=lasso n=20 p=10 lam=[0.1,1] replicates=12
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import assert_tables_equal, read_replicate_rows, run_tiny_study

import raysweep
from raysweep.analysis.tables import TABLE_NAMES
from raysweep.store.filesystem import StorageDirectory
from raysweep.store.parts import FORMAT_VERSION, PartHeader
from raysweep.store.predictions import read_prediction
from raysweep.store.replicate_store import ReplicateStore


@pytest.mark.slow
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_load_reads_released_format(version):
    output = Path(__file__).parent / f"format-{version}"
    study = raysweep.load(output)
    for name in (name for name in TABLE_NAMES if name not in ("diagnostics", "exponents", "tuned")):
        stored = pd.read_parquet(study.path / f"{name}.parquet")
        pd.testing.assert_frame_equal(getattr(study, name)[list(stored)], stored)
    assert list(study.cells["design"]) == ["additive", "gaussian"]
    assert "name=old" in study.tables.command and study.plot().axes

    risk = study.summary.query("metric == 'estimation_risk'")
    means = study.replicates.groupby(["design", "lam"])["estimation_risk"].mean()
    assert len(study.replicates) == 2 * 12 * 2
    np.testing.assert_allclose(means["additive"], risk["plain_mean"])
    np.testing.assert_allclose(means["gaussian"], risk["twin_plain_mean"])

    # The reads of a run that resumes from this directory.
    store, cell = ReplicateStore(StorageDirectory(output)), study.cells.iloc[0]
    assert store.scan_completed([cell["cell"]], 12)[cell["cell"]].intervals == ((0, 12),)
    (replicates,) = store.iter_chunks(PartHeader(cell.to_dict(), np.array([0.1, 1])), 12)
    np.testing.assert_allclose(
        replicates.values["estimation_risk"].mean(axis=0), risk["plain_mean"]
    )
    (theory,) = output.glob("theory/*.parquet")
    predicted = read_prediction(store.directory, theory.stem)["values"]["estimation_risk"]
    np.testing.assert_array_equal(predicted, risk["theory"])


def test_extending_released_part_preserves_its_rows(tmp_path):
    output = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "results")
    expected = read_replicate_rows(output)
    outcome = run_tiny_study(output, "design=additive", "penalty=lasso", "replicates=20")
    assert (outcome.reused_count, outcome.computed_count) == (24, 16)
    actual = read_replicate_rows(output).query("replicate < 12")
    # A control that was added since that release is NaN in its replicates.
    controls = [[item for item in row if not np.isnan(item[1])] for row in actual["controls"]]
    assert_tables_equal(actual.assign(controls=controls), expected)
