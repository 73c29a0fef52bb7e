"""What a result may depend on besides its config."""

import os
import platform
import re
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

import runner
from runner.config.experiment import Experiment
from runner.graph.nodes import Node
from runner.layers.registry import is_import_path
from runner.machine import cpu_facts, usable_cores
from runner.record.fields import Environment
from runner.record.provenance import code_hash

_NO_AUTOTUNING = re.compile(r"deterministic_ops(?!=(false|0))|autotune_level=0")


def environment(experiment: Experiment, nodes: Sequence[Node], devices: Sequence[Any]) -> Environment:
    """`devices` are those that the job uses."""
    own_layers = {node.type: code_hash(type(node.layer)) for node in nodes if is_import_path(node.type)}
    commit, dirty = _git_state(Path.cwd())
    found: Environment = {
        "convrunner": runner.__version__,
        "python": platform.python_version(),
        "jax": jax.__version__,
        "jaxlib": jaxlib.__version__,
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": cpu_facts()["model"],
        "cores": usable_cores(),
        "device": devices[0].platform,
        "device_kind": devices[0].device_kind,
        "devices": len(devices),
        "precision": experiment.precision,
        "xla_flags": os.environ.get("XLA_FLAGS"),
        "launcher": experiment.launcher,
        "workers": experiment.workers,
        "layer_code": own_layers,
        "git_commit": commit,
        "git_dirty": dirty,
    }
    if found["device"] == "gpu":
        found["autotuned"] = not (experiment.deterministic or _NO_AUTOTUNING.search(found["xla_flags"] or ""))
    return found


@cache
def _git_state(folder: Path) -> tuple[str | None, bool | None]:
    """The repository's commit, and whether it is dirty. Untracked files, such as run folders, do not count."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=10
        )
    except (OSError, subprocess.SubprocessError):
        return None, None
    lines = done.stdout.splitlines()
    commit = lines[0].split()[-1].decode()
    dirty = any(not line.startswith(b"#") for line in lines)
    return None if commit == "(initial)" else commit, dirty
