import io
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from report.synthetic import LAM, SPECIAL_TEXT, make_tables

from raysweep.errors import InputError
from raysweep.report.figures.labels import Labels
from raysweep.report.plot import plot_metric
from raysweep.report.specs import validate_figures

BLOCK_SIZE = "design.functional.block_size"
TABLES = make_tables({"design": ["functional", "elliptical"], "n": [100, 200, 400]})


def get_curves(ax, label):
    return [line.get_xydata() for line in ax.lines if line.get_label() == label]


def select_summary(metric="estimation_risk", **values):
    rows = TABLES.summary[TABLES.summary["metric"] == metric]
    for key, value in values.items():
        rows = rows[rows[key] == value]
    return rows


def test_plot_curves_and_bands_match_summary():
    figure = plot_metric(TABLES, "objective", "lam", "design", "penalty", where={"n": 200})
    assert [ax.get_title() for ax in figure.axes] == ["lasso", "ridge"]
    ax = figure.axes[1]
    rows = select_summary(metric="objective", n=200, penalty="ridge", design="functional")
    for label, column in (("design", "mean"), ("Gaussian twin", "twin_mean"), ("theory", "theory")):
        np.testing.assert_array_equal(get_curves(ax, label)[0], rows[["lam", column]])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx((rows["mean"] + 1.96 * rows["se"]).max())
    assert ax.get_xscale() == "log"


@pytest.mark.parametrize("roles", [{}, {"hue": "penalty"}, {"ax": "new"}, {"row": "design"}])
def test_plot_distinguishes_cells_without_named_roles(roles):
    if "ax" in roles:
        roles = {"ax": Figure().subplots()}
    figure = plot_metric(TABLES, **roles)
    curves = [line for ax in figure.axes for line in ax.lines if line.get_label() == "design"]
    assert len({(line.axes, str(line.get_color())) for line in curves}) == len(TABLES.cells)
    assert all(len(line.get_xdata()) == len(LAM) for line in curves)


def test_plot_swept_key_at_rounded_and_best_lam():
    cell = {"design": "functional", "penalty": "lasso"}
    (ax,) = plot_metric(TABLES, lam=float(f"{LAM[3]:.3g}"), where=cell).axes
    rows = select_summary(lam=LAM[3], **cell)
    np.testing.assert_array_equal(get_curves(ax, "design")[0], rows[["n", "mean"]])

    (ax,) = plot_metric(TABLES, x="n", where=cell).axes
    optima = TABLES.optimum.query("design == 'functional' and penalty == 'lasso'")
    np.testing.assert_array_equal(get_curves(ax, "design")[0], optima[["n", "risk"]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("sample size n", "estimation risk at the best λ")


def test_plot_gaps_and_margin_in_user_axes():
    user_figure = Figure()
    axes = user_figure.subplots(1, 2)
    where = {"design": "functional"}
    figure = plot_metric(
        TABLES, x="n", col="penalty", kind="gaps", reference="twin", ax=axes, where=where
    )
    assert figure is user_figure
    np.testing.assert_allclose(get_curves(axes[0], "gap to the twin")[0][:, 1], [0.16, 0.08, 0.04])
    assert not get_curves(axes[0], "gap to the theory")
    assert (axes[1].patches[0].get_y(), axes[1].patches[0].get_height()) == (-0.05, 0.1)
    assert axes[0].get_ylim()[0] < -0.05 and axes[0].get_ylim()[1] > 0.16


def test_plot_shows_zero_lam_and_infinite_theory():
    tables = make_tables({"penalty": ["lasso"]}, lam=[0, *LAM], replicates=0)
    tables.summary.loc[tables.summary["lam"] == 0, "theory"] = np.inf
    figure = plot_metric(tables)
    figure.savefig(io.BytesIO())
    (ax,) = figure.axes
    assert ax.get_xlim()[0] < 0 and ax.get_xticklabels()[0].get_text() == "0"
    assert np.isfinite(ax.get_ylim()).all() and ax.texts[0].get_position()[0] == 0
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["theory"]


def test_plot_single_lam_with_mathtext_characters():
    names = [SPECIAL_TEXT, "_hidden"]
    tables = make_tables({"design": names}, lam=[0.5])
    for roles in ({}, {"x": "penalty", "hue": "design"}, {"col": "design"}, {"kind": "gaps"}):
        plot_metric(tables, title=SPECIAL_TEXT, **roles).savefig(io.BytesIO())
    legend = plot_metric(tables, x="penalty", hue="design").legends[0]
    expected = [name.replace("$", r"\$") for name in names]
    assert [" ".join(text.get_text().split()) for text in legend.get_texts()][-2:] == expected


def get_legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("design.functional.block_size", "block size"),
        ("design.custom.params.tail_index", "tail index"),
        ("noise.outlier_rate", "noise outlier rate"),
        ("ratio", "p/n"),
        ("design.custom.params.a$b$", r"a\$b\$"),
    ],
)
def test_labels_default_to_words(key, expected):
    assert Labels(make_tables({key: [1, 2]}, lam=[1])).format_axis(key) == expected


