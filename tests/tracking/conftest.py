import shutil

import psutil
import pytest
from tracking.helpers import TABLES, start_tracker

from raysweep.report import formatting


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """An empty working directory with special characters in its name. No worker may outlive it."""
    directory = tmp_path / "my 100% directory"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    yield directory
    children = [p for p in psutil.Process().children() if p.status() != psutil.STATUS_ZOMBIE]
    assert not [child for child in children if "raysweep.tracking.worker" in child.cmdline()]


@pytest.fixture(scope="session")
def study_directory(tmp_path_factory):
    """A directory with a placeholder report and figures for `TABLES`."""
    directory = tmp_path_factory.mktemp("study")
    (directory / "figures").mkdir()
    (directory / "report.html").write_text("<p>report</p>")
    for cell in formatting.list_requested(TABLES):
        (directory / "figures" / f"{formatting.get_figure_name(cell)}.png").write_bytes(b"png")
    return directory


@pytest.fixture(scope="session")
def template_database(tmp_path_factory):
    """A store without the study. Copying it is faster than creating a new one."""
    directory = tmp_path_factory.mktemp("template")
    tracker = start_tracker(f"sqlite:///{directory}/mlflow.db", "other", directory)
    assert "mlflow ui" in tracker.close()
    return directory / "mlflow.db"


@pytest.fixture
def database(template_database, tmp_path):
    return shutil.copy(template_database, tmp_path / "mlflow.db")
