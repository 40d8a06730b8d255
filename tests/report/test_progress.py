import io
import sys

import pytest
from report.synthetic import make_tables

from raysweep.report import terminal
from raysweep.report.progress import TerminalDisplay


@pytest.mark.parametrize(
    ("encoding", "expected_heading", "expected_message"),
    [
        ("utf-8", "over λ [95% band], margin ±5%", "größe 風 \\udcff"),
        ("latin-1", "over lambda [95% band], margin ±5%", "größe \\u98a8 \\udcff"),
        ("ascii", "over lambda [95% band], margin +/-5%", "gr\\xf6\\xdfe \\u98a8 \\udcff"),
        ("shift_jis", "over λ [95% band], margin ±5%", "gr\\xf6\\xdfe 風 \\udcff"),
    ],
)
def test_display_prints_in_any_encoding(monkeypatch, encoding, expected_heading, expected_message):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    display = TerminalDisplay()
    display.update_progress(1, 2, None)
    display.log("größe 風 \udcff")
    terminal.print_results(make_tables(), display.console)
    output = stream.buffer.getvalue().decode(encoding)
    assert "1 of 2 replicates" in output
    assert expected_heading in output and expected_message in output
    assert stream.errors == "strict"
