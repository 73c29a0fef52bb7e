"""The same sweep on several workers, on a real Ray cluster and through submitit."""

import contextlib
import ipaddress
import os
import pickle
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
import pytest
from commands import QUICK, cli, environment, folder_of, is_gone, record_of, refusal, start, wait_for

import runner
from runner.machine import THREADS, usable_cores
from runner.sweep import launcher
from runner.sweep.supervisor import Task

SWEEP = ["+experiment=pooling", "input={source:random,shape:[8,8]}", "layers=[{type:faulty_layers.Faulty}]", *QUICK]
AXES = ["set.faulty.fault=none,die", "seed=0,1"]
two_cores = pytest.mark.skipif(usable_cores() < 2, reason="two workers need two cores")


def check_rows(folder, name):
    rows = runner.load_results(folder)
    assert [row["status"] for row in rows] == ["completed", "completed", "failed", "failed"]
    assert {(row["env.launcher"], row["env.workers"]) for row in rows[:2]} == {(name, 2)}
    alone = [runner.run("pooling", [*SWEEP[1:], f"seed={seed}", "out=alone"]).record for seed in (0, 1)]
    assert [row["output_sha256"] for row in rows[:2]] == [record["output"]["sha256"] for record in alone]
    return rows


@two_cores
def test_local_workers_each_have_their_own_cores():
    rows = check_rows(folder_of(cli("-m", *SWEEP, *AXES, "workers=2", code=1)), "local")
    assert rows[0]["env.cores"] == usable_cores() // 2


@two_cores
def test_a_job_from_one_of_two_workers_reruns_on_as_many_cores():
    training = ["+experiment=lenet", "train.epochs=1", "train.batch_size=128", "timing.repeats=0"]
    shown = cli("rerun", folder_of(cli("-m", *training, "workers=2")) / "0").stdout
    assert "rerun     identical" in shown and "env.cores" not in shown and "env.devices" not in shown


@pytest.fixture
def started(monkeypatch):
    """The cores and environment of each local worker, on a machine with 64 cores, a quota of 4, and two GPUs."""
    workers = []
    monkeypatch.setattr(launcher, "core_ids", lambda: list(range(64)))
    monkeypatch.setattr(launcher, "usable_cores", lambda: 4)
    monkeypatch.setattr(launcher, "may_have_accelerator", lambda: True)
    monkeypatch.setattr(launcher, "probe", lambda kind: {"platform": "gpu", "count": 2})
    monkeypatch.setattr(launcher, "Worker", lambda *arguments: workers.append(arguments) or mock.Mock())
    return workers