def test_labels_distinguish_keys_with_equal_names():
    keys = ["design.functional.block_size", "design.additive.block_size"]
    labels = Labels(make_tables({key: [1, 2] for key in keys}, lam=[1]))
    assert labels.format_key(keys[1]) == "block size (design additive)"


def test_plot_labels_replace_keys_values_metrics_and_sources():
    labels = {BLOCK_SIZE: "$d$", "lasso": "L1", "estimation_risk": "MSE", "twin": "Gaussian"}
    labels |= {"x": "penalty level", "support": "not in this figure"}
    figure = plot_metric(make_tables({BLOCK_SIZE: [5, 10]}), labels=labels)
    ax = figure.axes[0]
    assert (ax.get_title(), ax.get_xlabel(), ax.get_ylabel()) == ("L1", "penalty level", "MSE")
    assert get_legend(figure) == ["design", "Gaussian", "theory", "$d$ = 5", "$d$ = 10"]


def test_plot_draws_shared_twin_once():
    tables = make_tables({"penalty": ["lasso"], BLOCK_SIZE: [5, 10, 20], "n": [100, 200]})
    (ax,) = plot_metric(tables, ax=Figure().subplots()).axes
    counts = [len(get_curves(ax, label)) for label in ("design", "Gaussian twin", "theory")]
    assert counts == [6, 2, 2]

    (ax,) = plot_metric(tables, x=BLOCK_SIZE, where={"n": 100}).axes
    (twin,) = get_curves(ax, "Gaussian twin")
    np.testing.assert_array_equal(twin[:, 0], [5, 20])
    assert set(twin[:, 1]) == {tables.optimum["twin_risk"][0]}


def test_plot_draws_own_theory_and_predicted_gap():
    tables = make_tables({"penalty": ["lasso"], "n": [100, 200]})
    # Unlike the design's mean, this curve has its minimum at the largest λ.
    tables.summary["own_theory"] = 1 / tables.summary["lam"]
    tables.gaps["predicted_gap"] = 15 / tables.gaps["n"]
    (ax,) = plot_metric(tables, x="n").axes
    np.testing.assert_allclose(get_curves(ax, "design's own theory"), [[[100, 0.2], [200, 0.2]]])
    (ax,) = plot_metric(tables, x="n", kind="gaps").axes
    np.testing.assert_allclose(get_curves(ax, "predicted gap"), [[[100, 0.15], [200, 0.075]]])


@pytest.mark.parametrize(("null_risk", "expected"), [(0.3, [0.3, 0.3]), (30, [])])
def test_plot_marks_null_value_only_near_curves(null_risk, expected):
    tables = make_tables({"penalty": ["lasso"]})
    tables.optimum["null_risk"] = null_risk
    (ax,) = plot_metric(tables).axes
    assert [y for curve in get_curves(ax, "null estimator") for _, y in curve] == expected


def test_plot_gaps_against_quotient_on_log_axes():
    tables = make_tables({"penalty": ["lasso"], BLOCK_SIZE: [5, 20], "n": [100, 200]}, lam=[1])
    arguments = {"kind": "gaps", "x": f"{BLOCK_SIZE}/n", "xscale": "log", "yscale": "log"}
    (ax,) = plot_metric(tables, **arguments).axes
    expected = [[0.025, 0.08], [0.05, 0.16], [0.1, 0.08], [0.2, 0.16]]
    np.testing.assert_allclose(get_curves(ax, "gap to the twin"), [expected])
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_xlabel()) == ("log", "log", "block size / n")

    tables.gaps.loc[tables.gaps["n"] == 200, ["gap", "low", "high"]] = [-0.3, -0.31, -0.29]
    (ax,) = plot_metric(tables, **arguments).axes
    assert ax.get_yscale() == "symlog" and ax.get_ylim()[0] < -0.3


