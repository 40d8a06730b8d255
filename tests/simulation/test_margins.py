"""Margins for each metric: their keys, the verdicts, and the stored study."""

import numpy as np
import pytest
from rich.console import Console

import raysweep
from raysweep.config.spec import build_spec
from raysweep.errors import InputError
from raysweep.report.findings import describe_other_metrics
from raysweep.report.terminal import print_results


def build_plan(overrides, **keys):
    return build_spec(["n=20", "penalty=lasso", *overrides.split()], keys).plan


def test_margin_forms_give_one_plan():
    plans = [
        build_plan("margin=0.1 margin.support=0.02"),
        build_plan("margin={default:0.1,support:{absolute:0.02}}"),
        build_plan("", margin={"support": 0.02, "default": 0.1}),
    ]
    assert len({plan.id for plan in plans}) == 1 and plans[0].margin == 0.1
    assert plans[0].id != build_plan("margin=0.1").id
    assert plans[0].cells.keys() == build_plan("").cells.keys()


def test_coverage_has_absolute_default_margin():
    (cell,) = build_plan("metrics=[coverage] margin=0.1").requested_cells
    assert cell.margins["margin.coverage.absolute"] == 0.01


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("margin.suport=0.1", "metric in margin"),
        ("metric=coverage margin=0.02", "Set margin.coverage=0.02"),
        ("margin.regret=0.1", "metric in margin"),
        ("margin.support=0", "margin.support must"),
        ("margin.support.percent=5", "key of margin.support"),
        ("margin.support={absolute:1,relative:1}", "got both"),
    ],
)
def test_invalid_margin_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        build_plan(overrides)


@pytest.mark.slow
def test_margin_sets_scale_verdict_and_output(run_study):
    margins = "margin={estimation_risk:{absolute:2},support:{relative:0.001}}"
    study = raysweep.load(
        run_study(f"design=elliptical penalty=lasso lam=[0.2,0.3] replicates=40 {margins}").path
    )
    summary, gaps = study.summary.set_index("metric"), study.gaps.query("reference == 'twin'")
    verdicts = study.verdicts.query("reference == 'twin'").set_index("metric")["verdict"]
    for metric, verdict in ("estimation_risk", "agrees"), ("support", "differs"):
        mean, twin_mean = summary.loc[metric, ["mean", "twin_mean"]].to_numpy().T
        expected = (mean - twin_mean) / (twin_mean if metric == "support" else 1)
        np.testing.assert_allclose(gaps["gap"][gaps["metric"] == metric], expected)
        assert verdicts[metric] == verdict
    console = Console(record=True, quiet=False)
    print_results(study.tables, console)
    assert "margin ±2\n" in console.export_text()
    assert "; margin ±0.1%)" in describe_other_metrics(study.tables)[0]
    assert [patch.get_height() for patch in study.plot(kind="gaps").axes[0].patches] == [4]
