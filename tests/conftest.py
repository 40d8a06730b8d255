"""Restrict every test, and every process that a test starts, to the loopback interface."""

import os
import shutil

import pytest

# Set before Ray, MLflow or Arrow is imported, since they read these once.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
    MLFLOW_DISABLE_TELEMETRY="true",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
    MPLBACKEND="agg",
    OPENBLAS_NUM_THREADS="1",
)
for name in "RAY_ADDRESS", "MLFLOW_TRACKING_URI":
    os.environ.pop(name, None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Leave the figures out of reports, which saves most of a small study's time.

    The tests of reports and of tracking keep them, and so does any test marked `figures`. Also
    remove the timeout of a batch, which compiling a kernel could exceed.
    """
    with pytest.MonkeyPatch.context() as patch:
        needs_figures = item.path.parent.name in ("report", "tracking", "system")
        if not needs_figures and not item.get_closest_marker("figures"):
            patch.setattr("raysweep.report.files._write_figures", lambda *_: ([], []))
        patch.setattr("raysweep.simulation.batch.BATCH_TIMEOUT_SECONDS", float("inf"))
        return (yield)


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium that resolves no host name."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    arguments = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    arguments += ["--disable-gpu", "--disable-sync"]
    arguments += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=arguments)
