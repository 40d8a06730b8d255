"""A digest of a user's function or object: the code that it runs and the data that it holds."""

import dataclasses
import dis
import enum
import gc
import hashlib
import inspect
import os
import sys
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from raysweep.hashing.syntax_digest import compute_syntax_digest
from raysweep.hashing.user_modules import (
    import_dependencies,
    is_user_module,
    record_module_sources,
    record_source_hash,
    walk_code,
)
from raysweep.hashing.version import get_id_version

_LIBRARY_PACKAGES = ("builtins", "functools", "numba", "numpy", "raysweep", "scipy", "sklearn")
_METHOD_TYPES = (types.FunctionType, staticmethod, classmethod, property)


def is_built_in(obj: Any) -> bool:
    """Return whether `obj` is an instance of a raysweep class, and not of a user's subclass."""
    return type(obj).__module__.startswith("raysweep.")


def import_user_dependencies(function: types.FunctionType) -> list[str]:
    """Import the user modules that `function` imports when called, and return their names."""
    return [name for name in import_dependencies(function) if is_user_module(name)]


def compute_code_digest(obj: Any) -> str:
    """Hash `obj` and all the user code and data that it references.

    The digest describes the loaded code, even if its file has been edited since the import.
    """
    package = _get_package(getattr(getattr(obj, "func", obj), "__module__", None))
    hasher = _ObjectHasher if get_id_version() == 1 else _PortableObjectHasher
    digest = hasher(package).compute_digest(obj)[:16]
    record_module_sources()
    return digest


def _get_package(module_name: str | None) -> str:
    return str(module_name).partition(".")[0]


class _ObjectHasher:
    """Hashes an object graph by the rules of id version 1, which must not change.

    `package` is the top-level package of the root object. It is user code even if it is installed.
    """

    def __init__(self, package: str) -> None:
        self.package = None if package in _LIBRARY_PACKAGES else package
        # NumPy's global generator, which SciPy's distributions hold, differs in every process.
        generator = np.random.mtrand._rand
        # Each entry keeps its object alive, so that the id is not reused.
        self.visited: dict[int, tuple[Any, str]] = {id(generator): (generator, "generator")}

    def compute_digest(self, obj: Any) -> str:
        if obj is None or isinstance(obj, bool | int | float | complex | str | bytes | Path):
            return repr(obj)
        if id(obj) not in self.visited:
            self.visited[id(obj)] = obj, "cycle"
            if isinstance(obj, np.ndarray) and not obj.dtype.hasobject:
                parts = [hashlib.sha256(obj.tobytes()).hexdigest(), str(obj.dtype), str(obj.shape)]
            elif isinstance(obj, set | frozenset):
                parts = sorted(map(self.compute_digest, obj))
            else:
                parts = [self.compute_digest(part) for part in self._list_parts(obj)]
            self.visited[id(obj)] = obj, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self.visited[id(obj)][1]

    def _is_hashed_by_value(self, module_name: str | None) -> bool:
        return is_user_module(module_name) or _get_package(module_name) == self.package

    def _list_parts(self, obj: Any) -> list[Any]:
        match obj:
            case list() | tuple():
                return [type(obj), *obj, *getattr(obj, "__dict__", {}).items()]
            case Mapping():
                return [type(obj), *obj.items(), *_list_mapping_defaults(obj)]
            case np.ufunc():  # Only the garbage collector exposes the function of a `frompyfunc`.
                return [obj.__name__, *filter(callable, gc.get_referents(obj))]
            case types.ModuleType():
                return [obj.__name__, self._list_module_members(obj)]
            case types.CodeType():
                return [obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames]
            case type() if self._is_hashed_by_value(obj.__module__):
                return [self._get_class_members(obj), obj.__bases__]
            case types.FunctionType() if self._is_hashed_by_value(obj.__globals__.get("__name__")):
                if module := sys.modules.get(obj.__globals__.get("__name__", "")):
                    record_source_hash(module)
                closure = [cell.cell_contents for cell in obj.__closure__ or ()]
                attributes = obj.__defaults__, obj.__kwdefaults__, vars(obj)
                return [obj.__code__, attributes, closure, self._list_globals(obj)]
            case type() | types.FunctionType():
                # A library function may be a decorator around a user function.
                wrapped = [vars(obj).get(name) for name in ("__wrapped__", "registry")]
                return [*self._get_library_name(obj), wrapped]
            case types.MethodType():
                return [obj.__func__, obj.__self__]
        # Numba dispatchers, functools caches, properties, static methods and class methods.
        for attribute in ("py_func", "__wrapped__", "fget"):
            if isinstance(function := getattr(obj, attribute, None), types.FunctionType):
                return [function]
        return [obj.func] if isinstance(obj, cached_property) else _get_pickle_state(obj)

    def _get_library_name(self, obj: Any) -> tuple[str, str]:
        return obj.__module__, obj.__qualname__

    def _get_class_members(self, cls: type) -> dict[str, Any]:
        """Return the members of `cls`, without the data attributes that Python adds."""
        return {
            name: value
            for name, value in vars(cls).items()
            if (isinstance(value, _METHOD_TYPES) if name.startswith("__") else name != "_abc_impl")
        }

    def _list_module_members(self, module: types.ModuleType) -> list[Any]:
        """Return a user module's members, except submodules, which depend on earlier imports."""
        return [
            (name, value)
            for name, value in (
                vars(module) if self._is_hashed_by_value(module.__name__) else {}
            ).items()
            if not name.startswith("__")
            and value is not sys.modules.get(f"{module.__name__}.{name}")
        ]

    def _list_globals(self, function: types.FunctionType) -> list[Any]:
        """Return the function's imports and the globals that it names, in any user module."""
        names = sorted({name for code in walk_code(function.__code__) for name in code.co_names})
        if _has_dynamic_lookup(function):
            names = sorted({*names, *(k for k in function.__globals__ if not k.startswith("__"))})
        values = [sys.modules[name] for name in import_dependencies(function)]
        namespaces = [function.__globals__]
        for namespace in namespaces:
            for value in (namespace[name] for name in names if name in namespace):
                values.append(value)
                if (
                    isinstance(value, types.ModuleType)
                    and self._is_hashed_by_value(value.__name__)
                    and not any(vars(value) is visited for visited in namespaces)
                ):
                    namespaces.append(vars(value))
        return values


