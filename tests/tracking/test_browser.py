"""The printed link, opened in a browser during and after a run."""

import re
import shutil
import signal

import pytest
from report.synthetic import SPECIAL_TEXT, make_tables
from support import TIMEOUT_SECONDS, TINY, start_command, wait_until
from system.gate import GATED_STUDY, Gate
from system.servers import Server, start_mlflow_server
from tracking.helpers import finish_study, start_tracker

from raysweep.report import files

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("mlflow_browser")]

STUDY = *TINY, *GATED_STUDY, "ray.workers=0"
MARKDOWN_TEXT = "**b** _i_ `c` [l](x) a|b www.example.com http://example.com @me :smile: &lt; ¨D"


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    gate.close()
    return gate


def wait_for_link(run):
    return wait_until(lambda: re.search(r"MLflow: .*?(http://\S+)\n", run.output), run)[1]


def open_page(browser, link):
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(1000 * TIMEOUT_SECONDS)
    page.goto(link)
    return page


def assert_on_first_screen(page, locator):
    locator.wait_for()
    box, frame = locator.bounding_box(), page.locator("iframe").bounding_box()
    assert box["height"] > 0 and box["y"] + box["height"] <= frame["y"] + frame["height"] + 1
    assert box["x"] + box["width"] <= frame["x"] + frame["width"] + 1


def assert_figure_and_verdict_on_first_screen(page):
    frame = page.frame_locator("iframe")
    curves = frame.locator("figure svg:has(g.design):has(g.twin):has(g.theory)")
    for locator in curves, frame.locator("svg.gap"), frame.locator("td .badge").first:
        assert_on_first_screen(page, locator)


def assert_live_overview(page):
    frame = page.frame_locator("iframe")
    assert_figure_and_verdict_on_first_screen(page)
    frame.get_by_text(re.compile(r"Running: \d+ of 200 replicates.* Provisional")).wait_for()
    assert "simulated labels" in frame.locator("#status").inner_text()
    page.get_by_text("Ridge on the custom design, n = 20, p = 10").first.wait_for()


def assert_final_overview(page, terminal_output):
    frame = page.frame_locator("iframe")
    frame.locator("#status.finished").wait_for()
    assert_figure_and_verdict_on_first_screen(page)
    assert not re.search("Running|[Pp]rovisional", frame.locator("main").inner_text())
    expected = re.search(r"twin: (.*?\]) +theory: (.*?\])", terminal_output).groups()
    fields = frame.locator("td.band").all_inner_texts()
    assert tuple(" ".join(field.split()) for field in fields) == expected


def test_link_with_mlflow_ui_shows_live_and_final_results(
    browser, gate, template_database, working_directory
):
    shutil.copy(template_database, working_directory)
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    # The artifacts of the template's experiment are in the template's directory.
    overrides = *STUDY, "mlflow.uri=null", "mlflow.experiment=browser"
    with (
        start_command(*overrides, cwd=working_directory, env=gate.env) as run,
        Server("mlflow", "ui", "--workers", 1, cwd=working_directory, env=environment) as server,
    ):
        link = wait_for_link(run)
        assert "run `mlflow ui` here" in run.output
        link = link.replace("http://127.0.0.1:5000", server.wait_until_ready().url)
        page = open_page(browser, link)
        assert_live_overview(page)
        gate.open()
        terminal_output = run.wait_for_exit()
        assert_final_overview(page, terminal_output)  # The page has not been reloaded.
        page.reload()
        assert_final_overview(page, terminal_output)
        page.close()


@pytest.fixture(scope="module")
def server(template_database, tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    shutil.copy(template_database, directory)
    with start_mlflow_server(directory) as server:
        yield server.wait_until_ready()


def test_link_with_mlflow_server_follows_interrupt_and_resume(browser, gate, server, tmp_path):
    overrides = *STUDY, f"mlflow.uri={server.url}", "mlflow.experiment=browser"
    with start_command(*overrides, cwd=tmp_path, env=gate.env) as run:
        page = open_page(browser, link := wait_for_link(run))
        assert_live_overview(page)
        run.popen.send_signal(signal.SIGINT)
        run.wait_for_exit(130)
    page.frame_locator("iframe").get_by_text("Interrupted at").wait_for()
    gate.open()
    with start_command(*overrides, cwd=tmp_path, env=gate.env) as run:
        assert wait_for_link(run) == link
        assert_final_overview(page, run.wait_for_exit())
    page.close()


def test_description_and_page_keep_user_text_as_text(browser, server, tmp_path):
    text = f"1. {MARKDOWN_TEXT} {SPECIAL_TEXT} </script>"
    tables = make_tables({"design": [text], "penalty": ["lasso"]})

    files.write_report(tables, tmp_path)

    def log_study():  # Under load, logging may time out; the next run then completes it.
        tracker = start_tracker(server.url, "special text", tables=tables)
        return re.match(r"MLflow: (\S+)", finish_study(tracker, tmp_path, tables))

    link = wait_until(log_study)
    page = open_page(browser, link[1])
    frame = page.frame_locator("iframe")
    assert frame.locator("td").first.inner_text().startswith(f"{text}, lasso")
    assert frame.locator("figcaption").inner_text() == f"{text}, lasso"
    assert not frame.locator("img").count()
    page.goto(link[1].partition("/artifacts/")[0])
    description = page.locator("div:has(> p > strong > a:text('Open the overview'))")
    assert description.locator("td").first.text_content() == f"{text}, lasso"
    assert f"on the {text} design" in description.text_content()
    assert description.locator("a").count() == description.locator("img").count() == 1
    assert not description.locator("em, code, li").count()
    assert description.locator("img").evaluate("image => image.decode().then(() => true)")
    page.close()
