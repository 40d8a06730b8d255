"""The disk cache of compiled kernels."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def kernel_runner(tmp_path):
    """A function that runs a kernel while regular files block both default cache directories."""
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    script = tmp_path / "script.py"
    script.write_text(
        "from raysweep.jit import kernel\n@kernel\ndef add_one(x):\n    return x + 1\n"
        "print(add_one(1), len(add_one.stats.cache_hits))\n"
    )
    env = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    env |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    return lambda: subprocess.run([sys.executable, script], env=env, capture_output=True, text=True)


def test_kernel_uses_private_cache_if_defaults_are_unwritable(kernel_runner, tmp_path):
    assert kernel_runner().stdout == "2 0\n"
    assert kernel_runner().stdout == "2 1\n"
    directory = tmp_path / f"raysweep-kernels-{os.getuid()}"
    assert directory.stat().st_mode & 0o777 == 0o700
    directory.chmod(0o777)
    assert "NUMBA_CACHE_DIR" in kernel_runner().stderr


def test_kernel_cache_follows_content_of_imported_sources(tmp_path):
    package = tmp_path / "kernels"
    package.mkdir()
    header = "from raysweep.jit import kernel\n"
    sources = {
        "__init__": "",
        "constants": "OFFSET = 1\n",
        "callee": header + "from kernels.constants import (\n    OFFSET,\n)\n"
        "@kernel\ndef add_offset(x):\n    return x + OFFSET\n",
        "caller": header + "from kernels import callee\n"
        "@kernel\ndef compute(x):\n    return callee.add_offset(x)\n",
    }
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)

    def run_caller():
        code = "from kernels.caller import *; print(compute(10), len(compute.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=tmp_path, text=True)

    assert run_caller() == "11 0\n"
    for file in package.glob("*.py"):
        os.utime(file, (0, 0))
    assert run_caller() == "11 1\n"
    (package / "callee.py").write_text(sources["callee"].replace("+", "-"))
    assert run_caller() == "9 0\n"
    (package / "constants.py").write_text("OFFSET = 2\n")
    assert run_caller() == "8 0\n"
