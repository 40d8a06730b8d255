"""Every use of Ray's private API. Review this module when the supported Ray versions change.

A patch that keeps a run isolated fails if Ray no longer has the attribute. A patch that only saves
time or output is optional.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from typing import Any
from unittest import mock

import ray
from ray._private import ray_constants, services, utils, worker
from ray._private.node import Node
from ray.experimental import internal_kv

from raysweep.execution.memory import MemoryBudget

_patch_required = mock.patch.multiple
_patch_optional = partial(mock.patch.multiple, create=True)


def redirect_errors(handler: Callable[[str], None]) -> AbstractContextManager[Any]:
    """Pass the errors that Ray publishes to `handler`, instead of printing them."""
    return _patch_optional(worker, print_to_stdstream=lambda data, **_: handler(data["lines"][0]))


@contextmanager
def patch_init_settings() -> Iterator[None]:
    """Override settings that Ray read when it was imported, which may have happened earlier.

    Under `uv run`, Ray would upload the working directory. Its SIGTERM handlers would print a stack
    trace and exit.
    """
    flags = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": True}
    with _patch_optional(ray_constants, **flags), _patch_optional(utils, set_sigterm_handler=_noop):
        yield


def limit_connection_retries() -> AbstractContextManager[Any]:
    return _patch_optional(ray_constants, NUM_REDIS_GET_RETRIES=2)


def restrict_to_loopback() -> AbstractContextManager[Any]:
    return _patch_required(ray_constants, ENABLE_RAY_CLUSTER=False)


def resolve_auto_address() -> str:
    return str(services.get_ray_address_from_environment("auto", None))


def has_autoscaler(nodes: list[dict[str, Any]]) -> bool:
    """Return whether an autoscaler can add to `nodes`, which are those of `ray.nodes()`.

    Version 2 of the autoscaler labels its nodes with their type. Version 1 lists the types in its
    status, where a cluster of fixed size has a placeholder type for each node.
    """
    if any("ray.io/node-group" in node.get("Labels", ()) for node in nodes):
        return True
    status = internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS)
    node_types = json.loads(status or "{}").get("autoscaler_report", {}).get("active_nodes", ())
    return any(not re.fullmatch("node_[0-9a-f]+", name) for name in node_types)


def reload_environment() -> None:
    """Make Ray's core reread its settings and its token, which it caches on first use."""
    core = import_module("ray._raylet")
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


def start_local_node(directory: str, budget: MemoryBudget, **options: Any) -> None:
    """Call `ray.init` for a new single-node instance that keeps its files in `directory`."""
    options |= {"num_cpus": budget.worker_count, "num_gpus": 0, "include_dashboard": False}
    options |= {"_memory": budget.task_bytes, "object_store_memory": budget.object_store_bytes}
    # The API server queries cloud metadata addresses, and no option disables that. The autoscaler's
    # monitor and the log monitor are not needed.
    with (
        _patch_required(Node, start_api_server=_noop),
        _patch_optional(Node, start_monitor=_noop, start_log_monitor=_noop),
    ):
        ray.init("local", _temp_dir=directory, **options)


def shut_down_node(kill_processes: Callable[[], None]) -> None:
    """Call `ray.shutdown`, with `kill_processes` replacing Ray's slow, sequential termination."""
    kill_all_processes = Node.kill_all_processes

    def kill_immediately(node: Node, **_: Any) -> None:
        kill_processes()
        kill_all_processes(node, check_alive=False, wait=True)

    with _patch_required(Node, kill_all_processes=kill_immediately):
        ray.shutdown()


def _noop(*_: Any, **__: Any) -> None:
    pass
