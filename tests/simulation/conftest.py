"""Fixtures of the simulation tests."""

import pytest

import raysweep
from raysweep.report import files


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    """A function that runs a ridge study in this process, without drawing its report."""
    monkeypatch.setattr(files, files.write_report.__name__, lambda *arguments: None)
    defaults = ["ray.workers=0", "mlflow.uri=off", "penalty=ridge", "n=40", f"output={tmp_path}"]
    return lambda overrides, **keys: raysweep.run(*defaults, *overrides.split(), **keys)
