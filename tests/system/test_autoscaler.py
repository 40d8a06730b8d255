"""Ray's autoscaler on loopback. It has a fake node provider, so it contacts no cloud."""

import json
import os
import re
import signal
import sys

import pytest
from support import TINY, list_part_paths, start_command, wait_until
from system.servers import Cluster

AUTOSCALER_CONFIG = {
    "cluster_name": "test",
    "max_workers": 0,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    },
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0}
    },
    "head_node_type": "ray.head.default",
    "auth": {},
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 10,
    **{name: [] for name in ("head_start_ray_commands", "worker_start_ray_commands")},
    **{name: [] for name in ("setup_commands", "head_setup_commands", "worker_setup_commands")},
    **{name: [] for name in ("initialization_commands", "cluster_synced_files")},
    "file_mounts": {},
}


def read_monitor_log(cluster):
    paths = cluster.directory.glob("r/session_latest/logs/monitor.log")
    return "".join(path.read_text() for path in paths)


def read_max_demand(cluster):
    """Return the largest number of pending tasks that the autoscaler has logged."""
    counts = map(int, re.findall(r"(\d+)\+ pending tasks", read_monitor_log(cluster)))
    return max(counts, default=0)


@pytest.mark.slow
def test_large_study_reports_demand_and_waits_for_larger_node(short_tmpdir, tmp_path):
    env = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_TMPDIR": short_tmpdir}
    with Cluster(short_tmpdir, env, sys.executable) as cluster:
        (config_path := tmp_path / "autoscaler.json").write_text(json.dumps(AUTOSCALER_CONFIG))
        options = f"--autoscaling-config={config_path}", "--include-dashboard=false"
        head = cluster.start_head(*options, f"--memory={10**8}")
        wait_until(lambda: "ray.head.default" in read_monitor_log(cluster), head)
        study = *TINY, "replicates=100000000", f"ray.address={cluster.address}"
        with start_command(*study, cwd=tmp_path, env=cluster.client_env) as run:
            wait_until(lambda: read_max_demand(cluster) > 100, run, head)
            cluster.add_node()  # The fake provider cannot set the memory of a node.
            wait_until(lambda: list_part_paths(tmp_path / "results"), run, head)
            os.killpg(run.popen.pid, signal.SIGINT)
            assert "Waiting for the autoscaler to add a larger node" in run.wait_for_exit(130)