def test_plot_omits_twin_of_gaussian_design():
    (ax,) = plot_metric(make_tables({"design": ["gaussian"], "penalty": ["lasso"]})).axes
    assert get_curves(ax, "design") and not get_curves(ax, "Gaussian twin")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "estimation_rsk"}, "Did you mean 'estimation_risk'"),
        ({"x": "ratio"}, "Unknown x 'ratio'"),
        ({"kind": "bars"}, "values, gaps"),
        ({"lam": 0.3}, "nearest: 0.267 and 0.406"),
        ({"lam": "worst"}, "a number or 'best'"),
        ({"where": {"n": 300}}, "100; 200; 400"),
        ({"where": "n=100"}, "must map keys"),
        ({"reference": "truth"}, "twin, theory"),
        ({"col": "penalty", "ax": Figure().subplots()}, "2 panels"),
        ({"ax": "left"}, "must be a Matplotlib Axes"),
        ({"x": "n", "col": "lam", "row": "cell"}, "144 panels"),
        ({"x": "design", "xscale": "log"}, "no effect, because x='design' is categorical"),
        ({"figsize": (3, 2), "ax": Figure().subplots()}, "figsize has no effect with ax"),
        ({"figsize": 3}, r"must be \(width, height\)"),
        ({"figsize": (330, 240)}, "below 100"),
        ({"y": "n"}, "plot.y has no effect with kind='values'"),
        ({"kind": "verdicts", "yscale": "log"}, "plot.yscale has no effect"),
        ({"kind": "verdicts", "ax": Figure().subplots()}, "creates its own panels"),
        ({"kind": "map", "x": "lam", "y": "n", "lam": 0.05}, "λ is an axis of the map"),
        ({"colour": "n"}, "argument of plot 'colour'"),
        ({"where": {"n": []}}, "at least one value"),
        ({"labels": ["n"]}, "must map names to text"),
        ({"labels": {"lam": r"$\frac{$"}}, "not valid mathtext"),
        ({"labels": {"penalti": "P", "lam": "L"}, "lam": 0.05}, "name in labels 'penalti'"),
        ({"labels": {"support": "S"}, "lam": 0.05}, "labels has no effect"),
    ],
)
def test_plot_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        plot_metric(TABLES, **arguments)


def test_plot_displays_in_notebook_without_global_state():
    pyplot = sys.modules.get("matplotlib.pyplot")
    initial_state = matplotlib.rcParams.copy(), pyplot and pyplot.get_fignums()
    assert plot_metric(make_tables())._repr_png_().startswith(b"\x89PNG")
    assert dict.items(matplotlib.rcParams) == dict.items(initial_state[0])
    pyplot = sys.modules.get("matplotlib.pyplot")
    assert (pyplot and pyplot.get_fignums()) == initial_state[1]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"kind": "heatmap"}, "Unknown figures.f.kind"),
        ({"kind": "values", "colour": "n"}, "argument of figures.f 'colour'"),
        ({"metric": "risk"}, "Unknown figures.f.metric"),
        ({"x": "noise.scal"}, "Did you mean 'noise.scale'"),
        ({"lam": -1}, "at least 0"),
        ({"yscale": "ln"}, "linear, log"),
        ({"kind": "map", "x": "n"}, "two swept keys"),
        ({"kind": "tails"}, "auxiliary_objective"),
        ("values", "must be a mapping"),
    ],
)
def test_figure_validation_rejects_invalid_spec(spec, message):
    with pytest.raises(InputError, match=message):
        validate_figures({"f": spec}, ["n", "noise.scale"], ["estimation_risk"])


def test_figure_validation_accepts_unswept_key():
    validate_figures({"f": {"x": "ratio", "lam": "best"}}, [], [])


@pytest.mark.slow
def test_startup_modules_import_no_heavy_library():
    script = (
        "import sys, raysweep.tracking.client, raysweep.report.specs, raysweep.report.progress; "
        "sys.exit(bool({'matplotlib', 'pandas', 'mlflow'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
