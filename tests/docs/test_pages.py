"""The docs' examples run, their links resolve, and the generated pages are current."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import raysweep
from raysweep.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
SMALL_SETTINGS = ["n=40", "replicates=8", "ray.workers=0", "mlflow.uri=off"]


def extract_code_blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def small_studies(tmp_path, monkeypatch):
    """Change to an empty directory, and reduce the size of every study."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    run = raysweep.run
    monkeypatch.setattr(
        raysweep, "run", lambda *overrides, **keys: run(*overrides, *SMALL_SETTINGS, **keys)
    )


@pytest.mark.slow
def test_extending_page_examples_run(small_studies):
    np.savetxt("samples.csv", np.random.default_rng(0).random((90, 12)), delimiter=",")
    command_count = 0
    for language, text in extract_code_blocks("extending.md"):
        if header := re.match(r"(?:# (\S+\.py)\n|# @package.*\n)", text):
            file = Path(header[1] or re.search(r"# File: (\S+)", text)[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        elif language == "python":
            exec(text, {"__name__": "guide"})
        else:
            for line in text.splitlines():
                assert main([*shlex.split(line)[3:], *SMALL_SETTINGS]) == 0, line
                command_count += "--list" not in line
    assert len(list(Path("results/studies").glob("*/report.html"))) == command_count + 2


@pytest.mark.slow
def test_results_page_example_runs(small_studies):
    ((_, text),) = extract_code_blocks("results.md")
    exec(text, namespace := {})
    assert namespace["X"].shape == (40, 24)
    assert raysweep.load("archive").summary.equals(namespace["study"].summary)


@pytest.mark.slow
def test_coverage_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_coverage.py"))["render_page"]()
    assert page == (ROOT / "docs/coverage.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_api_page_is_current():
    page = runpy.run_path(str(ROOT / "docs/make_api.py"))["render_page"]()
    assert page == (ROOT / "docs/api.md").read_text()


def test_api_docstrings_list_every_parameter():
    generator = runpy.run_path(str(ROOT / "docs/make_api.py"))
    for _, name, obj in generator["iter_public_objects"]():
        if generator["format_signature"](name, obj) != name:
            documented = re.findall(r"^- `\**(\w+)`: ", generator["format_docstring"](obj), re.M)
            parameters = {parameter.name for parameter in generator["list_parameters"](obj)}
            assert parameters <= set(documented), name
