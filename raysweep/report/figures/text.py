"""Escape, measure and wrap the text of figures. Lengths are in points.

A figure's text is *markup*: `$...$` is mathtext and `\\$` is a dollar sign. Text from a study
becomes markup through `escape_text`, so only the argument `labels` can introduce mathtext.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any

from matplotlib import rcParams
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path

from raysweep.report.formatting import to_single_line
from raysweep.report.latex import escape_latex

_MATH_PATTERN = r"(?<!\\)\$(?:\\\$|[^$])+\$"
# A line does not break inside mathtext, or at the sign of "n = 400".
_WORD_PATTERN = re.compile(rf"(?:{_MATH_PATTERN}| = |\S)+")
_MAX_LINE_COUNT = 5
_HINTING_FACTOR = 1.04  # Hinted glyphs in a bitmap can be wider than their outlines.


def escape_text(text: Any) -> str:
    """Convert `text` to markup that shows it verbatim, on one line."""
    return to_single_line(text).replace("$", r"\$")


def unescape_text(markup: str) -> str:
    """Invert `escape_text`."""
    return markup.replace(r"\$", "$")


def has_mathtext(markup: str) -> bool:
    """Return whether Matplotlib parses `markup` as mathtext."""
    count = markup.count("$") - markup.count(r"\$")
    return count > 0 and count % 2 == 0


def convert_markup(markup: str) -> str:
    """Return the string for a `Text`: LaTeX source if `text.usetex` is set, otherwise `markup`."""
    if not rcParams["text.usetex"]:
        return markup
    parts = re.split(f"({_MATH_PATTERN}|\n| )", markup)
    parts[::2] = [escape_latex(unescape_text(part)) for part in parts[::2]]
    return "".join(parts)


def measure_width(markup: str, font: FontProperties) -> float:
    """Return the width of the longest line of `markup`."""
    return max(_measure_line(line, font.copy()) for line in markup.split("\n"))


@functools.lru_cache(4096)
def _measure_line(line: str, font: FontProperties) -> float:
    # LaTeX's fonts are narrower than Matplotlib's, and running LaTeX for each trial is slow.
    is_math = has_mathtext(line) and not rcParams["text.usetex"]
    return _HINTING_FACTOR * text_to_path.get_text_width_height_descent(line, font, is_math)[0]


def split_words(markup: str) -> list[str]:
    """Return the parts of `markup` between which a line may break."""
    return _WORD_PATTERN.findall(markup)


def wrap_text(markup: str, font: FontProperties, width: float) -> str:
    """Break `markup` into lines of at most `width`. Words are split only if they must be."""
    if measure_width(markup, font) <= width:
        return markup
    lines: list[str] = []
    for paragraph in markup.split("\n"):
        lines.append("")
        for part in _split_to_width(paragraph, font, width):
            if measure_width(joined := f"{lines[-1]} {part}".strip(), font) <= width:
                lines[-1] = joined
            else:
                lines.append(part)
    lines = list(filter(None, lines))
    if len(lines) > _MAX_LINE_COUNT:
        lines[_MAX_LINE_COUNT - 1 :] = ["…"]
    return "\n".join(lines)


def _split_to_width(markup: str, font: FontProperties, width: float) -> Iterator[str]:
    """Split `markup` at commas, and further only those phrases that are wider than `width`."""
    phrases: list[list[str]] = [[]]
    for word in split_words(markup):
        phrases[-1].append(word)
        phrases += [[]] if word.endswith(",") else []
    for words in phrases:
        if measure_width(phrase := " ".join(words), font) <= width:
            yield phrase
        else:
            for word in words:
                yield from _split_long_word(word, font, width)


def _split_long_word(word: str, font: FontProperties, width: float) -> list[str]:
    if measure_width(word, font) <= width:
        return [word]
    if " = " in word and not has_mathtext(word):
        name, _, value = word.partition(" = ")
        return [*_split_long_word(name, font, width), "=", *_split_long_word(value, font, width)]
    parts = [""]
    for token in re.findall(rf"{_MATH_PATTERN}|\\\$|.", word):
        if parts[-1] and measure_width(parts[-1] + token, font) > width:
            parts.append("")
        parts[-1] += token
    return parts


def set_wrapped_text(artist: Text, markup: str, width: float) -> None:
    """Show `markup` in `artist`, in lines of at most `width`."""
    wrapped = wrap_text(markup, artist.get_fontproperties(), width)
    artist.set(text=convert_markup(wrapped), parse_math=True)
