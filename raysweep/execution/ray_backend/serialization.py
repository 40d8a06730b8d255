"""Pickles task inputs: user code by value, and large arrays separately so each is sent once."""

import functools
import io
import pickle
import sys
import uuid
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from raysweep.arrays import Array
from raysweep.errors import InputError
from raysweep.hashing.code_digest import import_user_dependencies, is_user_module
from raysweep.hashing.user_modules import get_installed_source_hashes, verify_source_hashes

MIN_ARRAY_BYTES = 32_768
"""Smaller arrays stay inside the pickle."""
_LruWrapper: Any = type(functools.cache(len))
_DEFINITION_TYPES = (type, FunctionType, _LruWrapper)


@dataclass(frozen=True, eq=False)
class SerializedPayload:
    """`content` is a pickle that refers to `arrays` by index. `key` is unique to the payload."""

    key: str
    content: bytes
    arrays: list[Array]


class _PayloadPickler(cloudpickle.Pickler):
    """Pickles each user module that it encounters by value, so workers need not have it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.array_indices: dict[int, int] = {}
        self.arrays: list[Array] = []
        self.registered_modules: list[ModuleType] = []
        self.imported_names: set[str] = set()
        self.package_names: set[str] = set()

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not np.ndarray or value.nbytes < MIN_ARRAY_BYTES or value.dtype.hasobject:
            return None
        if id(value) not in self.array_indices:
            self.array_indices[id(value)] = len(self.arrays)
            self.arrays.append(value)
        return self.array_indices[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, functools.cached_property):  # Before Python 3.12, it holds a lock.
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if isinstance(value, np.lib.npyio.NpzFile):
            return dict, (dict(value),)
        if isinstance(value, ModuleType):
            self._register_by_value(value.__name__)
        elif isinstance(value, _DEFINITION_TYPES) and self._register_by_value(value.__module__):
            if isinstance(value, _LruWrapper):  # cloudpickle would use a reference.
                return _restore_lru_cache, (value.__wrapped__, value.cache_parameters())
            if isinstance(value, FunctionType):
                self.imported_names.update(import_user_dependencies(value))
        return super().reducer_override(value)

    def _register_by_value(self, module: str | None) -> bool:
        """Register `module` for pickling by value if it is user code, and return whether it is."""
        self.package_names.add(str(module).partition(".")[0])
        is_user_code = is_user_module(module)
        registered_names = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
        if is_user_code and module in sys.modules and module not in registered_names:
            self.registered_modules.append(sys.modules[module])
            cloudpickle.register_pickle_by_value(sys.modules[module])
        return is_user_code


def _restore_lru_cache(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def serialize_payload(value: Any) -> SerializedPayload:
    """Pickle `value`, the user modules that its functions import lazily, and source hashes.

    Installed packages are pickled by reference. Their hashes let a worker verify that it imports
    the code that the driver hashed into the cell ids.
    """
    file = io.BytesIO()
    pickler = _PayloadPickler(file)
    try:
        pickler.dump(value)
        sent_names: set[str] = set()
        while names := pickler.imported_names - sent_names:
            pickler.dump({name: sys.modules[name] for name in names})
            sent_names |= names
        pickler.dump(None)
        pickler.dump(get_installed_source_hashes(pickler.package_names))
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"Your code cannot be sent to the workers: {error}. Open files and locks inside the "
            "function that needs them, or use ray.workers=0."
        ) from error
    finally:
        for module in pickler.registered_modules:
            cloudpickle.unregister_pickle_by_value(module)
    return SerializedPayload(uuid.uuid4().hex, file.getvalue(), pickler.arrays)


def deserialize_payload(content: bytes, arrays: tuple[Array, ...]) -> Any:
    class PayloadUnpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Array:
            return arrays[index]

    unpickler = PayloadUnpickler(io.BytesIO(content))
    value = unpickler.load()
    while modules := unpickler.load():
        sys.modules.update(modules)
    verify_source_hashes(unpickler.load())
    return value
