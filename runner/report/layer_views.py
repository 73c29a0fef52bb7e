"""What each layer does to one example: its kernels, its feature maps and, for a small matrix, its arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from runner.errors import dims
from runner.graph.expansion import INPUT
from runner.graph.nodes import Node
from runner.layers.base import Arrays
from runner.layers.conv import Conv
from runner.report.example import Example
from runner.report.figures import Gallery, Picture
from runner.report.maps import MOST_PLANES, bars, mosaic, picture, planes_of
from runner.report.walkthrough import Step, is_small, worked_step

MOST_LAYERS = 80
_MOST_STEPS = 24
_KERNEL_INCHES = 1.1


@dataclass(frozen=True)
class Card:
    title: str
    subtitle: str
    pictures: list[Picture]


@dataclass
class LayerViews:
    cards: list[Card] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def layer_views(gallery: Gallery, example: Example, classes: Sequence[str]) -> LayerViews:
    """Of a very deep stack, the first layers and the last."""
    views, drawn = LayerViews(), {*example.nodes[: MOST_LAYERS - 1], *example.nodes[-1:]}
    if (x := example.input) is None:
        cards = (_card(node, _kernels(gallery, node, example.weights)) for node in example.nodes if node in drawn)
        return LayerViews([card for card in cards if card.pictures])
    caption = dims(x.shape) if x.shape[2] == 3 else describe_planes(x)
    views.cards.append(Card("input", example.name or "", [gallery.add(picture(x), "input", caption, "png")]))
    small = {INPUT: x} if is_small(x.shape) else {}
    for node, y in example.outputs():
        if node in drawn:
            maps = output_picture(gallery, f"maps-{node.name}", y, classes if node is example.nodes[-1] else ())
            views.cards.append(_card(node, [*_kernels(gallery, node, example.weights), maps]))
        if node.sources[0] in small and len(views.steps) < _MOST_STEPS:
            step = worked_step(node, small[node.sources[0]], y, node.own(example.weights))
            views.steps += [step] if step else []
        if small and is_small(y.shape):
            small[node.name] = y
    return views


def output_picture(gallery: Gallery, name: str, y: np.ndarray, classes: Sequence[str] = ()) -> Picture:
    if y.ndim == 1:
        return gallery.add(bars(y, classes), name, f"{len(y):,} values")
    return gallery.add(mosaic(planes_of(y)), name, describe_planes(y), "png")


def describe_planes(y: np.ndarray, most: int = MOST_PLANES) -> str:
    return dims(y.shape) + (f", the first {most} channels" if y.shape[2] > most else "")


def _card(node: Node, pictures: list[Picture]) -> Card:
    return Card(node.name, node.layer.describe() or node.type, pictures)


def _kernels(gallery: Gallery, node: Node, weights: Arrays) -> list[Picture]:
    if not isinstance(layer := node.layer, Conv):
        return []
    own = node.own(weights)
    taps = layer.correlation(node.input_shape[2], own) if layer.bank is None else layer.correlation(1, own)
    depth, count = taps.shape[2:]
    caption = "kernel" if count == 1 else f"{count} kernels"
    caption = f"the first {MOST_PLANES} of {caption}" if count > MOST_PLANES else caption
    if depth == 3 and node.sources == (INPUT,):
        shown = np.nan_to_num(np.moveaxis(taps[..., :MOST_PLANES], 3, 0))
        figure = mosaic([0.5 + 0.5 * kernel / (np.abs(kernel).max() or 1) for kernel in shown], largest=_KERNEL_INCHES)
        caption += " in colour, each on its own scale around a grey zero"
    else:
        figure = mosaic(planes_of(taps[:, :, 0]), largest=_KERNEL_INCHES)
        caption += f", on the first of {depth} input channels" if depth > 1 else ""
    return [gallery.add(figure, f"kernels-{node.name}", caption, "png")]
