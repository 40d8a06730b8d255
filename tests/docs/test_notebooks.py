"""Every notebook runs from top to bottom, at a small size, and shows its figures."""

from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
SMALL_SETTINGS = ["n=50", "replicates=32", "lam=[0.05,0.5]", "mlflow.uri=off"]
SKIP_REPORT_FIGURES = (
    "from raysweep.report import files; files._write_figures = lambda *_: ([], [])"
)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_draws_figures(path, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    # One notebook keeps Ray, to start it from inside a kernel.
    settings = [*SMALL_SETTINGS, "ray.address=local" if path == NOTEBOOKS[0] else "ray.workers=0"]
    assert "SETTINGS = []" in cells[0].source
    cells[0].source = cells[0].source.replace("SETTINGS = []", f"SETTINGS = {settings}")
    if not any("Image(" in cell.source for cell in cells):
        cells[0].source += f"\n{SKIP_REPORT_FIGURES}"
    nbclient.NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))
    for cell in cells:
        printed = "".join(output.get("text", "") for output in cell.outputs)
        assert "failed" not in printed and "Warning" not in printed, printed
        if ".plot(" in cell.source or "Image(" in cell.source:
            assert any("image/png" in output.get("data", {}) for output in cell.outputs)
