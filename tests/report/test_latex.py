import dataclasses
import shutil
import subprocess

import pytest
from report.synthetic import SPECIAL_TEXT, make_tables

from raysweep.report import exports
from raysweep.report.latex import escape_latex


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a_b] 5% & $\\x{ -2", r"{[}a\_b{]} 5\% \& \$\textbackslash{}x\{ $-$2"),
        ("risk_β", r"risk\_$\beta$"),
        ("β̂ größe", r"$\hat{\beta}$ gr\"{o}\ss{}e"),
        ("R²", r"R$^{\mbox{\scriptsize 2}}$"),
        ("風 a--b", "{[}U+98A8{]} a-{}-b"),
    ],
)
def test_escape_latex_output(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.slow
def test_verdicts_tex_compiles_with_any_text(tmp_path):
    code_points = [*range(0x530), *range(0x1D00, 0x2300), 0x98A8, 0xD55C, 0xFFFD, 0x1F600]
    characters = "".join(map(chr, code_points))
    labels = [characters[start : start + 40] for start in range(0, len(characters), 40)]
    tables = make_tables({"penalty": ["lasso"], "n": range(1, len(labels) + 2)}, lam=[1])
    tables.cells["label"] = [SPECIAL_TEXT, *labels]
    tables.cells["metric"] = "risk_β"
    exports.write_latex(dataclasses.replace(tables, command=characters), tmp_path / "verdicts.tex")
    _, table = (tmp_path / "verdicts.tex").read_text("utf-8").split("\n", 1)
    assert table.isascii() and r" & risk\_$\beta$ & " in table

    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    document = r"\documentclass{article}\begin{document}\input{verdicts}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-interaction=batchmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "paper.log").read_text("latin-1")
    assert result.returncode == 0 and "Missing character" not in log, log[-2000:]
