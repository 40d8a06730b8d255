import importlib
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support import read_replicate_rows, run_tiny_study
from system.gate import GATED_STUDY, PLUGIN_DIRECTORY, Gate


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def short_tmpdir():
    """A TMPDIR that, unlike `tmp_path`, is short enough for Ray's socket paths."""
    directory = Path(tempfile.mkdtemp(prefix="t-", dir="/tmp"))
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def plugins():
    """The user's modules in `plugins/`, importable in this process."""
    sys.path.append(str(PLUGIN_DIRECTORY))
    yield importlib.import_module("my_lab")
    sys.path.remove(str(PLUGIN_DIRECTORY))


@pytest.fixture(scope="session")
def reference_rows(plugins, tmp_path_factory):
    """The rows of the gated study, computed in this process without faults."""
    directory = tmp_path_factory.mktemp("reference")
    run_tiny_study(directory, *GATED_STUDY)
    return read_replicate_rows(directory)
