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
from runner.report.colour_layers import colour_levels
from runner.report.colours import Levels
from runner.report.equations import MOST_STEPS, Equation, is_small
from runner.report.example import Example
from runner.report.figures import Gallery, Picture
from runner.report.forward_sums import forward_equation, is_worked
from runner.report.maps import (
    MOST_LINES,
    MOST_PLANES,
    as_drawn,
    bars,
    lines,
    maps,
    mosaic,
    photo,
    planes_of,
    scale_of,
    shown_slices,
)

MOST_LAYERS = 80
_KERNEL_INCHES, _PHOTO_INCHES = 1.4, 2.7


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
    colours = colour_levels(example)

    def picture(layer: str, y: np.ndarray, name: str) -> Picture:
        if layer in colours and as_drawn(y).ndim == 3:
            return colour_picture(gallery, name, y, colours[layer])
        return output_picture(gallery, name, y, classes if layer == example.nodes[-1].name else (), layer == INPUT)

    views.cards.append(Card("input", example.name, [picture(INPUT, x, "input")]))
    small = {INPUT: x} if is_small(x.shape) else {}
    for node, y in example.outputs():
        if node in drawn:
            output = picture(node.name, y, f"maps-{node.name}")
            views.cards.append(_card(node, [*_kernels(gallery, node, example.weights), output]))
        if node.sources[0] in small and len(views.steps) < MOST_STEPS and is_worked(node):
            views.steps.append(forward_equation(node, small[node.sources[0]], y, node.own(example.weights)))
        if small and is_small(y.shape):
            small[node.name] = y
    return views


def output_picture(
    gallery: Gallery, name: str, y: np.ndarray, classes: Sequence[str] = (), grey: bool = False
) -> Picture:
    if (values := as_drawn(y)).ndim == 1:
        return gallery.add(bars(values, classes), name, f"{len(values):,} values")
    figure = lines(values) if values.ndim == 2 else maps(values, grey=grey)
    return gallery.add(figure, name, describe_planes(y), "png")


def colour_picture(gallery: Gallery, name: str, y: np.ndarray, levels: Levels | None = None) -> Picture:
    """Without `levels` it has a scale of its own, on which zero is grey if there are values of both signs."""
    shrunk, caption = np.stack(planes_of(y, blend=levels is not None), -1), f"{describe_planes(y)}, in colour"
    if levels is None:
        scale = scale_of(y)
        levels, caption = scale.levels, f"{caption}. Black is {scale.low:.3g} and white is {scale.high:.3g}"
    return gallery.add(mosaic([photo(shrunk, levels)], largest=_PHOTO_INCHES), name, caption, "png")


def describe_planes(y: np.ndarray, most: int = MOST_PLANES) -> str:
    axes, finite = as_drawn(y).ndim, y[np.isfinite(y)]
    channels, depths = shown_slices(y.shape, most) if axes == 4 else (MOST_LINES if axes == 2 else most, [])
    parts = [f"the first {channels} channels" if channels > 1 else "the first channel"] * (y.shape[-1] > channels)
    slices = [f"slices {', '.join(map(str, depths))} from left to right"] * bool(depths)
    span = [f"values from {finite.min() + 0:.3g} to {finite.max() + 0:.3g}"] if finite.size > 1 else []
    return ", ".join([dims(y.shape), *parts, *slices, *span])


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
        figure = lines(taps[:, 0], 2.2) if len(size) == 1 else maps(taps[..., 0, :], largest=inches)
        caption += ", slice by slice in a row" * (len(size) == 3)
        caption += f", on the first of {depth} input channels" if depth > 1 else ""
    return [gallery.add(figure, f"kernels-{node.name}", caption, "png")]
