import csv
import dataclasses
import shutil

import matplotlib
import numpy as np
import pandas as pd
import pytest
from report.synthetic import METRICS, SPECIAL_TEXT, make_tables

from raysweep.report import files

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    """The tables and the directory of a study with special characters in every text field."""
    figures = {
        f"../{SPECIAL_TEXT}": {"kind": "gaps", "title": SPECIAL_TEXT},
        "Unswept": {"x": "ratio", "hue": "noise.scale", "lam": "best"},
        "unswept": {"kind": "map", "x": "ratio", "y": "n"},
        "unswept!": {"metric": SPECIAL_TEXT},
    }
    metrics = ("estimation_risk", "objective", "support")
    tables = make_tables(
        {"design": [SPECIAL_TEXT]}, metrics=metrics, name=SPECIAL_TEXT, figures=figures
    )
    failure = {
        "cell": tables.cells["cell"][0],
        "cause": SPECIAL_TEXT,
        "count": 1,
        "first_replicate": 3,
    }
    tables = dataclasses.replace(
        tables,
        command=f"python -m raysweep\n{SPECIAL_TEXT}",
        cells=tables.cells.assign(no_theory=SPECIAL_TEXT),
        summary=tables.summary.replace({"metric": {"support": SPECIAL_TEXT}}),
        verdicts=tables.verdicts.replace({"metric": {"support": SPECIAL_TEXT}}).assign(
            reason=SPECIAL_TEXT
        ),
        failures=pd.DataFrame([failure]),
    )
    directory = tmp_path_factory.mktemp("small_study") / "study"
    files.preload_libraries()
    with matplotlib.rc_context({"text.usetex": True, "pdf.fonttype": 3}):
        files.write_report(tables, directory)
        assert matplotlib.rcParams["pdf.fonttype"] == 3
    return tables, directory


@pytest.fixture(scope="module")
def large_study(tmp_path_factory):
    grid = {"design": ["functional", "elliptical"], "n": [100, 200, 400, 800, 1600]}
    tables = make_tables(grid | {"noise.scale": list(np.arange(10) / 10)}, lam=[0.1, 0.5, 2])
    directory = tmp_path_factory.mktemp("large_study")
    files.write_report(tables, directory)
    return tables, directory


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    arguments = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    arguments += ["--disable-gpu", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=arguments)


def open_report(browser, directory, width):
    page = browser.new_page(viewport={"width": width, "height": 800})
    url, events = (directory / "report.html").as_uri(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(url)
    assert [event for event in events if not event.startswith("data:")] == [url]
    return page


def test_figure_files_have_unique_safe_names(small_study):
    _, directory = small_study
    assert [path.name for path in directory.parent.iterdir()] == ["study"]
    png_paths = list(directory.glob("figures/*.png"))
    assert len(png_paths) == 3 + 2 + 1
    assert {"unswept", "unswept-2", "distributions"} < {path.stem for path in png_paths}
    for path in png_paths:
        assert path.stem.replace("-", "").replace("_", "").isalnum()
        pdf = path.with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_csv_has_exact_numbers_and_no_formulas(small_study):
    tables, directory = small_study
    with (directory / "summary.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["mean"]) for row in rows] == list(tables.summary["mean"])
    assert {row["design"] for row in rows} == {f"'{SPECIAL_TEXT}"}
    assert not [text for row in rows for text in row.values() if text.startswith("=")]


def test_latex_table_is_escaped(small_study):
    comment, *table = (small_study[1] / "verdicts.tex").read_text().splitlines()
    assert comment.startswith("%") and table[0].startswith(r"\begin{tabular}")
    rows = [line.split(" & ") for line in table if line.endswith(r"\\")]
    assert [len(row) for row in rows] == [6, 6, 6]
    assert rows[1][2:4] == ["agrees", r"+2.0\% {[}+0.5\%, +3.5\%{]}"]


def test_report_starts_with_verdicts_and_escapes_text(small_study, browser):
    page = open_report(browser, small_study[1], 1100)
    headings = page.locator("h2").all_inner_texts()
    assert headings[:2] == ["Verdicts", "Curves"] and headings[-2:] == ["Failures", "Reproduce"]
    assert page.locator(".headline").first.inner_text() == (
        "Against the Gaussian twin, the estimation risk agrees in both cells."
    )
    assert f"on the {SPECIAL_TEXT} design" in page.locator("h1").inner_text()
    assert page.locator("pre").inner_text() == small_study[0].command
    text = page.locator("body").inner_text()
    assert f"No theory: {SPECIAL_TEXT}" in text and f"first at replicate 3): {SPECIAL_TEXT}" in text
    assert "“unswept” is left out: ratio does not vary" in text
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == 6 * [True]
    page.locator(".verdicts a").first.click()
    assert page.locator("figure:target").count() == 1


def test_report_with_200_cells_fits_narrow_viewport(large_study, browser):
    tables, directory = large_study
    assert len(tables.cells) == 200 and len(list(directory.glob("figures/*.png"))) <= 8
    page = open_report(browser, directory, 375)
    assert page.evaluate("document.documentElement.scrollHeight") < 8 * 800
    page.get_by_text("140 cells").click()
    assert page.locator(".verdicts tr:visible").count() == 140
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert page.locator(".verdicts tr:visible").count() == 200 * (1 + len(METRICS))
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
