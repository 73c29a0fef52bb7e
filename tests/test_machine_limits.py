"""The cores and memory that a container, a Slurm job or a systemd unit leaves a process."""

import subprocess
import sys
from pathlib import Path

import pytest
from commands import environment

from runner import control_groups, machine
from runner.memory import free_memory

MB = 10**6
GROUPS = {
    "docker": (
        "0::/",
        {"cpu.max": "200000 100000", "memory.max": 100 * MB, "memory.stat": f"anon {30 * MB}\nfile {60 * MB}"},
    ),
    "slurm, with the limit on the job and not its task": (
        "0::/slurm/job_7/step_0",
        {
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_7/memory.max": 100 * MB,
            "slurm/job_7/memory.stat": f"anon {20 * MB}\nshmem {10 * MB}",
            "slurm/cpu.max": "150000 100000",
        },
    ),
    "systemd": (
        "0::/a.slice/b:c.scope",
        {
            "a.slice/memory.max": 900 * MB,
            "a.slice/b:c.scope/memory.high": 70 * MB,
            "a.slice/b:c.scope/cpu.max": "20000 10000",
        },
    ),
    "version 1, in a container that sees only its own group": (
        "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/\n0::/",
        {
            "memory/memory.limit_in_bytes": 100 * MB,
            "memory/memory.stat": f"rss 1\ntotal_rss {30 * MB}\ntotal_cache {60 * MB}",
            "cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
        },
    ),
}


@pytest.fixture
def on_64_cores(monkeypatch):
    def join(membership, files):
        for name, content in {"self": membership, **files}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(f"{content}\n")

    monkeypatch.setattr(control_groups, "_MEMBERSHIP", Path("self"))
    monkeypatch.setattr(control_groups, "_ROOT", Path())
    monkeypatch.setattr(machine, "core_ids", lambda: list(range(64)))
    monkeypatch.setattr(machine, "_core_limits", machine._core_limits.__wrapped__)
    monkeypatch.delenv(machine.THREADS, raising=False)
    return join


@pytest.mark.parametrize("kind", GROUPS)
def test_the_limits_of_a_control_group(kind, on_64_cores):
    on_64_cores(*GROUPS[kind])
    assert (machine.usable_cores(), free_memory()) == (2, 70 * MB)


def test_without_limits(on_64_cores):
    assert machine.usable_cores() == 64
    on_64_cores("2:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert machine.usable_cores() == 64 and free_memory() > 100 * MB


@pytest.mark.skipif(sys.platform != "linux" or machine.usable_cores() < 2, reason="it counts Linux's threads")
def test_xla_keeps_to_the_quota(monkeypatch):
    monkeypatch.delenv(machine.THREADS, raising=False)
    script = """
import pathlib, runner, runner.control_groups
runner.control_groups.core_limits = lambda: [1]
runner.setup_jax()
import jax
jax.numpy.ones(3).block_until_ready()
print(sum("XLAEigen" in path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")))
"""
    assert subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True) == "1\n"
