"""Fixtures for tests that import user modules."""

import importlib
import sys

import pytest


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A temporary working directory. Modules imported from it are unloaded after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
    importlib.invalidate_caches()
