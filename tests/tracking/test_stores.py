"""Incompatible stores are left unchanged, and the message names the cause."""

import pytest
from tracking.helpers import assert_complete, execute_sql, finish_study, read_runs, start_tracker

pytestmark = pytest.mark.slow

OLD_REVISION = "0584bdc529eb"  # The schema of MLflow 2.22.


def create_old_database(uri):
    """Create a store with MLflow's own migrations, up to `OLD_REVISION`."""
    from alembic import command
    from mlflow.store.db import utils

    engine = utils.create_sqlalchemy_engine(uri)
    utils.InitialBase.metadata.create_all(engine)
    config = utils._get_alembic_config(uri)
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, OLD_REVISION)
    engine.dispose()


def test_old_database_is_unchanged_and_fallback_is_used(working_directory, study_directory):
    create_old_database("sqlite:///mlflow.db")
    original_bytes = (working_directory / "mlflow.db").read_bytes()
    tracker = start_tracker(None, artifact_directory=working_directory / "output")
    message = finish_study(tracker, study_directory)
    assert (working_directory / "mlflow.db").read_bytes() == original_bytes
    (fallback,) = working_directory.glob("output/*.db")
    assert_complete(read_runs(fallback))
    assert f"mlflow.db was left unchanged: its schema (revision {OLD_REVISION})" in message
    assert f"mlflow ui --backend-store-uri 'sqlite:///{fallback}'" in message


def test_unrelated_database_is_unchanged(working_directory, study_directory, monkeypatch):
    execute_sql("unrelated.db", "create table runs (distance)")
    original_bytes = (working_directory / "unrelated.db").read_bytes()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite+pysqlite:///unrelated.db")
    message = finish_study(start_tracker(None), study_directory)
    assert (working_directory / "unrelated.db").read_bytes() == original_bytes
    assert "was not logged" in message and "neither empty nor an MLflow database" in message


def test_file_store_is_rejected_unless_allowed(working_directory, monkeypatch):
    from raysweep.tracking.stores import select_store

    (working_directory / "mlruns/0").mkdir(parents=True)
    (working_directory / "mlruns/0/meta.yaml").write_text("name: Default")
    selection = select_store(None, None)
    assert selection.uri is None
    assert "./mlruns was left unchanged: it is a file store" in selection.rejection
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    assert select_store(None, None).uri == "./mlruns"


def test_corrupt_database_is_reported_without_exception(working_directory, study_directory):
    (working_directory / "mlflow.db").write_text("not a database")
    assert "not a database" in finish_study(start_tracker(None), study_directory)
