"""Identification of user modules, and detection of edits to their source after import."""

import dis
import hashlib
import importlib
import importlib.util
import itertools
import site
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from weakref import WeakKeyDictionary

from raysweep.errors import ClusterError

# The hash of each module's source when it was first used or last reloaded.
_source_hashes: WeakKeyDictionary[ModuleType, str | None] = WeakKeyDictionary()
# The call of `reload_edited_modules` that last reloaded each module.
_reload_numbers: WeakKeyDictionary[ModuleType, int] = WeakKeyDictionary()
_reload_counter = itertools.count(1)


def is_user_module(module_name: str | None) -> bool:
    """Return whether the module is user code, as opposed to an installed library."""
    if module_name is None or module_name == "__main__" or module_name not in sys.modules:
        return True
    # Unlike getattr, this does not trigger the import of a lazily loaded module.
    attributes = getattr(sys.modules[module_name], "__dict__", {})
    file = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
    return file is not None and not _is_installed(file)


@cache
def _is_installed(file: str) -> bool:
    if "/site-packages/" in file:  # Resolving the paths of all loaded modules would take 0.2 s.
        return True
    path = Path(file).resolve()
    return "site-packages" in path.parts or not _list_library_directories().isdisjoint(path.parents)


@cache
def _list_library_directories() -> frozenset[Path]:
    package_directory = str(Path(__file__).parents[1])
    directories = [sysconfig.get_path("stdlib"), *site.getsitepackages(), package_directory]
    return frozenset(Path(directory).resolve() for directory in directories)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all the code objects nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _list_prefixes(dotted_name: str) -> list[str]:
    return list(itertools.accumulate(dotted_name.split("."), "{}.{}".format))


def _list_imported_names(code: CodeType, package: str | None) -> list[str]:
    """Return the dotted names that the import statements in `code` may load as modules."""
    names = []
    for nested in walk_code(code):
        instructions = [i for i in dis.get_instructions(nested) if i.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level, members = (i.argval for i in instructions[index - 2 : index])
                with suppress(ImportError):  # A relative import outside a package.
                    name = importlib.util.resolve_name("." * level + instruction.argval, package)
                    names += _list_prefixes(name) + [f"{name}.{member}" for member in members or ()]
    return list(dict.fromkeys(names))


def import_dependencies(function: FunctionType) -> list[str]:
    """Import the modules that `function` imports when it is called, and return their names."""
    names = []
    for name in _list_imported_names(function.__code__, function.__globals__.get("__package__")):
        with suppress(ImportError):
            importlib.import_module(name)
            names.append(name)
    return names


def _get_source_path(module: ModuleType | None) -> str | None:
    spec = getattr(module, "__spec__", None)
    if isinstance(spec, ModuleSpec) and type(spec.loader) is SourceFileLoader:
        return spec.origin
    return None


def _hash_source(module: ModuleType) -> str | None:
    with suppress(OSError):
        if path := _get_source_path(module):
            return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    return None


def record_source_hash(module: ModuleType) -> str | None:
    """Return the hash that the module's source had when it was first used or last reloaded."""
    if module not in _source_hashes:
        _source_hashes[module] = _hash_source(module)
    return _source_hashes[module]


def record_module_sources() -> None:
    """Record the source hash of every loaded user module, so that later edits are detected."""
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and is_user_module(name):
            record_source_hash(module)


def reload_edited_modules(dotted_name: str) -> None:
    """Reload the user modules that `dotted_name` depends on, if they have been edited.

    A module is also reloaded after any module that it imports, since `from … import` copies values.
    """
    reload_number, visited = next(_reload_counter), {"__main__"}

    def reload_recursively(name: str) -> int:
        """Return the number of the module's last reload, or 0."""
        if name not in sys.modules or not is_user_module(name):
            return 0
        module = sys.modules[name]
        if name not in visited and (source_hash := _hash_source(module)):
            visited.add(name)
            path = str(_get_source_path(module))
            code = compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
            dependencies = _list_imported_names(code, module.__package__)
            latest = max(map(reload_recursively, dependencies), default=0)
            if source_hash != record_source_hash(module) or latest > _reload_numbers.get(module, 0):
                # Python validates cached bytecode by the size and the mtime in seconds only.
                with suppress(OSError):
                    Path(importlib.util.cache_from_source(path)).unlink()
                importlib.reload(module)
                _source_hashes[module], _reload_numbers[module] = source_hash, reload_number
        return _reload_numbers.get(module, 0)

    for prefix in _list_prefixes(dotted_name):
        reload_recursively(prefix)


def get_installed_source_hashes(packages: Collection[str]) -> dict[str, str]:
    """Return the source hashes of the installed plug-in modules in `packages`, by module name.

    Workers import these modules from their own disk, whereas local modules are sent by value.
    """
    return {
        module.__name__: source_hash
        for module, source_hash in _source_hashes.items()
        if source_hash
        and module.__name__.partition(".")[0] in packages
        and not is_user_module(module.__name__)
    }


def verify_source_hashes(expected: Mapping[str, str]) -> None:
    """On a worker, raise ClusterError unless the modules have the driver's `expected` hashes."""
    for name, source_hash in expected.items():
        if record_source_hash(importlib.import_module(name)) != source_hash:
            raise ClusterError(
                f"The installed module {name} differs between the driver and a worker. Install "
                "the same version on every node, and restart Python if you have just updated it."
            )
