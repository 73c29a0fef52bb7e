"""A run's layers as the boxes of a diagram. A box is a chain without branches; a repeated block stands once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from runner.errors import dims
from runner.graph.wiring import INPUT_NAME
from runner.record.fields import LayerFacts

_MAIN_TYPES = ("conv", "conv_transpose", "dense", "pool")  # Even where they keep the shape, they start a line.
_LINES_IN_PART, _LINES_AROUND_BOX = 48, 3


@dataclass
class Box:
    id: str  # The name of its last layer, which is the one that others read.
    title: str
    shape: str
    block: str = ""
    sources: list[str] = field(default_factory=list)
    lines: list[list[str]] = field(default_factory=list)  # Each a layer, then the norm and activation that follow it.


def is_graph(layers: Sequence[LayerFacts]) -> bool:
    return any(layer.get("from", [])[1:] for layer in layers)


def boxes_of(layers: Sequence[LayerFacts], input_shape: str) -> list[Box]:
    blocks = list(_folded(layers))
    readers = _readers([layer for _, members in blocks for layer in members])
    boxes = [Box(INPUT_NAME, INPUT_NAME, input_shape)]
    for title, members in blocks:
        for layer in members:
            last, shape = boxes[-1], dims(layer["output_shape"][1:])
            continues = layer["from"] == [last.id] and len(readers[last.id]) == 1 and last.block == title and last.lines
            if continues and shape == last.shape and layer["type"] not in _MAIN_TYPES:
                last.lines[-1].append(_summary(layer))
            elif continues and not last.sources[1:]:
                last.lines.append([_summary(layer)])
            else:
                name = layer["name"].removeprefix(f"{_block_of(layer['name'])}.")
                boxes.append(Box("", name, "", title, layer["from"], [[_summary(layer)]]))
            boxes[-1].id, boxes[-1].shape = layer["name"], shape
    return boxes


def in_parts(boxes: Sequence[Box]) -> list[list[Box]]:
    """A long diagram is cut where one output alone goes on. Each part starts with that output."""
    ends = list(itertools.accumulate(len(box.lines) + _LINES_AROUND_BOX for box in boxes))
    length = ends[-1] / math.ceil(ends[-1] / _LINES_IN_PART)
    last_reader = {source: index for index, box in enumerate(boxes) for source in box.sources}
    parts, needed_until = [[boxes[0]]], 0
    for index, (before, box) in enumerate(itertools.pairwise(boxes), start=1):
        can_cut = needed_until < index and (box.block != before.block or not box.block)
        if can_cut and ends[index - 1] >= (len(parts) - 0.1) * length and ends[-1] - ends[index - 1] > length / 3:
            parts.append([Box(before.id, f"from {before.block.partition(',')[0] or before.id}", before.shape)])
        parts[-1].append(box)
        needed_until = max(needed_until, last_reader.get(before.id, 0))
    return parts


def _summary(layer: LayerFacts) -> str:
    first, *others = layer["settings"].split(", ")
    if layer["type"] == "activation":
        return first.partition(":")[0]
    if layer["type"] not in _MAIN_TYPES:
        return layer["type"].rpartition(".")[2]
    return ", ".join(
        [f"{layer['type']} {first}", *(part for part in others if part.startswith(("stride", "dilation", "groups")))]
    )


def _block_of(name: str) -> str:
    """The outermost named block, or one copy of it: layer1.0 for layer1.0.downsample.1."""
    *blocks, _ = name.split(".")
    return ".".join([*blocks[:1], *itertools.takewhile(str.isdecimal, blocks[1:])])


def _readers(layers: Sequence[LayerFacts]) -> dict[str, set[str]]:
    readers = defaultdict(set)
    for layer in layers:
        for source in layer["from"]:
            readers[source].add(layer["name"])
    return readers


def _folded(layers: Sequence[LayerFacts]) -> Iterator[tuple[str, list[LayerFacts]]]:
    """Each block's title and layers. Of blocks that are alike and feed only each other, the last stands for all."""
    named = {_block_of(layer["name"]) for layer in layers}  # A named residual's merge has the block's own name.
    runs = itertools.groupby(
        layers, lambda layer: layer["name"] if layer["name"] in named else _block_of(layer["name"])
    )
    position = {INPUT_NAME: -1} | {layer["name"]: index for index, layer in enumerate(layers)}
    readers = _readers(layers)

    def pattern(block: tuple[str, list[LayerFacts]]) -> object:
        name, members = block
        start, end = position[members[0]["name"]], position[members[-1]["name"]]
        wiring = [[position[source] - start for source in layer["from"]] for layer in members]
        last_read = [max(map(position.__getitem__, readers[layer["name"]]), default=end) for layer in members]
        is_closed = min(map(min, wiring)) >= -1 and max(last_read[:-1], default=end) <= end
        is_alone = name and is_closed and last_read[-1] <= end + len(members)
        return (wiring, [(one["type"], one["settings"], one["output_shape"]) for one in members]) if is_alone else start

    for _, alike in itertools.groupby([(name, list(members)) for name, members in runs], pattern):
        copies = list(alike)
        (first, opening), (last, members) = copies[0], copies[-1]
        if copies[1:]:
            moved = {members[0]["from"][0]: opening[0]["from"][0]}
            members = [one | {"from": [moved.get(source, source) for source in one["from"]]} for one in members]
        yield f"{first} to {last}, {len(copies)} times" if copies[1:] else first, members
