"""Convolutions restated as simpler ones over a larger batch. Each takes the simpler one as `conv(images)`."""

from collections.abc import Callable
from dataclasses import replace

import jax.numpy as jnp

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu.chunks import stored
from runner.lowering.cpu.direct_conv import resized


def phase_window(window: Window) -> Window:
    """A window with dilation d, and no stride, is an undilated one on each of the images made of every d-th cell."""
    height, width = (-(-length // gap) for length, gap in zip(window.output, window.dilation, strict=True))
    return Window((height + window.size[0] - 1, width + window.size[1] - 1), (height, width), window.size)


def by_phases(conv: Callable[[Array], Array], x: Array, window: Window) -> Array:
    (down, across), (height, width), batch = window.dilation, phase_window(window).input, len(x)
    x = resized(x, [before for before, _ in window.padding], (height * down, width * across))
    x = x.reshape(batch, height, down, width, across, -1).transpose(0, 2, 4, 1, 3, 5)
    y = conv(stored(x).reshape(-1, *x.shape[3:]))
    y = y.reshape(batch, down, across, *y.shape[1:]).transpose(0, 3, 1, 4, 2, 5)
    return stored(y).reshape(batch, y.shape[1] * down, -1, y.shape[5])[:, : window.output[0], : window.output[1]]


def strip_window(window: Window, rows: int) -> Window:
    """For a strip that gives `rows` rows of the output, with no stride or dilation."""
    image, output = (rows + window.size[0] - 1, window.input[1]), (rows, window.output[1])
    return replace(window, input=image, output=output, padding=((0, 0), window.padding[1]))


def by_strips(conv: Callable[[Array], Array], x: Array, window: Window, rows: int) -> Array:
    """Neighbouring strips overlap by fewer than `rows` rows."""
    batch, count = len(x), -(-window.output[0] // rows)
    x = resized(x, (window.padding[0][0], 0), ((count + 1) * rows, window.input[1]))
    x = x.reshape(batch, count + 1, rows, *x.shape[2:])
    strips = jnp.concatenate([x[:, :-1], x[:, 1:, : window.size[0] - 1]], axis=2)
    y = conv(stored(strips).reshape(-1, *strips.shape[2:]))
    return y.reshape(batch, -1, *y.shape[2:])[:, : window.output[0]]
