"""Loads HTML templates, in which every value is escaped."""

import functools
from pathlib import Path

import jinja2


@functools.cache
def load_template(path: Path) -> jinja2.Template:
    """Compile the template at `path`, once per process."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(path.parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(path.name)
