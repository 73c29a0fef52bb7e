"""Cutting images into overlapping tiles of a few fixed sizes, so that one compiled program serves many image sizes.

Tiles at an image's border lie flush with it, so each layer pads there as it would pad the whole image. Cells that
padding at a cut has reached are left out, and a neighbouring tile supplies them.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.errors import ShapeError
from runner.graph.nodes import Node, infer_shapes
from runner.graph.wiring import INPUT
from runner.layers.base import Shape

_SIDE = 256
_SIDES_PER_FIELD = 8  # Tiles are this many receptive fields wide where the image allows, so overlap wastes little.
# Cheap tiles share the cost of a call. Costly ones go alone, because a short batch is filled up with copies.
_CHEAP_FLOPS, _CHEAP_BATCH = 20_000_000, 8


class _Reach(NamedTuple):
    """Along one axis of a layer's output on a tile."""

    length: int
    jump: int = 1  # Input cells between neighbouring outputs.
    before: int = 0  # Cells at each end that depend on padding.
    after: int = 0


class Cut(NamedTuple):
    """Along one axis."""

    source: slice  # Of the image.
    kept: dict[str, slice]  # By layer: the part of its output on the tile that is right,
    target: dict[str, slice]  # and where that lies in its output on the image.


@dataclass(frozen=True)
class Tiling:
    reaches: tuple[Mapping[str, _Reach], Mapping[str, _Reach]]  # By axis, then by layer.
    batch: int  # Tiles computed at a time.

    def cuts(self, image: Shape) -> list[tuple[Cut, Cut]]:
        """The rows and the columns of each tile."""
        return list(itertools.product(_cuts(image[0], self.reaches[0]), _cuts(image[1], self.reaches[1])))


def plan_tilings(graphs: Mapping[Shape, Sequence[Node]]) -> dict[Shape, Tiling]:
    """A tiling for each size of image that shares its tile with another size. The rest are best run whole."""
    nodes = next(iter(graphs.values()))
    if len(graphs) == 1 or not all(map(_is_local, nodes)) or not (whole := _tiling(nodes, nodes[0].input_shape)):
        return {}
    strides = [reaches[nodes[-1].name].jump for reaches in whole.reaches]
    users: dict[Shape, list[Shape]] = {}
    for image in graphs:
        sides = (_tile_side(image[axis], nodes[-1].receptive_field[axis], strides[axis]) for axis in (0, 1))
        users.setdefault((*sides, image[2]), []).append(image)
    tilings = {tile: _tiling(nodes, tile) for tile, images in users.items() if len(images) > 1}
    return {
        image: tiling
        for tile, tiling in tilings.items()
        if tiling and all(map(_has_room, tiling.reaches))
        for image in users[tile]
    }


def _is_local(node: Node) -> bool:
    """Whether a cell of an image depends on nearby cells alone."""
    return len(node.output_shape) == 3 and node.layer.locality() in ("pointwise", "windowed")


def _tile_side(length: int, field: int, stride: int) -> int:
    """A power of two, plus what gives it the image's remainder by `stride`: padding depends on that remainder."""
    wanted = max(_SIDE, 1 << (_SIDES_PER_FIELD * field - 1).bit_length())
    side = min(wanted, 1 << (length.bit_length() - 1))
    return side + (length - side) % stride


def _tiling(nodes: Sequence[Node], tile: Shape) -> Tiling | None:
    try:
        placed = infer_shapes(nodes, tile)
    except ShapeError:
        return None
    rows, columns = _reaches(placed, 0), _reaches(placed, 1)
    batch = _CHEAP_BATCH if sum(node.flops for node in placed) < _CHEAP_FLOPS else 1
    return Tiling((rows, columns), batch) if rows and columns else None


def _reaches(nodes: Sequence[Node], axis: int) -> dict[str, _Reach] | None:
    """None if the inputs of a merge move at different rates."""
    reaches = {INPUT: _Reach(nodes[0].input_shape[axis])}
    for node in nodes:
        sources = [reaches[source] for source in node.sources]
        if len({source.jump for source in sources}) > 1:
            return None
        length, jump, before, after = map(max, zip(*sources, strict=True))
        if window := node.layer.window(node.input_shape):
            stride, padding = window.stride[axis], window.padding[axis][0]
            last_clean = (length - after + padding - window.span[axis]) // stride
            length, jump, before = window.output[axis], jump * stride, max(-(-(before + padding) // stride), 0)
            after = max(length - 1 - last_clean, 0)
        reaches[node.name] = _Reach(length, jump, before, after)
    return reaches


def _step(reaches: Mapping[str, _Reach]) -> int:
    """How far apart tiles may start, in input cells, and still cover every layer's output."""
    stride = max(reach.jump for reach in reaches.values())
    return min((length - before - after) * jump for length, jump, before, after in reaches.values()) // stride * stride


def _has_room(reaches: Mapping[str, _Reach]) -> bool:
    """With most of a tile clean, little work is wasted, and mirrored padding at one end never reads the other."""
    is_clean = all(3 * (reach.before + reach.after) < reach.length for reach in reaches.values())
    return is_clean and 2 * _step(reaches) >= reaches[INPUT].length


def _cuts(length: int, reaches: Mapping[str, _Reach]) -> Iterator[Cut]:
    side = reaches[INPUT].length
    last = length - side
    for start in (*range(0, last, _step(reaches)), last):
        kept, target = {}, {}
        for name, reach in reaches.items():
            first, end = reach.before if start else 0, reach.length - (reach.after if start < last else 0)
            kept[name] = slice(first, end)
            target[name] = slice(start // reach.jump + first, start // reach.jump + end)
        yield Cut(slice(start, start + side), kept, target)
