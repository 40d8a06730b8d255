"""A repeated or extended run computes only the missing replicates."""

import shutil
import sys

import duckdb
import pandas as pd
import pytest
from support import (
    INLINE,
    TINY,
    Process,
    assert_tables_equal,
    list_part_paths,
    read_file_contents,
    read_replicate_rows,
    run_tiny_study,
)

import raysweep
from raysweep.errors import InputError, StoreError
from raysweep.study import pipeline

pytestmark = pytest.mark.slow

STUDY = *INLINE, "design=additive"


@pytest.fixture(scope="module")
def reference_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    raysweep.run(*STUDY, f"output={directory}")
    return directory


@pytest.fixture
def output(reference_output, tmp_path):
    return shutil.copytree(reference_output, tmp_path / "my results")


@pytest.mark.parametrize(
    ("change", "computed", "reused"),
    [
        ("margin=0.1", 0, 80),
        ("lam=[1,0.1]", 0, 80),
        ("replicates=25", 0, 50),
        ("replicates=100", 120, 80),
        ("penalty=[lasso,ridge]", 80, 80),
        ("design=[iid,additive]", 40, 80),  # The twin is shared.
        ("design=gaussian", 0, 40),
        ("design.additive.block_size=5", 40, 40),
        ("lam=[0.1,1,2]", 80, 0),
        ("noise.scale=2", 80, 0),
        ("seed=1", 80, 0),
    ],
)
def test_resume_counts_after_change(change, computed, reused, output):
    outcome = run_tiny_study(output, *STUDY, change)
    assert (outcome.computed_count, outcome.reused_count) == (computed, reused)


def test_cached_run_does_not_import_ray(output):
    script = (
        "import sys, raysweep; raysweep.run(*sys.argv[1:]);"
        "raysweep.run(*sys.argv[1:], margin=0.1); assert 'ray' not in sys.modules"
    )
    study = *TINY, "design=additive", f"output={output}"
    with Process(sys.executable, "-c", script, *study, cwd=output.parent) as run:
        assert run.wait_for_exit().count("computed 0 replicates and reused 80") == 2


def test_stored_study_is_immutable_and_exportable(output, tmp_path, capsys):
    original = raysweep.load(output)
    files, replicates = read_file_contents(original.path), original.replicates
    extended = raysweep.run(*STUDY, "replicates=60", f"output={output}")
    assert "computed 40 replicates and reused 80" in capsys.readouterr().out
    raysweep.run(*STUDY, f"output={output}")
    assert extended.path != original.path and read_file_contents(original.path) == files
    assert_tables_equal(raysweep.load(original.path).replicates, replicates)
    with pytest.raises(InputError, match="It holds these studies"):
        raysweep.load(output)

    raysweep.load(original.path).export(tmp_path / "archive")
    shutil.rmtree(output)
    copy = raysweep.load((tmp_path / "archive").rename(tmp_path / "moved"))
    assert read_file_contents(copy.path) == files and len(
        read_replicate_rows(tmp_path / "moved")
    ) == len(replicates)
    assert_tables_equal(copy.replicates, replicates)
    assert copy.replay(copy.cells["cell"][0], 3).X.shape == (20, 10)
    assert "design=additive" in copy.tables.command and "numpy" in copy.tables.versions


def test_parts_are_readable_by_pandas_and_duckdb(output):
    run_tiny_study(
        output, *STUDY, "metrics=[recovery]", "labels=linear", "controls=false", "replicates=5"
    )
    (list_part_paths(output)[0].parent / "_writing").write_bytes(b"left by a killed run")
    table = pd.read_parquet(output / "replicates")
    assert len(table) == 2 * 2 * (40 + 5)
    assert not table.duplicated(["cell", "replicate", "lam"]).any()
    query = "select count(*), sum(estimation_risk), count(extra['recovery']) from read_parquet(?)"
    totals = duckdb.execute(query, [f"{output}/replicates/*/*.parquet"]).fetchone()
    assert totals == (180, pytest.approx(table["estimation_risk"].sum()), 20)


