"""Render an overview as a run's artifacts and as its Markdown description.

MLflow folds a description to 100 pixels and never refreshes it, so the printed link opens an HTML
artifact instead. MLflow shows that in a sandboxed frame, which can load a script from the server
but cannot fetch data. The page therefore polls a script that calls `showOverview` with its content.
"""

import json
import re
import time
from pathlib import Path
from urllib.parse import quote, urlsplit

from raysweep.redact import redact_text
from raysweep.report.templating import load_template
from raysweep.tracking import svg_figure
from raysweep.tracking.links import PAGE_ARTIFACT, format_page_path
from raysweep.tracking.overview import Overview

# MLflow serves ".js" as plain text, which a browser does not run.
UPDATE_ARTIFACT = "overview/update.mjs"
_MAX_DESCRIPTION_LENGTH = 5000  # The limit on a tag's length in older servers.
_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def render_artifacts(overview: Overview, uri: str, run_id: str) -> dict[str, bytes]:
    """Return the page and its files, by artifact path.

    Args:
        overview: The content of the page.
        uri: The tracking URI. The path of a server's URI is the prefix of the UI's URLs.
        run_id: The id of the run that stores the artifacts.
    """
    content = load_template(_TEMPLATE_DIRECTORY / "content.html").render(
        overview=overview, width=svg_figure.WIDTH, height=svg_figure.HEIGHT
    )
    update = {"html": content, "isRunning": overview.state == "running", "time": time.time()}
    prefix = urlsplit(uri).path.rstrip("/") if uri.startswith("http") else ""
    page = load_template(_TEMPLATE_DIRECTORY / "page.html").render(
        title=overview.title,
        update=update,
        update_path=f"{prefix}/{_format_artifact_url(UPDATE_ARTIFACT, run_id)}",
    )
    return {
        PAGE_ARTIFACT: page.encode(),
        UPDATE_ARTIFACT: f"showOverview({json.dumps(update)});".encode(),
    }


def render_description(
    overview: Overview, figure_path: str | None, experiment_id: str, run_id: str
) -> str:
    """Return the Markdown description. Its first lines, which are never folded, have the answer.

    `figure_path` is the artifact that it shows as an image.
    """
    summary = [overview.status, *overview.headlines]
    if overview.state == "finished":
        summary = [*overview.headlines, overview.status]
    link = f"[Open the overview]({format_page_path(experiment_id, run_id)})"
    blocks = [
        f"**{link}.** {escape_markdown(' '.join(summary))}",
        escape_markdown(" ".join([f"{overview.title}.", *overview.setup])),
    ]
    if figure_path:
        blocks.append(f"![Curves and gaps]({_format_artifact_url(figure_path, run_id)})")
    if overview.rows:
        lines = ["| cell | against the twin | against the theory |", "|---|---|---|"]
        for row in overview.rows:
            results = [
                f"**{name}** {escape_markdown(gap)}" for name, gap in row["results"].values()
            ]
            lines.append(f"| {' | '.join([escape_markdown(row['label']), *results])} |")
        blocks += [escape_markdown(f"{overview.caption}:"), "\n".join(lines)]
    text = "\n\n".join([*blocks, *map(escape_markdown, overview.notes)])
    if len(text) <= _MAX_DESCRIPTION_LENGTH:
        return text
    return text[:_MAX_DESCRIPTION_LENGTH].rpartition("\n")[0] or link


def escape_markdown(text: str) -> str:
    """Replace the characters that Markdown could interpret by character references.

    Backslashes would not suffice: MLflow also converts bare URLs, @mentions and :emoji:.
    """
    pattern = r"[^\w ,%=;.\u0080-\U0010ffff]|_|\.(?=[^\d ])|(?<=\d)\.(?= )|(?<=www)\.|^ |(?<= ) "
    return re.sub(pattern, lambda match: f"&#{ord(match[0])};", redact_text(text), flags=re.I)


def _format_artifact_url(path: str, run_id: str) -> str:
    return f"get-artifact?path={quote(path)}&run_uuid={run_id}"
