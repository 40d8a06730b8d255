"""Real servers on loopback, with their external connections disabled."""

import secrets
import sys
from contextlib import ExitStack

from support import Process, create_virtualenv, find_free_port, is_listening, wait_until

# Ray detects a dead node in 3 s instead of 16 s. The response timeout stays at 10 s.
_HEALTH_CHECK_CONFIG = (
    '{"health_check_initial_delay_ms":0,"health_check_period_ms":1000,'
    '"health_check_failure_threshold":3}'
)
# `ray start --address` accepts only a cluster that listens on a routable address.
_NODE_SCRIPT = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams

sizes = dict(num_cpus=1, num_gpus=0, memory=2 * 10**9, object_store_memory=10**8)
ports = dict(node_manager_port=0, min_worker_port=0, max_worker_port=0)
node = Node(RayParams(gcs_address=sys.argv[1], include_log_monitor=False, **sizes, **ports))
print("Ray runtime started")
signal.pause()
"""


class Cluster(ExitStack):
    """A head from `ray start` and further nodes, each with one CPU and without raysweep.

    `directory` must have a short path. A driver needs the variables in `client_env` to connect.
    If `python` is given, the nodes use that interpreter and its packages.
    """

    def __init__(self, directory, env, python=None):
        super().__init__()
        self.directory, self.python = directory, python or create_virtualenv(directory / "venv")
        self.port, self.dashboard_port, self.client_port = (
            find_free_port(),
            find_free_port(),
            find_free_port(),
        )
        self.address = f"127.0.0.1:{self.port}"
        # Ray queries cloud metadata addresses, unless this file is in HOME.
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        self.client_env = {
            "HOME": directory,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        }
        self._env = self.client_env | env | {"PYTHONPATH": None, "PYTHONUNBUFFERED": "1"}
        self._env["RAY_worker_niceness"] = "0"
        self._env["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Ray Client's proxy has a race when it forks.

    def start_head(self, *extra_options):
        sizes = "--num-cpus=1", "--memory=2000000000", "--object-store-memory=100000000"
        ports = "--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"
        ports += f"--port={self.port}", f"--dashboard-port={self.dashboard_port}"
        ports += (f"--ray-client-server-port={self.client_port}",)
        options = f"--temp-dir={self.directory}/r", f"--system-config={_HEALTH_CHECK_CONFIG}"
        arguments = *sizes, *ports, *options, *extra_options
        return self._wait_for_node(self.start_ray_cli("start", "--head", "--block", *arguments))

    def add_node(self):
        node = Process(
            self.python, "-c", _NODE_SCRIPT, self.address, cwd=self.directory, env=self._env
        )
        return self._wait_for_node(node)

    def start_ray_cli(self, *arguments):
        """Start Ray's command line with `arguments`."""
        script = "from ray.scripts.scripts import main; main()"
        return Process(self.python, "-c", script, *arguments, cwd=self.directory, env=self._env)

    def _wait_for_node(self, node):
        self.enter_context(node)
        wait_until(lambda: "Ray runtime started" in node.output, node)
        return node


class Server(Process):
    """`python -m ARGUMENTS --host 127.0.0.1 --port PORT`."""

    def __init__(self, *arguments, cwd, env=None):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        bind_options = "--host", "127.0.0.1", "--port", self.port
        super().__init__(sys.executable, "-m", *arguments, *bind_options, cwd=cwd, env=env)

    def wait_until_ready(self):
        wait_until(lambda: is_listening(self.port), self)
        return self


def start_mlflow_server(directory):
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    store = "--backend-store-uri", f"sqlite:///{directory}/mlflow.db"
    return Server("mlflow", "server", "--workers", 1, *store, cwd=directory, env=env)
