"""Time convrunner and its peers side by side, and print Markdown tables."""

import argparse
import math
import os
import re
import secrets
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata
from itertools import groupby
from tempfile import TemporaryDirectory
from typing import NoReturn

from benchmarks import tables
from benchmarks.case import Case
from benchmarks.cases import all_cases, gpu_cases, trained_cases
from benchmarks.machine_limit import find_limit
from benchmarks.measure import Measured, measure
from benchmarks.peers import OURS, PEERS, TORCH
from benchmarks.worker import Worker
from runner.machine import cpu_facts, usable_cores

_LIBRARIES = ("jax", "torch", "onnxruntime", "opencv-python-headless", "scipy", "numpy")
_GPU_MINUTES = 8  # With the case that is then running, the command ends within ten.


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", type=re.compile, help="run the cases whose line in --list matches one")
    parser.add_argument("--list", action="store_true", help="print the cases and stop")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu", help="a GPU has cases of its own")
    parser.add_argument("--tf32", action="store_true", help="on a GPU, let every library use TF32 (precision: fast)")
    parser.add_argument("--minutes", type=float, help=f"start no case after this (default on a GPU: {_GPU_MINUTES})")
    parser.add_argument(
        "--peers", nargs="*", choices=list(PEERS), help="only these, and on every case that they can run"
    )
    parser.add_argument("--trained", action="store_true", help="time networks with weights from the hub instead")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each peer gets (default: 3)")
    parser.add_argument("--random", type=int, default=2, help="random cases per group; fixed gets twice (default: 2)")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="of the random cases (default: fresh)"
    )
    options = parser.parse_args()
    options.precision = "fast" if options.tf32 else "highest"
    if options.minutes is None:
        options.minutes = _GPU_MINUTES if options.device == "gpu" else math.inf
    return options


def _line(case: Case) -> str:
    return f"{case.group} {case.name}"


def _peers_for(case: Case, named: Sequence[str] | None) -> list[str]:
    def wanted(name: str) -> bool:
        return PEERS[name].worth_running(case) if named is None else name in (OURS, *named)

    return [name for name, peer in PEERS.items() if case.device in peer.devices and peer.can_run(case) and wanted(name)]


def _hardware(cases: Sequence[Case], workers: dict[str, Worker], options: argparse.Namespace) -> str:
    """Ends the command if a library that is to run on a GPU has none."""
    if options.device == "cpu":
        return f"{cpu_facts()['model']}, {usable_cores()} cores"
    if not (name := workers[OURS].gpu_name()):
        _refuse("JAX finds no GPU; if this machine has one, install the [cuda] extra")
    if (
        any({TORCH, "compile"} & set(_peers_for(case, options.peers)) for case in cases)
        and not workers[TORCH].gpu_name()
    ):
        _refuse("PyTorch finds no GPU; install its CUDA build, or leave it out with --peers")
    return f"{name}, precision {options.precision}"


def _refuse(reason: str) -> NoReturn:
    print(f"--device gpu: {reason}", file=sys.stderr)
    sys.exit(2)


def _run(cases: Sequence[Case], workers: dict[str, Worker], options: argparse.Namespace) -> list[Measured]:
    deadline, hardware = time.monotonic() + 60 * options.minutes, _hardware(cases, workers, options)
    with Worker(OURS) as prober:
        limit = prober.submit(find_limit, options.precision).result()
    installed = [f"{found.name} {found.version}" for name in _LIBRARIES for found in metadata.distributions(name=name)]
    print(f"{hardware}: {limit}. {', '.join(installed)}. Seed {options.seed}.")
    results = []
    for group, members in groupby(cases, lambda case: case.group):
        chosen = [(case, _peers_for(case, options.peers)) for case in members]
        columns = [name for name in PEERS if any(name in peers for _, peers in chosen)]
        print(f"\n### {tables.TITLES[group]} (ms)\n\n{tables.case_header(columns)}")
        for case, peers in chosen:
            if time.monotonic() > deadline:
                print(f"| {case.name} | not run: --minutes are up |")
                continue
            results.append(measure(case, {name: workers[name] for name in peers}, options.rounds))
            print(tables.case_row(results[-1], columns, limit), flush=True)
    return results


def main() -> int:
    options = _arguments()
    patterns = options.patterns or [re.compile("")]
    known = all_cases(options.seed, options.random) if options.device == "cpu" else gpu_cases(options.precision)
    known = trained_cases() if options.trained else known
    cases = [case for case in known if any(pattern.search(_line(case)) for pattern in patterns)]
    if options.list or not cases:
        print("\n".join(map(_line, cases)) or "No case matches; see --list.")
        return 0 if cases else 2
    if options.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    with ExitStack() as stack:
        os.environ["CONVRUNNER_CACHE"] = stack.enter_context(TemporaryDirectory())  # So that everything is compiled.
        results = _run(cases, {name: stack.enter_context(Worker(name)) for name in PEERS}, options)
    print(f"\n### Summary\n\n{tables.summary(results)}\n")
    faults = [f"{_line(measured.case)}: {fault}" for measured in results for fault in measured.disagreeing()]
    print("\n".join(faults) or "All outputs agree.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
