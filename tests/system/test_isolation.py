"""A default run uses only loopback, and leaves no files other than its results."""

import ipaddress
import os
import re
from pathlib import Path

import pytest
from support import TINY, Process, can_run_command, create_virtualenv, wait_until

# An isolated network namespace. It has a routable address and a default route, so that a program
# that looks for them behaves as on a real machine.
NAMESPACE = (
    *("unshare", "--map-root-user", "--net", "sh", "-c"),
    "ip link set lo up && ip address add 192.0.2.1/24 dev lo"
    ' && ip route add default dev lo src 192.0.2.1 && exec "$@"',
    "sh",
)
TRACE = "strace", "-f", "-qq", "--seccomp-bpf", "--trace=bind,connect,sendto", "--signal=none"
ISOLATION_VARIABLES = (
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    "RAY_USAGE_STATS_ENABLED",
    "RAY_USAGE_STATS_REPORT_URL",
    "MLFLOW_DISABLE_TELEMETRY",
    "DO_NOT_TRACK",
    "AWS_EC2_METADATA_DISABLED",
    "PYTEST_CURRENT_TEST",  # MLflow disables telemetry if this or CI is set.
    "CI",
)
RAY_DEFAULT_PACKAGES = (
    "aiohttp_cors",
    "colorful",
    "grpc",
    "opencensus",
    "prometheus",
    "smart_open",
    "virtualenv",
)


@pytest.mark.parametrize("requirement", ["ray", "ray[default]"])
@pytest.mark.slow
def test_default_run_uses_loopback_and_leaves_no_files(requirement, tmp_path, short_tmpdir):
    if not can_run_command(*NAMESPACE, *TRACE, "true"):
        reason = "This test needs strace, ip and permission to create a network namespace."
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    python = create_virtualenv(
        tmp_path / "venv", excluded=RAY_DEFAULT_PACKAGES if requirement == "ray" else ()
    )
    working_directory, home = tmp_path / "my work", tmp_path / "my home"
    # The long path exceeds the limit for sockets, so Ray's directory moves to /tmp.
    temporary_directory = short_tmpdir if requirement == "ray" else tmp_path / ("long " * 40)
    for directory in working_directory, home, temporary_directory:
        directory.mkdir(exist_ok=True)
    env = dict.fromkeys(ISOLATION_VARIABLES) | {"HOME": home, "TMPDIR": temporary_directory}
    trace_path = tmp_path / "trace"
    study = python, "-m", "raysweep", *TINY, "mlflow.uri=null", "ray.address=local"
    with Process(
        *NAMESPACE, *TRACE, "-o", trace_path, *study, cwd=working_directory, env=env
    ) as run:
        terminal_output = run.wait_for_exit()
        wait_until(lambda: not run.list_descendants())
    assert (
        "computed 40 replicates" in terminal_output and "MLflow: run `mlflow ui`" in terminal_output
    ), terminal_output
    assert "WARNING" not in terminal_output and "raylet" not in terminal_output, terminal_output

    calls = trace_path.read_text()
    addresses = re.findall(
        r'^.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)".*$', calls, re.MULTILINE
    )
    hosts = {ipaddress.ip_address(host.removeprefix("::ffff:")) for host in addresses}
    assert hosts and all(host.is_loopback for host in hosts), hosts
    assert "htons(53)" not in calls  # No DNS query.

    assert {file.name for file in working_directory.iterdir()} <= {
        "results",
        "mlflow.db",
        "mlflow.db.lock",
    }
    assert {file.name for file in home.iterdir()} <= {".cache", ".config"}  # Matplotlib's fonts.
    assert not list(temporary_directory.iterdir())
    (directory,) = set(re.findall(r'sun_path="(.*?/rs-\w+)/', calls))
    assert not Path(directory).exists()
