"""`python -m runner` in a new process that is forked from one which has imported the large libraries.

Importing them takes most of a small command's time. The package itself is imported afresh in every process.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_LIBRARIES = ["hydra", "jax", "jinja2", "llvmlite.binding", "matplotlib.figure", "optax", "pydantic.main"]
_LIBRARIES += ["PIL.Image", "psutil", "rich.progress", "scipy.special", "scipy.stats"]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(_LIBRARIES)


def run_forked(arguments, variables):
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "stdout"), Path(folder, "stderr")
        process = _CONTEXT.Process(target=_main, args=(arguments, variables, streams))
        process.start()
        process.join()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in streams))


def _main(arguments, variables, streams):
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["runner", *arguments]
    sys.path.insert(0, str(Path.cwd()))
    try:
        runpy.run_module("runner", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.
