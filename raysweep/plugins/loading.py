"""Resolution of dotted names to user objects."""

import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from raysweep.errors import InputError
from raysweep.hashing.user_modules import record_module_sources, reload_edited_modules

_import_filter: ContextVar[Callable[[str], bool] | None] = ContextVar("import_filter", default=None)


@contextmanager
def restrict_imports(is_allowed: Callable[[str], bool]) -> Iterator[None]:
    """Inside the context, refuse to resolve a dotted name unless `is_allowed(name)`."""
    token = _import_filter.set(is_allowed)
    try:
        yield
    finally:
        _import_filter.reset(token)


@contextmanager
def wrap_user_errors(description: str) -> Iterator[None]:
    """Convert an exception from user code to an InputError that starts with `description`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{description} raised {type(error).__name__}: {error}") from error


def add_to_sys_path(directory: Path) -> None:
    """Make the modules in `directory` importable, including those created since Python started."""
    if (entry := str(directory.resolve())) not in sys.path:
        sys.path.append(entry)
    sys.path_importer_cache.pop(entry, None)


def resolve_target(key: str, target: Any) -> Any:
    """Import the object named by `target`, the value of the config key `key`.

    The working directory is searched too, and edited user modules are reloaded first. A `target`
    that is not a string is returned unchanged.
    """
    if target is None:
        raise InputError(f"{key} must name your code, as in {key}=my_module.name.")
    if not isinstance(target, str):
        return target
    if (is_allowed := _import_filter.get()) and not is_allowed(target):
        raise InputError(
            f"The stored study names the code {target!r} in {key}, and raysweep does not run it "
            "by default. Pass that object to raysweep.load, as in design=my_draw, or set "
            "trust_code=True if you trust the study's source."
        )
    add_to_sys_path(Path.cwd())
    with wrap_user_errors(
        f"{key}={target} must be MODULE.NAME, for a module in the working directory. Importing it"
    ):
        reload_edited_modules(target.partition(":")[0])
        resolved = pkgutil.resolve_name(target)
    record_module_sources()
    return resolved


def instantiate_target(key: str, target: Any, params: Mapping[str, Any] | None = None) -> Any:
    """Resolve `target`, then instantiate a class with `params` or bind them to a function."""
    resolved = resolve_target(key, target)
    if isinstance(resolved, type):
        with wrap_user_errors(f"{key}: instantiating {resolved.__name__}"):
            return resolved(**params or {})
    if params and not callable(resolved):
        raise InputError(f"{key} is already an instance, so it cannot take params.")
    return functools.partial(resolved, **params) if params else resolved


def get_object_name(obj: Any) -> str:
    """Return the name of a function, or of an object's class, usable as a key or a column name."""
    obj = getattr(obj, "func", obj)
    name = getattr(obj, "__name__", type(obj).__name__)
    return "".join(character for character in name if character.isalnum() or character == "_")