def test_workers_each_get_one_of_the_visible_gpus(started, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    launcher.local_launcher(2, ["auto", "cpu"]).close()
    assert [env["CUDA_VISIBLE_DEVICES"] for _, env in started] == ["3", "5"]
    assert not set(started[0][0]) & set(started[1][0]) and "JAX_PLATFORMS" not in started[0][1]


@pytest.mark.parametrize("workers", [1, 4])
def test_cpu_workers_open_no_accelerator_and_share_the_quota(started, workers):
    launcher.local_launcher(workers, ["cpu"]).close()
    assert [(env["JAX_PLATFORMS"], int(env[THREADS])) for _, env in started] == [("cpu", 4 // workers)] * workers
    with pytest.raises(runner.ConfigError, match="offers 4, not 5"):
        launcher.local_launcher(5, ["cpu"])


def test_a_task_that_keeps_losing_its_machine_is_given_up():
    def run(task):
        if task.folder == "fatal":
            raise launcher.SlotLostError

    slot = mock.Mock(run=mock.Mock(side_effect=run))
    with contextlib.closing(launcher.Slots([slot])) as slots:
        assert len(list(slots.run([Task("fatal", ""), Task("fine", "")]))) == 2
    assert [call.args[0].folder for call in slot.run.call_args_list] == ["fatal"] * launcher.MOST_LOSSES + ["fine"]


def test_a_worker_leaves_standard_input_to_the_libraries_that_it_loads():
    Path("nosy.py").write_text(
        "import os, runner\n"
        "class Nosy(runner.Layer):\n"
        "    def apply(self, x, scope):\n"
        "        assert os.path.samestat(os.fstat(0), os.stat(os.devnull))\n"
        "        return x\n"
    )
    cli("-m", *SWEEP, "layers=[{type:nosy.Nosy}]", input="")


@two_cores
def test_ray():
    pytest.importorskip("ray")
    check_rows(folder_of(cli("-m", *SWEEP, *AXES, "launcher=ray", "workers=2", code=1)), "ray")


@pytest.fixture
def two_nodes():
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory() as folder:  # The path of a socket must be short.
        env = {"RAY_TMPDIR": folder, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # The sweep's own end stays on loopback too.
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-m", "ray_nodes"], env=environment(**env), **pipes) as cluster:
            address, second = cluster.stdout.readline().split()
            yield cluster, psutil.Process(int(second)), env | {"RAY_ADDRESS": address}


def test_a_sweep_on_two_ray_nodes_loses_no_job_with_one_of_them(two_nodes):
    cluster, second, env = two_nodes
    jobs = [*SWEEP, "layers=[{type:faulty_layers.Gate,closed:true}]", "seed=0,1,2,3", "launcher=ray"]
    assert "room for 0 with 2 CPU" in refusal("-m", *jobs, "ray.cpus=2", env=env)
    process = start("-m", *jobs, "workers=2", env=env)

    def records():
        return [record_of(path.parent) for path in Path().glob("outputs/*/*/*/result.json")]

    try:
        wait_for(lambda: process.poll() is not None or len(records()) == 2)
        assert process.poll() is None, process.communicate()
        assert any("runner.sweep.worker" in member.cmdline() for member in second.children(recursive=True))
        assert_on_loopback([psutil.Process(process.pid), *psutil.Process(cluster.pid).children(recursive=True)])
        print(file=cluster.stdin, flush=True)
        assert cluster.stdout.readline() == "killed\n"
        wait_for(lambda: any("lost the worker" in (one["error"] or "") for one in records()))
        Path("open").touch()
        assert process.wait(120) == 0, process.communicate()
    finally:
        process.kill()
        process.communicate()
    assert {(one["status"], one["env"]["device"], one["env"]["cores"]) for one in records()} == {
        ("completed", "cpu", 1)
    }
    assert sum("attempts" in one for one in records()) == 1


def assert_on_loopback(processes):
    addresses = set()
    for member in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert "dashboard.py" not in " ".join(member.cmdline())
            addresses |= {end.ip for found in member.net_connections() for end in (found.laddr, found.raddr) if end}
    assert addresses and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)


def test_a_local_ray_cluster_stays_on_loopback_and_ends_with_the_sweep():
    pytest.importorskip("ray")
    process = start("-m", "+experiment=pooling", "layers=[{type:faulty_layers.Gate,closed:true}]", "launcher=ray")
    wait_for(Path("waiting").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    commands = [" ".join(member.cmdline()) for member in family]
    try:
        assert_on_loopback(family)
    finally:
        os.kill(process.pid, 9)
    assert any("raylet" in command for command in commands)
    # Ray's two agents take a minute to notice; everything else must go by itself.
    agents = [member for member, command in zip(family, commands, strict=True) if re.match(r"ray::\w+Agent", command)]
    wait_for(lambda: all(is_gone(member) for member in family if member not in agents))
    for agent in agents:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()


@two_cores
def test_slurm_packs_on_submitits_local_executor():
    pytest.importorskip("submitit")
    folder = folder_of(cli("-m", *SWEEP, *AXES, "launcher=slurm", "slurm.cluster=local", "workers=2", code=1))
    check_rows(folder, "slurm")
    assert len(list(folder.glob("slurm/*_result.pkl"))) == 2


@pytest.mark.skipif(shutil.which("sbatch") is not None, reason="this machine has Slurm")
def test_slurm_is_never_silently_replaced():
    assert "sbatch" in refusal("+experiment=textbook", "launcher=slurm")


@pytest.mark.parametrize(("extra", "platforms"), [([], "cpu"), (["slurm.options={gres:'gpu:1'}"], None)])
def test_a_slurm_pack_gets_the_cores_and_minutes_asked_for(extra, platforms):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        Path(name).write_text('#!/bin/sh\ncp "$1" submitted; echo full >&2; exit 1\n')
        Path(name).chmod(0o755)
    env = {"PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}
    done = cli(*SWEEP, "launcher=slurm", "slurm.cpus=4", "slurm.minutes=1", *extra, code=1, env=env)
    script = Path("submitted").read_text()
    assert "Slurm refused the jobs" in done.stderr
    assert {"--cpus-per-task=4", "--time=1", "--signal=USR2@0"} <= set(script.split())
    assert script.index('export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"') < script.index("srun ")
    (pack,) = Path().glob("outputs/*/*/slurm/*.pkl")
    assert pickle.loads(pack.read_bytes()).args[1].get("JAX_PLATFORMS") == platforms
