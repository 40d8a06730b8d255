"""Select a tracking store without changing the schema of an existing database.

MLflow runs its migrations on any database that lacks one of its tables, as soon as a client opens
it. A database is therefore inspected through SQLAlchemy before MLflow receives its URI.
"""

import gzip
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock
import mlflow
import sqlalchemy
from mlflow.environment_variables import MLFLOW_ALLOW_FILE_STORE
from mlflow.store.db import utils as database_utils
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.uri import get_uri_scheme

from raysweep.redact import redact_text

# The relative form of MLflow's default, which special characters in the directory cannot break.
_DEFAULT_URI = "sqlite:///mlflow.db"


@dataclass(frozen=True)
class StoreSelection:
    """The store to log to.

    Attributes:
        uri: Its URI, or None if nothing can be logged.
        rejection: Why the requested store is not used, or None if it is.
    """

    uri: str | None
    rejection: str | None = None


def is_remote(uri: str | None) -> bool:
    """Return whether the store at `uri` is accessed over a network."""
    return uri is not None and "://" in uri and get_uri_scheme(uri) not in ("sqlite", "file")


def select_store(uri: str | None, fallback_directory: Path | None) -> StoreSelection:
    """Select the store at `uri` if it is compatible, else a database in `fallback_directory`.

    `uri=None` requests the store that `mlflow ui` opens. A missing SQLite database is created.
    """
    uri = uri or (_DEFAULT_URI if mlflow.get_tracking_uri().startswith("sqlite:") else "./mlruns")
    if (problem := _prepare_store(uri)) is None:
        return StoreSelection(uri)
    rejection = f"The store {redact_text(uri)} was left unchanged: {problem}"
    if fallback_directory is None:
        return StoreSelection(None, rejection)
    # One file per schema revision, so that the fallback never needs a migration either.
    path = fallback_directory / f"mlflow-{database_utils._get_latest_schema_revision()}.db"
    fallback_uri = _format_sqlite_uri(path)
    return StoreSelection(None if _prepare_store(fallback_uri) else fallback_uri, rejection)


def _format_sqlite_uri(path: Path) -> str:
    """Return the URI of the SQLite file `path`. SQLAlchemy decodes percent escapes from 2.1."""
    uri = f"sqlite:///{path}"
    return (
        uri if sqlalchemy.make_url(uri).database == str(path) else f"sqlite:///{quote(str(path))}"
    )


def _prepare_store(uri: str) -> str | None:
    """Create the store if it is a missing SQLite file. Return why it is unusable, or None."""
    scheme = get_uri_scheme(uri)
    if scheme in ("", "file") and not MLFLOW_ALLOW_FILE_STORE.get():
        return (
            f"it is a file store, which MLflow {mlflow.__version__} opens only with "
            "MLFLOW_ALLOW_FILE_STORE=true. `mlflow migrate-filestore` converts it to a database."
        )
    if scheme not in DATABASE_ENGINES:
        return None
    url = sqlalchemy.make_url(uri)
    if scheme == "sqlite" and url.database not in (None, "", ":memory:") and "uri" not in url.query:
        _create_sqlite_database(url)
    engine = database_utils.create_sqlalchemy_engine(uri)
    try:
        return _find_schema_mismatch(engine)
    finally:
        engine.dispose()


def _find_schema_mismatch(engine: sqlalchemy.Engine) -> str | None:
    """Return None if the database is empty or has the installed MLflow's schema, else why not."""
    inspector = sqlalchemy.inspect(engine)
    table_names = set(inspector.get_table_names())
    if not {"alembic_version", "experiments", "runs", "metrics", "params"} <= table_names:
        if _is_empty(inspector):
            return None
        return "it is neither empty nor an MLflow database."
    revision = database_utils._get_schema_version(engine)
    expected_revision = database_utils._get_latest_schema_revision()
    if revision == expected_revision and database_utils._all_tables_exist(engine):
        return None
    return (
        f"its schema (revision {revision}) is not that of the installed MLflow "
        f"{mlflow.__version__} ({expected_revision}). If it is older, `mlflow db upgrade URI` "
        "migrates it, after which older versions of MLflow cannot open it."
    )


def _is_empty(inspector: sqlalchemy.Inspector) -> bool:
    """Return whether the database has no table or view in any schema."""
    schemas: list[str | None] = [None]
    # In MySQL, the other schemas are other databases.
    if inspector.dialect.name in ("postgresql", "mssql"):
        system_schemas = ("information_schema", "sys")
        schemas += [s for s in inspector.get_schema_names() if s.lower() not in system_schemas]
    return not any(inspector.get_table_names(s) or inspector.get_view_names(s) for s in schemas)


def _create_sqlite_database(url: sqlalchemy.URL) -> None:
    """Create the SQLite store at `url` atomically, unless the file exists.

    It is built under a temporary name, because MLflow cannot open a partly created store, and
    under a lock, because two processes that create one store concurrently both crash.
    """
    path = Path(url.database or "")
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path, lock_path = (path.with_name(f".{path.name}.{end}") for end in ("new", "lock"))
    with filelock.FileLock(lock_path):
        if not path.exists():
            with temporary_path.open("wb") as file:
                file.write(_load_empty_database())
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
    # Later processes return at the existence check, so the lock file is no longer needed.
    lock_path.unlink(missing_ok=True)


def _load_empty_database() -> bytes:
    """Return a SQLite file with MLflow's tables. It is cached, since the migrations are slow."""
    cache_path = None
    with suppress(OSError, RuntimeError):  # RuntimeError means that there is no home directory.
        cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        cache_path = Path(cache_home, "raysweep", f"mlflow-{mlflow.__version__}.db.gz")
        with suppress(EOFError, zlib.error):  # The checksum of gzip detects a damaged file.
            if content := gzip.decompress(cache_path.read_bytes()):
                return content
    content = _create_empty_database()
    if cache_path:
        with suppress(OSError):
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            cache_path.write_bytes(gzip.compress(content, compresslevel=1))
    return content


def _create_empty_database() -> bytes:
    """Run MLflow's migrations in memory. A client adds the default experiment when it connects."""
    engine = sqlalchemy.create_engine("sqlite://")
    try:
        database_utils._initialize_tables(engine)
        with engine.connect() as connection:
            connection.exec_driver_sql("VACUUM")
            driver_connection: Any = connection.connection.driver_connection
            return bytes(driver_connection.serialize())
    finally:
        engine.dispose()
