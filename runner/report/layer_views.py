"""What each layer does to one example: its kernels, its feature maps and, for a small matrix, its arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from runner.errors import dims
from runner.graph.nodes import Node
from runner.graph.wiring import INPUT
from runner.layers.base import Arrays
from runner.layers.conv import Conv
from runner.layers.conv_transpose import ConvTranspose
from runner.report.equations import MOST_STEPS, Equation, is_small
from runner.report.example import Example
from runner.report.figures import Gallery, Picture
from runner.report.forward_sums import forward_equation, is_worked
from runner.report.maps import MOST_LINES, MOST_PLANES, bars, lines, maps, mosaic, picture, shown_slices

MOST_LAYERS = 80
_KERNEL_INCHES = 1.1


@dataclass(frozen=True)
class Card:
    title: str
    subtitle: str
    pictures: list[Picture]


@dataclass
class LayerViews:
    cards: list[Card] = field(default_factory=list)
    steps: list[Equation] = field(default_factory=list)


def layer_views(gallery: Gallery, example: Example, classes: Sequence[str]) -> LayerViews:
    """Of a very deep stack, the first layers and the last."""
    views, drawn = LayerViews(), {*example.nodes[: MOST_LAYERS - 1], *example.nodes[-1:]}
    if (x := example.input) is None:
        cards = (_card(node, _kernels(gallery, node, example.weights)) for node in example.nodes if node in drawn)
        return LayerViews([card for card in cards if card.pictures])
    caption = dims(x.shape) if x.shape[2:] == (3,) else describe_planes(x)
    views.cards.append(Card("input", example.name, [gallery.add(picture(x), "input", caption, "png")]))
    small = {INPUT: x} if is_small(x.shape) else {}
    for node, y in example.outputs():
        if node in drawn:
            output = output_picture(gallery, f"maps-{node.name}", y, classes if node is example.nodes[-1] else ())
            views.cards.append(_card(node, [*_kernels(gallery, node, example.weights), output]))
        if node.sources[0] in small and len(views.steps) < MOST_STEPS and is_worked(node):
            views.steps.append(forward_equation(node, small[node.sources[0]], y, node.own(example.weights)))
        if small and is_small(y.shape):
            small[node.name] = y
    return views


def output_picture(gallery: Gallery, name: str, y: np.ndarray, classes: Sequence[str] = ()) -> Picture:
    if y.ndim == 1:
        return gallery.add(bars(y, classes), name, f"{len(y):,} values")
    return gallery.add(lines(y) if y.ndim == 2 else maps(y), name, describe_planes(y), "png")


def describe_planes(y: np.ndarray, most: int = MOST_PLANES) -> str:
    channels, depths = shown_slices(y.shape, most) if y.ndim == 4 else (MOST_LINES if y.ndim == 2 else most, [])
    parts = [f"the first {channels} channels" if channels > 1 else "the first channel"] * (y.shape[-1] > channels)
    slices = [f"slices {', '.join(map(str, depths))} from left to right"] * bool(depths)
    return ", ".join([dims(y.shape), *parts, *slices])


def _card(node: Node, pictures: list[Picture]) -> Card:
    return Card(node.name, node.layer.describe() or node.type, pictures)


def _kernels(gallery: Gallery, node: Node, weights: Arrays) -> list[Picture]:
    if not isinstance(layer := node.layer, Conv | ConvTranspose):
        return []
    is_bank = isinstance(layer, Conv) and layer.bank is not None
    taps = layer.correlation(1 if is_bank else node.input_shape[-1], node.own(weights))
    *size, depth, count = taps.shape
    most = shown_slices((*size, count), MOST_PLANES)[0] if len(size) == 3 else (MOST_LINES, MOST_PLANES)[len(size) - 1]
    caption = "kernel" if count == 1 else f"{count} kernels"
    caption = f"the first {most} of {caption}" if count > most else caption
    if len(size) == 2 and depth == 3 and node.sources == (INPUT,):
        shown = np.nan_to_num(np.moveaxis(taps[..., :MOST_PLANES], 3, 0))
        figure = mosaic([0.5 + 0.5 * kernel / (np.abs(kernel).max() or 1) for kernel in shown], largest=_KERNEL_INCHES)
        caption += " in colour, each on its own scale around a grey zero"
    else:
        inches = _KERNEL_INCHES / (3 if len(size) == 3 and count > 1 else 1)  # Each kernel of a volume fills a row.
        figure = lines(taps[:, 0], (2.2, 1.6)) if len(size) == 1 else maps(taps[..., 0, :], largest=inches)
        caption += ", slice by slice in a row" * (len(size) == 3)
        caption += f", on the first of {depth} input channels" if depth > 1 else ""
    return [gallery.add(figure, f"kernels-{node.name}", caption, "png")]
