"""Concurrent runs, a full disk, an unreachable tracking server, and object stores."""

import contextlib
import sqlite3
import sys
import urllib.request

import pytest
from pyarrow import fs
from support import (
    INLINE,
    TINY,
    Process,
    assert_tables_equal,
    can_run_command,
    find_free_port,
    list_part_paths,
    read_file_contents,
    read_replicate_rows,
    run_command,
    run_tiny_study,
    start_command,
    wait_until,
)
from system.gate import GATED_STUDY
from system.servers import Server

import raysweep
from raysweep import cli
from raysweep.errors import StoreError

pytestmark = pytest.mark.slow


def test_concurrent_runs_store_each_replicate_once(gate, reference_rows, tmp_path):
    gate.close()
    study = *INLINE, *GATED_STUDY, "mlflow.uri=null"
    with (
        start_command(*study, "ray.batch=3", cwd=tmp_path, env=gate.env) as first_run,
        start_command(*study, "ray.batch=7", cwd=tmp_path, env=gate.env) as second_run,
    ):
        wait_until(lambda: len(gate.list_blocked_pids()) == 2, first_run, second_run)
        gate.open()
        assert all(
            "MLflow: run `mlflow ui`" in run.wait_for_exit() for run in (first_run, second_run)
        )
    assert_tables_equal(read_replicate_rows(tmp_path / "results"), reference_rows)
    assert set(raysweep.load(tmp_path / "results").summary["replicates"]) == {100}
    with contextlib.closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        active = database.execute("select status from runs where lifecycle_stage = 'active'")
        assert active.fetchall() == [("FINISHED",)] * 2


def test_full_disk_error_leaves_store_intact(tmp_path):
    study = "replicates=2000", "ray.batch=50"
    run_tiny_study(tmp_path / "reference", *study)
    (tmp_path / "disk").mkdir()
    mount_namespace = "unshare", "--map-root-user", "--mount", "sh", "-c"
    if can_run_command(*mount_namespace, f"mount -t tmpfs none '{tmp_path}/disk'"):
        shell, limit, cause = (
            mount_namespace,
            "mount -t tmpfs -o size=200k none disk",
            "the disk is full",
        )
    else:
        shell, limit, cause = ("sh", "-c"), "ulimit -S -f 200", "File too large"
    script = f'{limit} && "$@"; status=$?; cp -r disk copy; exit $status'
    arguments = sys.executable, "-m", "raysweep", *INLINE, *study, "output=disk"
    with Process(*shell, script, "sh", *arguments, cwd=tmp_path) as run:
        terminal_output = run.wait_for_exit(1)
    assert terminal_output.splitlines()[-1].startswith("Error: Cannot write disk/replicates/"), (
        terminal_output
    )
    assert cause in terminal_output and "Traceback" not in terminal_output
    assert not list((tmp_path / "copy").rglob("_writing"))
    rerun = run_tiny_study(tmp_path / "copy", *study)
    assert rerun.reused_count >= 50 and not (tmp_path / "copy" / "damaged").exists()
    assert_tables_equal(
        read_replicate_rows(tmp_path / "copy"), read_replicate_rows(tmp_path / "reference")
    )


SECRET = "s3cretS3CRET"


def test_unreachable_tracker_is_completed_by_next_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    unreachable_uri = f"mlflow.uri=http://me:{SECRET}@127.0.0.1:{find_free_port()}/?token={SECRET}"
    assert cli.main([*INLINE, unreachable_uri]) == 0
    terminal_output = capsys.readouterr().out
    assert "does not have all of this study" in terminal_output and SECRET not in terminal_output
    assert cli.main([*INLINE, "mlflow.uri=null"]) == 0
    assert "computed 0 replicates" in capsys.readouterr().out
    with contextlib.closing(sqlite3.connect("mlflow.db")) as database:
        query = "select value from metrics where key = 'estimation_risk/simulated'"
        logged = {value for (value,) in database.execute(query)}
    assert logged == set(
        raysweep.load("results").summary.query("metric == 'estimation_risk'")["mean"]
    )
    assert not [
        file for file, content in read_file_contents(tmp_path).items() if SECRET.encode() in content
    ]


@pytest.fixture(scope="module")
def bucket_uri_factory(tmp_path_factory):
    """A function that returns the URI, with credentials, of a path on a mock S3 server."""
    with Server("moto.server", cwd=tmp_path_factory.mktemp("moto")) as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.open(
            urllib.request.Request(f"{server.wait_until_ready().url}/bucket", method="PUT")
        ).close()
        options = f"endpoint_override=127.0.0.1:{server.port}&scheme=http&region=us-east-1"
        yield lambda path, name="bucket": f"s3://me:{SECRET}@{name}/{path}?{options}"


def download_directory(uri, directory):
    files, root = fs.FileSystem.from_uri(uri)
    for info in files.get_file_info(fs.FileSelector(root, recursive=True)):
        if info.is_file:
            target = directory / info.path.removeprefix(f"{root}/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(files.open_input_file(info.path).read())
    return directory


def test_object_store_resume_load_export_and_redaction(bucket_uri_factory, tmp_path):
    output, working_directory = bucket_uri_factory("my/results"), tmp_path / "work"
    working_directory.mkdir()
    run_tiny_study(output, "replicates=25")
    terminal_output = run_command(
        *INLINE, f"output={output}", "mlflow.uri=null", cwd=working_directory
    )
    assert (
        "computed 15 replicates and reused 25" in terminal_output
        and "MLflow: run" in terminal_output
    )
    study = raysweep.load(output)
    assert len(study.replicates) == 80 and study.path.startswith("s3://***@bucket/my/results/")
    by_name = raysweep.load(
        bucket_uri_factory("my/results/studies/" + study.path.rpartition("/")[2])
    )
    assert_tables_equal(by_name.summary, study.summary)
    study.export(tmp_path / "copy").export(bucket_uri_factory("copy"))
    assert_tables_equal(raysweep.load(bucket_uri_factory("copy")).replicates, study.replicates)
    run_tiny_study(tmp_path / "local")
    assert_tables_equal(
        read_replicate_rows(download_directory(output, tmp_path / "fetched")),
        read_replicate_rows(tmp_path / "local"),
    )

    files = read_file_contents(tmp_path)
    assert {"report.html", "config.yaml", "mlflow.db"} <= {file.name for file in files}
    assert not [file for file, content in files.items() if SECRET.encode() in content]
    assert SECRET not in terminal_output + repr(study) + study.cells.to_csv()


def test_object_store_merges_concurrent_batches(bucket_uri_factory, tmp_path):
    outcome = run_tiny_study(bucket_uri_factory("parallel"), "ray.workers=2", "ray.batch=3")
    assert outcome.computed_count == 40
    run_tiny_study(tmp_path / "local")
    assert_tables_equal(
        read_replicate_rows(
            download_directory(bucket_uri_factory("parallel"), tmp_path / "fetched")
        ),
        read_replicate_rows(tmp_path / "local"),
    )
    assert len(list_part_paths(tmp_path / "fetched")) == 1


def test_missing_bucket_error_is_redacted(bucket_uri_factory):
    with pytest.raises(StoreError, match=r"Cannot \w+ s3://\*\*\*@absent/results") as error:
        raysweep.run(*TINY, f"output={bucket_uri_factory('results', 'absent')}")
    assert SECRET not in str(error.value)