class _PortableObjectHasher(_ObjectHasher):
    """Hashes independently of the Python version and of raysweep's internal names."""

    def _list_parts(self, obj: Any) -> list[Any]:
        if isinstance(obj, types.CodeType) and (
            digest := compute_syntax_digest(obj, obj.co_filename)
        ):
            return [digest]
        if obj is os.environ:  # Most of its variables are unrelated, and differ between machines.
            return ["environ"]
        if isinstance(obj, enum.Enum):
            return [type(obj), obj.name, obj.value]
        if is_built_in(obj) and hasattr(obj, "identity"):
            return [obj.identity()]
        return super()._list_parts(obj)

    def _get_library_name(self, obj: Any) -> tuple[str, str]:
        package = _get_package(obj.__module__)
        if package == "raysweep":
            return package, obj.__name__ if obj.__name__ in sys.modules[package].__all__ else ""
        if package in sys.stdlib_module_names:  # Objects move to and from private modules.
            return package.lstrip("_"), obj.__qualname__
        return super()._get_library_name(obj)

    def _get_class_members(self, cls: type) -> dict[str, Any]:
        is_enum = issubclass(cls, enum.Enum)
        members = {
            name: value
            for name, value in super()._get_class_members(cls).items()
            if not _is_generated_method(name, value) and not (is_enum and name.endswith("_"))
        }
        if dataclasses.is_dataclass(cls):
            fields = dataclasses.fields(cls)
            members["__init__"] = [
                members.get("__init__"),
                [(field.name, field.default, field.default_factory) for field in fields],
            ]
        return members


def _is_generated_method(name: str, value: Any) -> bool:
    """Return whether `dataclass` or `namedtuple` generated this class member."""
    function = getattr(value, "__func__", value) if isinstance(value, _METHOD_TYPES) else None
    if not isinstance(function, types.FunctionType):
        return False
    function = inspect.unwrap(function)
    return (
        name == "__replace__"
        or getattr(getattr(function, "__code__", None), "co_qualname", "").startswith(
            "__create_fn__"
        )
        or getattr(function, "__globals__", {}).get("__name__", "").startswith("namedtuple_")
    )


def _list_mapping_defaults(mapping: Mapping[Any, Any]) -> list[Any]:
    """Return the attributes that may determine the mapping's value for a missing key."""
    attributes = (
        getattr(mapping, "__dict__", {}) if is_user_module(type(mapping).__module__) else {}
    )
    factory = [mapping.default_factory] if isinstance(mapping, defaultdict) else []
    return [*attributes.items(), *factory]


def _get_pickle_state(obj: Any) -> list[Any]:
    """Return the state that pickle would store, without the values of cached properties."""
    try:
        state = obj.__reduce_ex__(4)
    except (TypeError, AttributeError):  # An unpicklable object, such as a lock, holds no data.
        return [type(obj)]
    if isinstance(state, str):
        return [state]
    parts = [list(part) if isinstance(part, Iterator) else part for part in state]
    parts += [None] * (3 - len(parts))
    if isinstance(parts[2], dict):
        cached = {k for k in parts[2] if isinstance(getattr(type(obj), k, 0), cached_property)}
        parts[2] = {k: parts[2][k] for k in sorted(parts[2].keys() - cached)} or None
    return parts


def _has_dynamic_lookup(function: types.FunctionType) -> bool:
    """Return whether the function may access any global through a name held in a string."""
    return any(
        instruction.opname == "LOAD_GLOBAL" and instruction.argval in ("globals", "eval", "exec")
        for code in walk_code(function.__code__)
        for instruction in dis.get_instructions(code)
    )
