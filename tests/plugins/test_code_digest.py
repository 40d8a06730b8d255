"""A plug-in's digest depends on its code and its data, and on nothing else."""

import runpy
import subprocess
import sys

import pytest
from plugins.portable_plugins import PLUGINS

from raysweep.hashing.code_digest import compute_code_digest

FILES = {
    "package/__init__.py": "",
    "package/sub.py": "def f(x):\n    return x + NUMBER\n",
    "package/unused.py": "LIMIT = NUMBER\n",
    "package/relative.py": "def measure(x):\n    from .sub import f\n    return f(x)\n",
    "cases.py": """
import collections, functools, typing
import numpy as np
from scipy.stats import t
import package.sub
from indirect import by_name
from package.relative import measure as relative

def imported(x):
    from package import sub
    return sub.f(x)

class Holder:
    def __init__(self):
        self.helper = package.sub
holder = Holder()

class Dunder:
    def __getitem__(self, x):
        return x + NUMBER
dunder = Dunder()

class Named(typing.NamedTuple):
    a: int
    def draw(self):
        return NUMBER
named = Named(0)

def tagged(x):
    return tagged.size
tagged.size = NUMBER

@functools.singledispatch
def dispatched(x):
    return 0
dispatched.register(int, lambda x: NUMBER)

@functools.wraps(np.mean)
def wrapping(x):
    return NUMBER

np.savez("z.npz", a=[NUMBER])
Z = np.load("z.npz")
def archive(x):
    return Z["a"]

def distribution(rng):
    return t.rvs(8 + NUMBER, random_state=rng)

class Lazy:
    @functools.cached_property
    def size(self):
        return NUMBER
lazy = Lazy()

defaults = collections.defaultdict(lambda: NUMBER)
elementwise = np.frompyfunc(lambda v: NUMBER * v, 1, 1)

class Rows(list):
    pass
rows = Rows()
rows.scale = NUMBER
""",
    "indirect.py": "SIZE = NUMBER\ndef by_name():\n    return globals()['SIZE']\n",
}
NAMES = "relative imported holder dunder named tagged dispatched wrapping archive distribution lazy"
NAMES += " defaults elementwise rows by_name"
DIGEST_SCRIPT = f"""
import cases
from raysweep.execution.ray_backend.serialization import serialize_payload
from raysweep.hashing.code_digest import compute_code_digest
{{}}
print(*(compute_code_digest(getattr(cases, name)) for name in {NAMES.split()}))
open("payload", "wb").write(serialize_payload([cases.relative, cases.lazy, cases.archive]).content)
"""
WORKER_SCRIPT = """
import sys
from raysweep.execution.ray_backend.serialization import deserialize_payload
relative, lazy, archive = deserialize_payload(open(sys.argv[1], "rb").read(), ())
print(relative(10), lazy.size, archive(0)[0])
"""


def run_python(directory, *arguments):
    command = [sys.executable, "-B", "-c", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def compute_digests(directory, number, setup_code=""):
    (directory / "package").mkdir(exist_ok=True)
    for name, text in FILES.items():
        (directory / name).write_text(text.replace("NUMBER", str(number)))
    return dict(
        zip(NAMES.split(), run_python(directory, DIGEST_SCRIPT.format(setup_code)), strict=True)
    )


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    directory = tmp_path_factory.mktemp("baseline")
    return directory, compute_digests(directory, 1)


@pytest.mark.slow
def test_code_digest_changes_after_edit(baseline, tmp_path):
    edited = compute_digests(tmp_path, 2)
    assert [name for name, digest in baseline[1].items() if digest == edited[name]] == []


@pytest.mark.slow
def test_code_digest_is_stable_across_processes_and_calls(baseline, tmp_path):
    assert (
        compute_digests(tmp_path, 1, "import package.unused; cases.lazy.size; cases.dispatched(1)")
        == baseline[1]
    )


@pytest.mark.slow
def test_serialized_code_runs_without_source_files(baseline, tmp_path):
    assert run_python(tmp_path, WORKER_SCRIPT, baseline[0] / "payload") == ["11", "1", "1"]


def test_code_digest_is_independent_of_python_version_and_internal_names():
    """The expected values were computed with each of Python 3.11, 3.12 and 3.13."""
    assert {name: compute_code_digest(plugin) for name, plugin in PLUGINS.items()} == {
        "function": "f21fe87c12525e4a",
        "partial": "7de2d053a137c40d",
        "increment": "3d14db8c5c366851",
        "decrement": "f713a991350fa97e",
        "dataclass": "e43ec02136322f9b",
        "subclass": "7856066b903b7a73",
    }


def test_code_digest_describes_loaded_code_after_file_edit(working_directory):
    path = working_directory / "edited.py"
    functions = []
    for operator in "+", "**":
        path.write_text(f"def measure(x):\n    return x {operator} 2\n")
        functions.append(runpy.run_path(str(path))["measure"])
    assert compute_code_digest(functions[0]) != compute_code_digest(functions[1])
