"""Memory limits, and workers that are killed for lack of memory."""

import os
import signal

import psutil
import pytest
from support import run_tiny_study

from raysweep.errors import ClusterError, InputError
from raysweep.execution import memory
from raysweep.execution.ray_backend import executor
from raysweep.simulation.activity import list_local_activities

GIB = 2**30
OUT_OF_MEMORY = r"Out of memory: .* replicates 0 to 39 of cell \w+ \(gaussian, ridge, n=20, p=10\)"


@pytest.fixture(autouse=True)
def system_file_writer(tmp_path, monkeypatch):
    """Replace /proc and /sys/fs/cgroup with empty directories, and write files into them."""
    monkeypatch.setattr(memory, "PROC_DIRECTORY", tmp_path / "proc")
    monkeypatch.setattr(memory, "CGROUP_DIRECTORY", tmp_path / "cgroup")
    for name in "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE":
        monkeypatch.delenv(name, raising=False)

    def write_file(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")

    return write_file


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": GIB, "slurm/job_7/step_0/memory.max": "max"},
        ),
        (
            "5:cpu:/other\n4:memory:/slurm/job_7/step_0\n0::/",
            {
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/other/memory.limit_in_bytes": 1,
                "memory/slurm/job_7/memory.limit_in_bytes": 2 * GIB,
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": GIB,
            },
        ),
        ("0::/", {"memory.max": GIB}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": GIB}),
    ],
    ids=["nested_v2", "nested_v1", "container_v2", "container_v1"],
)
def test_memory_limit_from_cgroup(membership, limits, system_file_writer):
    system_file_writer("proc/self/cgroup", membership)
    for name, limit in limits.items():
        system_file_writer(f"cgroup/{name}", limit)
    assert memory.get_memory_limit() == GIB


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_MEM_PER_NODE": "1024"}, GIB),
        ({"SLURM_MEM_PER_CPU": "256", "SLURM_CPUS_ON_NODE": "4"}, GIB),
        ({"SLURM_MEM_PER_NODE": "0"}, None),
        ({}, None),
    ],
)
def test_memory_limit_from_slurm(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert memory.get_memory_limit() == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize("task_bytes", [10**6, GIB])
def test_memory_budget_fits_limit(task_bytes, monkeypatch):
    assert memory.compute_memory_budget(64, task_bytes) == (64, None, None)
    limit = psutil.Process().memory_info().rss + 5 * GIB // 2
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(limit // 2**20))
    budget = memory.compute_memory_budget(64, task_bytes)
    assert 1 < budget.worker_count < 64 and budget.task_bytes >= task_bytes
    total = budget.worker_count * memory.WORKER_BYTES + budget.task_bytes
    assert total + budget.object_store_bytes < 5 * GIB // 2


@pytest.mark.slow
def test_private_ray_uses_slurm_memory_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    with pytest.raises(InputError, match=r"no node offers tasks more than 0\.3 GB"):
        run_tiny_study(tmp_path, "ray.workers=2", "n=5000", "p=3000")


@pytest.mark.slow
def test_memory_monitor_kill_stops_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    with pytest.raises(ClusterError, match=OUT_OF_MEMORY):
        run_tiny_study(tmp_path, "ray.workers=1", "ray.batch=40")
    output = capsys.readouterr().out
    assert output.count("A worker ran out of memory") == executor.MAX_MEMORY_RETRIES
    assert "A worker was lost" not in output


@pytest.mark.slow
def test_kernel_oom_kill_stops_run(tmp_path, monkeypatch, system_file_writer):
    monkeypatch.setattr(executor, "MAX_MEMORY_RETRIES", 0)
    system_file_writer("proc/vmstat", "pgfault 12\noom_kill 3")
    vmstat_path = tmp_path / "proc/vmstat"

    def simulate_oom_kill(beta_hat, beta, X, y):
        if list_local_activities():  # Not in the driver's trial calls.
            vmstat_path.write_text("pgfault 12\noom_kill 4\n")
            os.kill(os.getpid(), signal.SIGKILL)
        return 0.0

    with pytest.raises(ClusterError, match=OUT_OF_MEMORY):
        run_tiny_study(
            tmp_path / "results", "ray.workers=1", "ray.batch=40", metrics=[simulate_oom_kill]
        )
