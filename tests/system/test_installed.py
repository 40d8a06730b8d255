"""Installations outside the checkout, offline, with links to this environment's dependencies."""

import os
import shutil
import subprocess
import sys

import pytest
from support import (
    INLINE,
    REPOSITORY_ROOT,
    TINY,
    Process,
    assert_tables_equal,
    can_run_command,
    create_virtualenv,
    read_file_contents,
    read_replicate_rows,
    run_tiny_study,
    start_command,
)
from uv import find_uv_bin

pytestmark = pytest.mark.slow

CLEAN_ENVIRONMENT = {"PYTHONPATH": None, "VIRTUAL_ENV": None, "NUMBA_CACHE_DIR": None}
# Root ignores file permissions unless it drops this capability.
ENFORCE_PERMISSIONS = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()


@pytest.fixture
def source(tmp_path):
    directory = tmp_path / "source"
    for name in "raysweep", "conf":
        shutil.copytree(
            REPOSITORY_ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for pattern in "pyproject.toml", "README.md", "LICENSE*":
        for file in REPOSITORY_ROOT.glob(pattern):
            shutil.copy(file, directory)
    return directory


def install_package(requirement, directory):
    python = create_virtualenv(directory)
    options = "--offline", "--no-cache", "--no-deps", "--no-build-isolation", "--python", python
    with Process(
        find_uv_bin(), "pip", "install", *options, requirement, cwd=directory
    ) as installer:
        installer.wait_for_exit()
    return python


def test_read_only_wheel_under_uv_run(source, tmp_path, short_tmpdir):
    if not can_run_command(*ENFORCE_PERMISSIONS, "true"):
        pytest.skip("As root, this test needs setpriv to enforce file permissions.")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True
    )
    (wheel,) = source.glob("dist/*.whl")
    project, home = tmp_path / "my project", tmp_path / "home"
    python = install_package(wheel, project / ".venv")
    (project / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (package,) = project.glob(".venv/lib/*/site-packages/raysweep")
    home.mkdir()
    read_only_directories = [home, package, *(path for path in package.rglob("*") if path.is_dir())]
    original_contents = read_file_contents(package)
    for directory in read_only_directories:
        directory.chmod(0o555)
    env = CLEAN_ENVIRONMENT | {"HOME": home, "XDG_CACHE_HOME": None, "TMPDIR": short_tmpdir}
    env["UV_CACHE_DIR"] = tmp_path / "uv"
    uv_run = find_uv_bin(), "run", "--offline", "--no-sync", "--python", python
    try:
        study = "raysweep", *TINY, "ray.workers=1"
        with Process(*ENFORCE_PERMISSIONS, *uv_run, *study, cwd=project, env=env) as run:
            assert "computed 40 replicates" in run.wait_for_exit()
    finally:
        for directory in read_only_directories:
            directory.chmod(0o755)
    assert read_file_contents(package) == original_contents and not list(home.iterdir())
    assert list(short_tmpdir.glob("raysweep-kernels-*/*/*.nbi"))
    run_tiny_study(tmp_path / "inline")
    assert_tables_equal(
        read_replicate_rows(project / "results"), read_replicate_rows(tmp_path / "inline")
    )


def test_git_install_runs_packaged_experiment(source, tmp_path):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]:
        subprocess.run([*git, *step], cwd=source, check=True, capture_output=True)
    python = install_package(f"git+{source.as_uri()}", tmp_path / "venv")
    shutil.rmtree(source)
    overrides = "+experiment=functional", *INLINE, "n=60", "p=30"
    with start_command(*overrides, cwd=tmp_path, env=CLEAN_ENVIRONMENT, python=python) as run:
        assert "functional, ridge" in run.wait_for_exit()
    assert list(tmp_path.glob("results/studies/functional-*/report.html"))
    assert not list(tmp_path.glob("venv/lib/*/site-packages/conf"))
