"""`compare`, on real studies and on studies that release 0.1.0 stored."""

import re
from pathlib import Path

import matplotlib.pyplot
import numpy as np
import pytest

import raysweep
from raysweep import InputError, load
from raysweep.study.comparison import compare

RELEASED = Path(__file__).parents[1] / "compatibility/release-0.1.0/studies"
SETTINGS = "penalty=ridge n=20 replicates=8"


def get_curves(figure, label):
    lines = [line for ax in figure.axes for line in ax.lines]
    return [line.get_xydata() for line in lines if line.get_label() == label]


@pytest.mark.slow
def test_compare_overlays_studies_with_shared_twin(study_runner):
    studies = [study_runner(f"design={d} lam=[0.1,1] {SETTINGS}") for d in ("iid", "elliptical")]
    comparison = compare(studies[0], studies[1].path)
    assert list(comparison.table["study"]) == ["iid", "elliptical"]
    figure = comparison.plot()
    assert len(figure.axes) == len(get_curves(figure, "Gaussian twin")) == 1
    rows = comparison.table.to_dict("records")
    for study, row, curve in zip(studies, rows, get_curves(figure, "design"), strict=True):
        verdict = study.verdicts.query("metric == 'estimation_risk' and reference == 'twin'")
        assert [row["twin_verdict"], row["twin_gap"]] == list(verdict[["verdict", "gap"]].iloc[0])
        assert row["risk"] == study.optimum["risk"].item()
        summary = study.summary.query("metric == 'estimation_risk'")
        np.testing.assert_array_equal(curve, summary[["lam", "mean"]])


@pytest.mark.slow
def test_compare_handles_different_keys_grids_and_margins(study_runner):
    first = study_runner(f"design=iid lam=[0.1,1] +grid.noise.scale=[0.5,1] {SETTINGS}")
    second = study_runner(
        "design=iid lam=[0.3,1,3] penalty=ridge n=[20,30] replicates=8 margin=0.2"
    )
    comparison = compare(first, second, names=["A", "B"])
    expected = [["A", 20, 0.5, 0.05], ["A", 20, 1, 0.05], ["B", 20, 1, 0.2], ["B", 30, 1, 0.2]]
    assert comparison.table[["study", "n", "noise.scale", "margin"]].values.tolist() == expected
    figure = comparison.plot()
    assert len(figure.axes) == 1 and list(map(len, get_curves(figure, "design"))) == [2, 2, 3, 3]
    (ax,) = comparison.plot(kind="gaps", where={"study": "B"}).axes
    assert ax.patches[0].get_y() == -0.2
    with pytest.raises(InputError, match=r"lam=0\.1 is not on the grid of B"):
        comparison.plot(lam=0.1)


@pytest.mark.slow
def test_compare_keeps_identical_studies_apart():
    study = load(next(RELEASED.glob("n_sweep-*")))
    comparison = compare(study, study)
    assert comparison.table["study"].nunique() == 2
    assert list(comparison.summary["cell"]) == 2 * list(study.summary["cell"])
    assert len(get_curves(comparison.plot(), "design")) == 2 * study.cells["requested"].sum()


def test_compare_rejects_invalid_arguments():
    study = load(next(RELEASED.glob("table-*")))
    with pytest.raises(InputError, match="at least 2 studies"):
        compare(study)
    with pytest.raises(InputError, match="got DataFrame"):
        compare(study, study.summary)
    with pytest.raises(InputError, match="2 distinct strings"):
        compare(study, study, names=["a", "a"])


@pytest.mark.slow
def test_report_page_examples_run(study_runner, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = study_runner("design=iid n=[200,400] ratio=0.05 lam=[0.1,1] replicates=4")
    other = study_runner("design=elliptical n=20 lam=[0.3,3] replicates=4")
    monkeypatch.setattr(raysweep, "run", lambda *overrides: other)
    monkeypatch.setattr(raysweep, "compare", compare, raising=False)
    namespace = {"study": study, "raysweep": raysweep, "matplotlib": matplotlib}
    page = (Path(__file__).parents[2] / "docs/report.md").read_text("utf-8")
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, namespace)
    matplotlib.pyplot.close(namespace["figure"])
    assert (tmp_path / "risk.pdf").exists() and len(namespace["comparison"].table) == 6
