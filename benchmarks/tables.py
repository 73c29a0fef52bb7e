"""Results as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.case import FIXED, FORWARD, TRAINING
from benchmarks.machine_limit import Limit
from benchmarks.measure import Measured
from benchmarks.peers import LIBRARY, OURS, PEERS, PLAIN, TORCH

TITLES = {FIXED: "Fixed kernels", FORWARD: "Learned stacks, forward", TRAINING: "Learned stacks, loss and gradients"}


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _header(cells: Sequence[str]) -> str:
    return f"{_row(cells)}\n{_row(['---'] * len(cells))}"


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}"


def case_header(peers: Sequence[str]) -> str:
    times = [PEERS[peer].title for peer in peers]
    return _header(["case", *times, "speed-up (range)", "limit", "first result, s", "peak MB (PyTorch)", "lowerings"])


def case_row(measured: Measured, peers: Sequence[str], limit: Limit) -> str:
    times = [_number(1e3 * measured.seconds(peer)) if peer in measured.rounds else "" for peer in peers]
    speed_up = ""
    if measured.rivals:
        low, high = map(_number, measured.spread(measured.fastest_rival))
        speed_up = f"**{_number(measured.ratio(measured.fastest_rival))}** ({low}-{high})"
    ours, *theirs = (f"{size / 1e6:.0f}" if size else "" for size in _peaks(measured))
    memory = f"{ours} ({theirs[0]})" if theirs else ours
    limit_ms = _number(1e3 * limit.seconds(measured.case))
    own = measured.prepared[OURS]
    return _row([measured.case.name, *times, speed_up, limit_ms, _number(own.first_seconds), memory, own.label])


def _peaks(measured: Measured) -> list[int | None]:
    return [measured.prepared[peer].peak_bytes for peer in (OURS, TORCH) if peer in measured.prepared]


def summary(results: Sequence[Measured]) -> str:
    """Of the float32 cases of each group."""
    lines = [
        _header(
            [
                "float32",
                "cases",
                "speed-up, geometric mean",
                "lowest",
                "cases under 1",
                "lowest against lowering: plain",
                "highest memory against PyTorch",
                "highest runner.build time against ours",
            ]
        )
    ]
    for group, title in TITLES.items():
        members = [m for m in results if (m.case.group, m.case.dtype) == (group, "float32") and m.rivals]
        if members:
            lines.append(_row([title, *_group_figures(members)]))
        if group == FIXED and (bare := [m for m in members if not m.case.has_pool]):
            lines.append(_row([f"{title} with no pool", *_group_figures(bare)]))
    return "\n".join(lines)


def _group_figures(members: Sequence[Measured]) -> list[str]:
    ratios = [m.ratio(m.fastest_rival) for m in members]
    plain, library = ([m.ratio(peer) for m in members if peer in m.rounds] for peer in (PLAIN, LIBRARY))
    memory = [peaks[0] / peaks[1] for peaks in map(_peaks, members) if len(peaks) == 2 and peaks[0] and peaks[1]]
    extremes = [
        _number(pick(values)) if values else "" for pick, values in ((min, plain), (max, memory), (max, library))
    ]
    mean, losses = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
    return [str(len(members)), f"**{_number(mean)}**", _number(min(ratios)), str(losses), *extremes]
