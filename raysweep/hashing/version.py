"""The version of the rules that compute ids, which a study's manifest records.

A correction that invalidates some cells raises `ID_VERSION` and changes the identities of those
cells from that version on. A stored study is rebuilt under its own version, so that its cell ids
still match and it can be replayed.

| version | change |
|---|---|
| 1 | release 0.1.0 |
| 2 | revisions of corrected solvers enter cell ids; user code is hashed independently of Python |
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ID_VERSION = 2

_active_version = ContextVar("id_version", default=ID_VERSION)


def get_id_version() -> int:
    return _active_version.get()


@contextmanager
def use_id_version(version: int) -> Iterator[None]:
    """Compute ids by the rules of `version` inside the context."""
    token = _active_version.set(version)
    try:
        yield
    finally:
        _active_version.reset(token)
