import pytest

import raysweep


@pytest.fixture
def study_runner(tmp_path, monkeypatch):
    """A function that runs a real study in this process, without drawing the report's figures."""
    monkeypatch.setattr("raysweep.report.files._write_figures", lambda *_: ([], []))

    def run_study(overrides):
        local_overrides = ("ray.workers=0", "mlflow.uri=off", f"output={tmp_path}")
        return raysweep.run(*overrides.split(), *local_overrides)

    return run_study
