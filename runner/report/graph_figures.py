"""A graph, drawn from top to bottom. Branches stand side by side, and connections that skip rows run on the right."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.errors import dims
from runner.record.record import Record
from runner.report.figures import Gallery, Picture
from runner.report.graph_boxes import Box, boxes_of, in_parts, is_graph
from runner.report.text import label

_MOST_IN_ROW, _MOST_PARTS = 2, 24
# In pixels. Three parts fit the page side by side, and one fits a phone.
_WIDTH, _MARGIN, _GAP, _LINE = 352, 10, 20, 15
_LETTER, _BOLD_LETTER = 6.4, 8.2
_LANE, _WIDEST_LANES = 13, 78


@dataclass
class _Placed:
    box: Box
    row: int
    is_rightmost: bool
    x: float
    y: float
    width: float
    height: float
    lines: list[tuple[str, str]]  # Each has a left and a right end. The first is the title.


def graph_figures(gallery: Gallery, record: Record) -> list[Picture]:
    """None for a plain chain, which the table shows well enough."""
    if not is_graph(record["layers"]):
        return []
    shape = dims(size or "?" for size in record["input"]["shape"][1:]) if record["input"] else ""
    parts = in_parts(boxes_of(record["layers"], shape))
    return [
        _figure(gallery, part, *((f"graph-{n}", f"Part {n} of {len(parts)}") if parts[1:] else ("graph", "")))
        for n, part in enumerate(parts[:_MOST_PARTS], start=1)
    ]


def _figure(gallery: Gallery, boxes: Sequence[Box], name: str, caption: str) -> Picture:
    rows = _rows(boxes)
    lanes = _lanes(rows)
    count = max(lanes.values(), default=0) + 1
    lane_width = min(_LANE, _WIDEST_LANES / count)
    right = _WIDTH - _MARGIN - count * lane_width
    placed, frames, height = _place(rows, right)
    arrows = [
        _arrow(placed[source], target, right + (lanes.get(source, 0) + 1) * lane_width)
        for target in placed.values()
        for source in dict.fromkeys(target.box.sources)
    ]
    content = {"boxes": placed.values(), "frames": frames, "arrows": arrows, "line": _LINE}
    return gallery.add_drawing("graph.svg", content, (_WIDTH, height), name, caption)


def _rows(boxes: Sequence[Box]) -> list[list[Box]]:
    """Each box goes in the first row of its block that is below its sources and has room."""
    rows: list[list[Box]] = []
    row_of: dict[str, int] = {}
    for _, members in itertools.groupby(boxes, lambda box: box.block):
        top = len(rows)
        for box in members:
            row = max([top, *(row_of[source] + 1 for source in box.sources)])
            while row < len(rows) and len(rows[row]) == _MOST_IN_ROW:
                row += 1
            rows += [[]] if row == len(rows) else []
            rows[row].append(box)
            row_of[box.id] = row
    return rows


def _lanes(rows: Sequence[list[Box]]) -> dict[str, int]:
    """For each box that is read past the next row. Short connections get inner lanes, so nested ones never cross."""
    first = {box.id: index for index, row in enumerate(rows) for box in row}
    last = {source: index for index, row in enumerate(rows) for box in row for source in box.sources}
    spans = {source: set(range(first[source], end)) for source, end in last.items() if end > first[source] + 1}
    lanes: dict[str, int] = {}
    for source in sorted(spans, key=lambda source: len(spans[source])):
        taken = {lane for other, lane in lanes.items() if spans[other] & spans[source]}
        lanes[source] = next(lane for lane in itertools.count() if lane not in taken)
    return lanes


def _place(rows: Sequence[list[Box]], right: float) -> tuple[dict[str, _Placed], list[tuple[str, float, float]], float]:
    """The boxes; each block's title, top and height; and the height of all."""
    placed, frames, y = {}, [], 2.0
    for block, members in itertools.groupby(enumerate(rows), lambda item: item[1][0].block):
        top, y = y - 8, y + (_LINE if block else 0)
        for index, row in members:
            width = right / len(row) - _MARGIN
            texts = [list(_lines(box, width - 12)) for box in row]
            height = _LINE * max(map(len, texts)) + 8
            for column, (box, lines) in enumerate(zip(row, texts, strict=True)):
                x = _MARGIN + column * (width + _MARGIN)
                placed[box.id] = _Placed(box, index, box is row[-1], x, y, width, height, lines)
            y += height + _GAP
        frames += [(label(block, 48), top, y - _GAP + 7 - top)] if block else []
    return placed, frames, y - _GAP + _MARGIN


def _lines(box: Box, width: float) -> Iterator[tuple[str, str]]:
    """The shape stands beside the title if there is room, and else last."""
    has_room = (len(box.title) + len(box.shape)) * _BOLD_LETTER < width
    yield label(box.title, int(width / _BOLD_LETTER)), box.shape * has_room
    for layers in box.lines:
        wrapped = textwrap.wrap(", ".join(layers), int(width / _LETTER), subsequent_indent="\N{EN SPACE}", max_lines=3)
        yield from ((line, "") for line in wrapped)
    if not has_room:
        yield "", box.shape


def _arrow(source: _Placed, target: _Placed, lane: float) -> str:
    """As an SVG path."""
    bottom, top = source.y + source.height, target.y
    if target.row == source.row + 1:
        # Straight down where the two overlap; right of the middle, which leaves room for a block's title.
        left, right = max(source.x, target.x), min(source.x + source.width, target.x + target.width)
        if left < right:
            return f"M{left + (right - left) * 0.85:.0f} {bottom} V{top}"
        start, end = source.x + source.width / 2, target.x + target.width / 2
        return f"M{start:.0f} {bottom} V{top - 11} H{end:.0f} V{top}"
    start, end = source.x + source.width, target.x + target.width
    leave = f"M{start} {bottom - 8}" if source.is_rightmost else f"M{start - 14} {bottom} v5"
    arrive = f"V{top + 10} H{end}" if target.is_rightmost else f"V{top - 11} H{end - 14} V{top}"
    return f"{leave} H{lane:.0f} {arrive}"