def flip_bit(content):
    return content[:900] + bytes([content[900] ^ 4]) + content[901:]


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: content[:-20], lambda content: b"", flip_bit],
    ids=["truncated", "empty", "bit_flip"],
)
def test_corrupt_part_is_quarantined_and_recomputed(corrupt, reference_output, output, capsys):
    part = list_part_paths(output)[0]
    part.write_bytes(corrupt_content := corrupt(part.read_bytes()))
    with pytest.raises(StoreError, match=rf"{part.name} is damaged\. Run the study's command"):
        _ = raysweep.load(output).replicates
    study = raysweep.run(*STUDY, f"output={output}")
    text = capsys.readouterr().out
    assert (
        f"{part} is truncated or damaged" in text and "computed 40 replicates and reused 40" in text
    )
    assert list(read_file_contents(output / "damaged").values()) == [corrupt_content]
    assert_tables_equal(study.replicates, raysweep.load(reference_output).replicates)


def test_part_deleted_during_run_is_recomputed(reference_output, tmp_path, monkeypatch):
    deleted_paths = []

    def delete_part_and_analyse(*arguments):
        monkeypatch.undo()
        if not deleted_paths:
            deleted_paths.append(list_part_paths(tmp_path)[0])
            deleted_paths[0].unlink()
        return pipeline.analyse_checkpoint(*arguments)

    monkeypatch.setattr(pipeline, "analyse_checkpoint", delete_part_and_analyse)
    assert run_tiny_study(tmp_path, *STUDY).computed_count == 120
    assert_tables_equal(read_replicate_rows(tmp_path), read_replicate_rows(reference_output))


@pytest.mark.parametrize("file", ["studies/*/summary.parquet", "studies/*/study.json", "theory/*"])
def test_corrupt_derived_file_is_rebuilt(file, reference_output, output):
    for path in output.glob(file):
        path.write_bytes(path.read_bytes()[:100])
    if file == "theory/*":
        shutil.rmtree(output / "studies")
    raysweep.run(*STUDY, f"output={output}")
    assert_tables_equal(raysweep.load(output).summary, raysweep.load(reference_output).summary)


@pytest.mark.parametrize("file", ["report.html", "summary.csv", "config.yaml"])
def test_truncated_study_file_is_rewritten(file, output):
    (path,) = output.glob(f"studies/*/{file}")
    path.write_bytes(path.read_bytes()[:100])
    raysweep.run(*STUDY, f"output={output}")
    assert len(path.read_bytes()) > 300


@pytest.mark.parametrize("file", ["format.json", "studies/*/study.json"])
def test_newer_format_is_rejected_and_unchanged(file, output):
    (marker,) = output.glob(file)
    marker.write_text('{"format": 2}')
    original_contents = read_file_contents(output)
    for action in lambda: raysweep.run(*STUDY, f"output={output}"), lambda: raysweep.load(output):
        with pytest.raises(StoreError, match=r"has format version 2.*Upgrade raysweep"):
            action()
    assert read_file_contents(output) == original_contents


def test_dry_run_reports_cache_and_writes_nothing(output, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    list_part_paths(output)[0].write_bytes(b"")
    original_contents = read_file_contents(tmp_path)
    dry_run_overrides = "dry_run=true", "replicates=100", "mlflow.uri=null", "ray.workers=null"
    raysweep.run(*STUDY, *dry_run_overrides, f"output={output}")
    text = capsys.readouterr().out
    assert " 40 of 100 replicates cached" in text and " 0 of 100 replicates cached" in text
    assert "additive, ridge: 20 × 10, 2 λ" in text and "Expected time" in text and " GB" in text
    raysweep.run(*STUDY, *dry_run_overrides, "output=new")
    assert read_file_contents(tmp_path) == original_contents and not (tmp_path / "new").exists()


def test_copied_study_loads_without_replicates(reference_output, tmp_path):
    study = raysweep.load(reference_output)
    copy = raysweep.load(shutil.copytree(study.path, tmp_path / "for my coauthor"))
    assert_tables_equal(copy.verdicts, study.verdicts)
    cell = study.cells["cell"][0]
    assert (copy.replay(cell, 3).X == study.replay(cell, 3).X).all()
    with pytest.raises(InputError, match="moved away from its replicates"):
        _ = copy.replicates
    with pytest.raises(InputError, match=r"replicate must be .* from 0"):
        copy.replay(cell, 10**12)
