"""Caches for values that belong to one replicate, which never make one thread wait for another."""

import sys
import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar

ResultT = TypeVar("ResultT")

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property:
        """That of Python 3.12. In 3.11, one lock serialises a property across all instances."""

        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = vars(instance)[self.function.__name__] = self.function(instance)
            return value


def cache_last_call(function: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Cache the last result of each thread, since threads compute different replicates."""
    local = threading.local()

    @wraps(function)
    def call_cached(*arguments: Any) -> ResultT:
        if not hasattr(local, "function"):
            local.function = lru_cache(maxsize=1)(function)
        return local.function(*arguments)

    return call_cached
