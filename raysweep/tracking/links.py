"""The link to a study's overview in MLflow's UI."""

import shlex

from raysweep.redact import redact_text

PAGE_ARTIFACT = "overview.html"


def format_page_path(experiment_id: str, run_id: str) -> str:
    """Return the URL of a run's overview, relative to the root of the UI."""
    run_path = f"#/experiments/{experiment_id}/runs/{run_id}"
    return f"{run_path}/artifacts/{PAGE_ARTIFACT}?workflowType=machine_learning"


def format_link(uri: str | None, experiment_id: str, run_id: str) -> str:
    """Return the URL of a run's overview, with the command that serves it if necessary."""
    path = format_page_path(experiment_id, run_id)
    if uri and uri.startswith(("http://", "https://")):
        return f"{redact_text(uri).replace('***@', '').partition('?')[0].rstrip('/')}/{path}"
    if uri and uri.startswith("databricks"):
        return f"{PAGE_ARTIFACT} of run {run_id} in experiment {experiment_id} at {uri}"
    option = f" --backend-store-uri {shlex.quote(uri)}" if uri else ""
    return f"run `mlflow ui{option}` here and open http://127.0.0.1:5000/{path}"
