"""Time convrunner and its peers side by side on the CPU, and print Markdown tables."""

import argparse
import os
import re
import secrets
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata
from itertools import groupby
from tempfile import TemporaryDirectory

from benchmarks import tables
from benchmarks.case import Case
from benchmarks.cases import all_cases
from benchmarks.machine_limit import find_limit
from benchmarks.measure import Measured, measure
from benchmarks.peers import OURS, PEERS
from benchmarks.worker import Worker
from runner.machine import cpu_facts, usable_cores

_LIBRARIES = ("jax", "torch", "onnxruntime", "opencv-python-headless", "scipy", "numpy")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", type=re.compile, help="run the cases whose line in --list matches one")
    parser.add_argument("--list", action="store_true", help="print the cases and stop")
    parser.add_argument(
        "--peers", nargs="*", choices=list(PEERS), help="only these, and on every case that they can run"
    )
    parser.add_argument("--rounds", type=int, default=3, help="turns that each peer gets (default: 3)")
    parser.add_argument("--random", type=int, default=2, help="random cases per group; fixed gets twice (default: 2)")
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**6), help="of the random cases (default: fresh)"
    )
    return parser.parse_args()


def _line(case: Case) -> str:
    return f"{case.group} {case.name}"


def _peers_for(case: Case, named: Sequence[str] | None) -> list[str]:
    def wanted(name: str) -> bool:
        return PEERS[name].worth_running(case) if named is None else name in (OURS, *named)

    return [name for name, peer in PEERS.items() if peer.can_run(case) and wanted(name)]


def _run(cases: Sequence[Case], workers: dict[str, Worker], options: argparse.Namespace) -> list[Measured]:
    with Worker(OURS) as prober:
        limit = prober.submit(find_limit).result()
    installed = [f"{found.name} {found.version}" for name in _LIBRARIES for found in metadata.distributions(name=name)]
    print(f"{cpu_facts()['model']}, {usable_cores()} cores: {limit}. {', '.join(installed)}. Seed {options.seed}.")
    results = []
    for group, members in groupby(cases, lambda case: case.group):
        chosen = [(case, _peers_for(case, options.peers)) for case in members]
        columns = [name for name in PEERS if any(name in peers for _, peers in chosen)]
        print(f"\n### {tables.TITLES[group]} (ms)\n\n{tables.case_header(columns)}")
        for case, peers in chosen:
            results.append(measure(case, {name: workers[name] for name in peers}, options.rounds))
            print(tables.case_row(results[-1], columns, limit), flush=True)
    return results


def main() -> int:
    options = _arguments()
    patterns = options.patterns or [re.compile("")]
    cases = [case for case in all_cases(options.seed, options.random) if any(p.search(_line(case)) for p in patterns)]
    if options.list or not cases:
        print("\n".join(map(_line, cases)) or "No case matches; see --list.")
        return 0 if cases else 2
    with ExitStack() as stack:
        os.environ["CONVRUNNER_CACHE"] = stack.enter_context(TemporaryDirectory())  # So that everything is compiled.
        results = _run(cases, {name: stack.enter_context(Worker(name)) for name in PEERS}, options)
    print(f"\n### Summary\n\n{tables.summary(results)}\n")
    faults = [f"{_line(measured.case)}: {fault}" for measured in results for fault in measured.disagreeing()]
    print("\n".join(faults) or "All outputs agree.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
