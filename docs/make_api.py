"""Generate api.md from the docstrings of the public API: `python docs/make_api.py`."""

import inspect
import re
from functools import cached_property
from pathlib import Path

import raysweep

HEADER = """\
# API reference

To run a study from Python and read its verdicts:

    study = raysweep.run("+experiment=functional", n=200)
    study.verdicts

Every name below is imported from `raysweep`. [Results](results.md) describes the tables, and
[configuration](configuration.md) the keys. `docs/make_api.py` generates this page.
"""
FIRST_NAMES = ["run", "load", "Study", "Table", "compare", "fit_path", "predict", "check"]


def format_signature(name, obj):
    """Return the call signature of `obj` without its annotations."""
    if not callable(obj) or (inspect.isclass(obj) and not takes_arguments(obj)):
        return name
    parameters = [x.replace(annotation=x.empty) for x in list_parameters(obj)]
    return f"{name}{inspect.Signature(parameters)}"


def takes_arguments(cls):
    """Return whether users construct `cls` with arguments."""
    return not issubclass(cls, Exception | raysweep.Study | raysweep.Comparison) and bool(
        list_parameters(cls)
    )


def list_parameters(obj):
    return [x for x in inspect.signature(obj).parameters.values() if x.name != "self"]


def format_docstring(obj):
    """Convert a Google-style docstring to Markdown."""
    text = re.sub(r"\n {8,}", " ", inspect.getdoc(obj))
    description, *sections = re.split(r"\n+(Args|Attributes|Returns|Raises):\n", text)
    paragraphs = [description]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Returns":
            paragraphs.append(f"**Returns.** {' '.join(body.split())}")
        else:
            items = re.sub(r"^ {4}([*\w, ]+): ", r"- `\1`: ", body, flags=re.MULTILINE)
            paragraphs.append(f"**{title.replace('Args', 'Parameters')}**\n\n{items}")
    return "\n\n".join(paragraphs)


def iter_public_objects():
    """Yield the heading level, name and object of each public function, class and member."""
    for name in dict.fromkeys([*FIRST_NAMES, *raysweep.__all__]):
        yield 2, name, (obj := getattr(raysweep, name))
        if obj in (raysweep.Study, raysweep.Comparison, raysweep.Loss, raysweep.Penalty):
            for member_name, member in vars(obj).items():
                is_property = isinstance(member, property | cached_property)
                is_api = obj in (raysweep.Study, raysweep.Comparison) or member_name in (
                    "value",
                    "prox",
                )
                if is_api and member_name[0] != "_" and (is_property or callable(member)):
                    yield 3, f"{name}.{member_name}", member


def render_page():
    sections = [HEADER]
    for level, name, obj in iter_public_objects():
        signature = format_signature(name, obj)
        code = "" if signature == name else f"    {signature}\n\n"
        sections.append(f"{'#' * level} {name}\n\n{code}{format_docstring(obj)}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_page(), encoding="utf-8")
