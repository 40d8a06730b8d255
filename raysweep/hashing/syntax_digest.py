"""A digest of a function's syntax tree, which unlike bytecode is equal across Python versions."""

import ast
import hashlib
import inspect
import linecache
import warnings
from functools import lru_cache
from types import CodeType
from typing import Any

from raysweep.hashing.user_modules import walk_code


@lru_cache(maxsize=4096)
def compute_syntax_digest(code: CodeType, filename: str) -> str | None:
    """Hash the parameters and the body of the function that was compiled to `code`.

    Returns None if `filename` has no source that compiles to `code`: the function was created by
    `exec`, or the file was edited after import.
    """
    linecache.checkcache(filename)
    for tree, compiled in _compile_units("".join(linecache.getlines(filename))):
        # Several lambdas can start on one line; the index tells them apart.
        candidates = [c for c in compiled if c.co_firstlineno == code.co_firstlineno]
        candidates = [c for c in candidates if c.co_name == code.co_name]
        if code in candidates:
            bodies = [
                _serialize_node(node.body)
                for node in ast.walk(tree)
                if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
                and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
            ]
            description = tuple(inspect.getargs(code)), bodies, candidates.index(code)
            return hashlib.sha256(ascii(description).encode()).hexdigest()
    return None


@lru_cache(maxsize=16)
def _compile_units(source: str) -> list[tuple[ast.Module, list[CodeType]]]:
    """Compile the source as a whole, as `import` does, and by statement, as IPython does."""
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(source)
            units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
            return [(unit, list(walk_code(compile(unit, "", "exec")))) for unit in units]
        except (SyntaxError, ValueError):
            return []


def _serialize_node(node: Any) -> Any:
    """Convert a syntax tree to lists, without the empty parts that depend on the Python version."""
    if isinstance(node, list):
        return [_serialize_node(item) for item in node]
    if not isinstance(node, ast.AST):
        return node
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.JoinedStr):
        fields["values"] = [part for part in node.values if getattr(part, "value", None) != ""]
    return type(node).__name__, [
        (name, _serialize_node(value)) for name, value in fields.items() if value not in (None, [])
    ]
