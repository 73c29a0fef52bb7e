"""Running the real command line in the test's working folder."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import psutil
import yaml
from forked import run_forked

from runner.cli.main import main

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "runner"]
QUICK = ["timing.repeats=1", "timing.warmup=0"]


def environment(**extra):
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), **extra}


def cli(*arguments, code=0, env=None, **options):
    """The finished process. It must exit with `code`, and without a traceback.

    With `env`, even an empty one, or options for `subprocess.run`, it is a new interpreter and not a fork.
    """
    words, variables = list(map(str, arguments)), environment(**env or {})
    if env is None and not options:
        done = run_forked(words, variables)
    else:
        done = subprocess.run([*COMMAND, *words], capture_output=True, text=True, env=variables, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def in_process(*arguments, code=0):
    """Like `cli`, without the second that a new process takes to start."""
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    handler = signal.getsignal(signal.SIGTERM)
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        ended = main(list(map(str, arguments)))
    signal.signal(signal.SIGTERM, handler)
    done = subprocess.CompletedProcess(arguments, ended, *(stream.buffer.getvalue().decode() for stream in streams))
    assert ended == code, done.stdout + done.stderr
    return done


def refusal(*arguments, **options):
    """The one message of a command that exits 2."""
    lines = cli(*arguments, code=2, **options).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def failure_under_caps(*arguments, code, **caps):
    """What the command says as it exits with `code`, under limits such as AS=bytes and CPU=seconds."""
    setting = "; ".join(f"resource.setrlimit(resource.RLIMIT_{name}, ({cap}, {cap}))" for name, cap in caps.items())
    script = f"import resource, runpy; {setting}; runpy.run_module('runner', run_name='__main__')"
    variables = environment(OPENBLAS_NUM_THREADS="1")  # Each thread reserves address space.
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, env=variables)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def start(*arguments, env=None):
    """A command that is still running, in a process group of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, env=environment(**env or {}), start_new_session=True, **pipes)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def folder_of(done):
    """The folder that a command printed."""
    line = next(line for line in (done.stdout + done.stderr).splitlines() if line.startswith("folder "))
    return Path(line.split(maxsplit=1)[1].strip("'")).absolute()


def record_of(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(Path(folder, "result.json").read_text(), parse_constant=refuse)


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_config(name, content, folder="configs"):
    """`name` is GROUP/NAME; `content` is a dict, text or bytes."""
    path = Path(folder, f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    content = yaml.safe_dump(content, sort_keys=False) if isinstance(content, dict) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
