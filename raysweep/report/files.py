"""Write a study's figures, HTML report and exports to a directory."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from raysweep.analysis.tables import Tables
from raysweep.errors import InputError
from raysweep.report import exports, formatting, page
from raysweep.report.figures import style

if TYPE_CHECKING:
    from raysweep.report.figure_selection import FigureSpec

_LAYOUT_TABLES = {"GSUB", "GPOS", "GDEF", "MATH", "kern"}


class FigureFiles(NamedTuple):
    """A drawn figure. `width` is in CSS pixels."""

    png: bytes
    pdf: bytes
    width: int


FigureSource = Callable[[int], FigureFiles | None]
"""Waits for the figure with an index, or returns None if no other process drew it."""
FigureRenderer = Callable[[Tables, int], FigureSource]
"""Receives the tables and their number of figures, and starts to draw any of them elsewhere."""


def preload_libraries() -> None:
    """Import Matplotlib in advance. Safe to call from any thread."""
    style.preload_matplotlib()
    from raysweep.report import figure_selection  # noqa: F401


def write_report(tables: Tables, directory: Path, renderer: FigureRenderer | None = None) -> None:
    """Write figures/, report.html, summary.csv and verdicts.tex to `directory`.

    Figures have a fixed style, so that the files do not depend on the user's rcParams. Those that
    `renderer` does not draw are drawn in this process.
    """
    (directory / "figures").mkdir(parents=True, exist_ok=True)
    with style.use_report_style():
        figures, errors = _write_figures(tables, directory / "figures", renderer)
    html = page.render_report(tables, figures, errors)
    (directory / "report.html").write_text(html, encoding="utf-8")
    exports.write_csv(tables, directory / "summary.csv")
    exports.write_latex(tables, directory / "verdicts.tex")


def render_figure(tables: Tables, index: int) -> FigureFiles:
    """Draw the report's figure number `index`."""
    with style.use_report_style():
        from raysweep.report import figure_selection

        return _draw_figure(list(figure_selection.select_figures(tables))[index])


def _draw_figure(spec: "FigureSpec") -> FigureFiles:
    figure, png, pdf = spec.draw(), io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    with _drop_layout_tables():
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return FigureFiles(png.getvalue(), pdf.getvalue(), round(125 * figure.get_figwidth()))


@contextmanager
def _drop_layout_tables() -> Iterator[None]:
    """Omit the tables for text layout from embedded fonts, since a PDF has positioned glyphs.

    Parsing those tables would take half of the time to embed a font.
    """
    from fontTools import subset

    load_font = subset.load_font

    def load_font_without_layout(*args: Any, **kwargs: Any) -> Any:
        font = load_font(*args, **kwargs)
        for tag in _LAYOUT_TABLES.intersection(font.keys()):
            del font[tag]
        return font

    subset.load_font = load_font_without_layout
    try:
        yield
    finally:
        subset.load_font = load_font


def _write_figures(
    tables: Tables, directory: Path, renderer: FigureRenderer | None
) -> tuple[list[page.RenderedFigure], list[str]]:
    """Write each figure as PNG and PDF. Return them, and a message for each omitted figure."""
    from raysweep.report import figure_selection

    figures: dict[str, page.RenderedFigure] = {}
    errors, specs = [], list(figure_selection.select_figures(tables))
    wait_for_figure = renderer(tables, len(specs)) if renderer else lambda _: None
    for spec_index, spec in enumerate(specs):
        try:
            png, pdf, width = wait_for_figure(spec_index) or _draw_figure(spec)
        except InputError as error:
            errors.append(f"The figure “{spec.name}” is left out: {error}")
            continue
        except Exception as error:
            # An error in one figure must not prevent the tables and the report from being saved.
            errors.append(f"The figure “{spec.name}” could not be drawn: {error!r}")
            warnings.warn(errors[-1], RuntimeWarning, stacklevel=1)
            continue
        stem = formatting.to_file_stem(spec.name)
        candidates = itertools.chain([stem], (f"{stem}-{index}" for index in itertools.count(2)))
        name = next(candidate for candidate in candidates if candidate not in figures)
        (directory / f"{name}.png").write_bytes(png)
        (directory / f"{name}.pdf").write_bytes(pdf)
        figures[name] = page.RenderedFigure(name, spec.caption, spec.section, png, width)
    return list(figures.values()), errors
