"""The same sweep on several workers, on a real Ray cluster and through submitit."""

import contextlib
import ipaddress
import os
import re
import shutil
from pathlib import Path

import psutil
import pytest
from commands import QUICK, cli, folder_of, is_gone, refusal, start, wait_for

import runner
from runner.machine import usable_cores
from runner.sweep import launcher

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


@two_cores
def test_workers_each_get_one_of_the_visible_gpus(monkeypatch):
    started = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(launcher, "_probe", lambda kind: {"platform": "gpu", "count": 2})
    monkeypatch.setattr(launcher, "Worker", lambda cores, env: started.append((cores, env["CUDA_VISIBLE_DEVICES"])))
    launcher.local_launcher(2, ["auto"])
    assert [gpu for _, gpu in started] == ["3", "5"] and not set(started[0][0]) & set(started[1][0])


@two_cores
def test_ray():
    pytest.importorskip("ray")
    check_rows(folder_of(cli("-m", *SWEEP, *AXES, "launcher=ray", "workers=2", code=1)), "ray")


def test_a_local_ray_cluster_stays_on_loopback_and_ends_with_the_sweep():
    pytest.importorskip("ray")
    process = start("-m", "+experiment=pooling", "layers=[{type:faulty_layers.Gate,closed:true}]", "launcher=ray")
    wait_for(Path("waiting").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    commands = [" ".join(member.cmdline()) for member in family]
    addresses = {found.laddr.ip for member in family for found in member.net_connections()}
    os.kill(process.pid, 9)
    assert any("raylet" in command for command in commands) and not any(
        "dashboard.py" in command for command in commands
    )
    assert addresses and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses), (
        addresses
    )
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
