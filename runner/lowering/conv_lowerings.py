"""Which kernel computes a learned convolution on a CPU, and on how many images at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from runner.layers.base import Array
from runner.layers.window import Window
from runner.lowering.cpu import regrouping, winograd
from runner.lowering.cpu.chunks import chunk_size, map_chunks
from runner.lowering.cpu.direct_conv import direct_conv
from runner.lowering.cpu.products import patch_conv
from runner.lowering.cpu.weighted_slices import groupwise_conv, narrow_conv
from runner.lowering.target import Target

_CACHE_BYTES = 2**19  # What one array may take of a core's own cache.
_TILES_AT_ONCE = 128  # Enough to repay reading the transformed weights, however many channels there are.
_READING_ROWS = 32  # Reading a large matrix of weights takes as long as multiplying this many rows by it.
_WINOGRAD_FLOPS = 30e6  # Less work does not repay the compile time and the fixed costs.
_STRIPS = 32  # Cutting an image into fewer costs more in copies than the cache gives back.
_TERMS = 160  # Of a sum of slices. More take too long to compile.


@dataclass(frozen=True)
class Convolution:
    window: Window
    inputs: int
    outputs: int
    groups: int
    batch: int

    @property
    def terms(self) -> int:
        """Of the sum that gives one output."""
        return math.prod(self.window.size) * self.inputs // self.groups

    @property
    def pixels(self) -> int:
        return math.prod(self.window.output)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.pixels * self.outputs * self.terms


@dataclass(frozen=True)
class Lowering:
    name: str
    run: Callable[[Array, Any], Array]  # (images, packed weights) -> outputs, perhaps with blank channels after them
    images: float  # How many one core should take at a time.
    pack: Callable[[Array], Any] = lambda taps: taps  # From [h, w, in / groups, out].
    has_scratch: bool = True  # Whether it writes more than its result. If not, chunks alone gain it nothing.
    is_loop: bool = False  # Its sums join the loop of whatever reads them, until they are stored.

    def in_chunks(self, weights: Any, threads: int, x: Array) -> Array:
        return map_chunks(lambda x: self.run(x, weights), x, chunk_size(len(x), self.images * threads))


def _fitting(conv: Convolution, target: Target) -> float:
    """How many images the cache holds."""
    largest = max(math.prod(conv.window.input) * conv.inputs, conv.pixels * conv.outputs)
    return _CACHE_BYTES / (largest * target.dtype.itemsize)


def _grouped(conv: Convolution, target: Target) -> Lowering | None:
    groups = conv.groups
    if groups == 1:
        return None
    if conv.inputs // groups < 8 and conv.terms <= _TERMS:
        run, repeats = partial(groupwise_conv, window=conv.window), conv.inputs // groups
        return Lowering("slices", run, _fitting(conv, target) / repeats)
    one = choose(replace(conv, inputs=conv.inputs // groups, outputs=conv.outputs // groups, groups=1), target)

    def pack(taps: Array) -> Any:
        numpy = taps.__array_namespace__()
        return jax.tree.map(lambda *parts: numpy.stack(parts), *map(one.pack, numpy.split(taps, groups, 3)))

    def by_groups(x: Array, weights: Any) -> Array:
        x = jnp.moveaxis(x.reshape(*x.shape[:3], groups, -1), 3, 0)
        y = jnp.moveaxis(lax.map(lambda pair: one.run(*pair)[..., : conv.outputs // groups], (x, weights)), 0, 3)
        return y.reshape(*y.shape[:3], -1)

    return Lowering(f"{one.name}_by_group", by_groups, one.images, pack)


def _best_tiling(conv: Convolution, target: Target) -> winograd.Tiling | None:
    """Larger tiles make fewer rows to multiply but more matrices of weights, and reading one costs like some rows."""
    reading = min(conv.inputs / 4, _READING_ROWS) * (3 if target.gradient else 1)

    def cost(matrices: int, rows: int) -> float:
        return matrices * (rows * conv.batch + reading)

    options = winograd.tilings(conv.window, conv.inputs)
    costs = [cost(tiling.cells, math.prod(tiling.counts(conv.window.output))) for tiling in options]
    is_worth_it = min(costs) < 0.9 * cost(math.prod(conv.window.size), conv.pixels)
    return options[costs.index(min(costs))] if is_worth_it else None


def _winograd(conv: Convolution, target: Target) -> Lowering | None:
    window, narrowest = conv.window, min(conv.inputs, conv.outputs)
    is_possible = not target.direct and window.stride == (1, 1) and set(window.size) <= {3, 4, 5}
    repays = conv.flops * target.devices >= _WINOGRAD_FLOPS * (3 if target.gradient else 1)
    if not is_possible or narrowest < 16 or not repays:
        return None
    if window.dilation != (1, 1):
        return _dilated_winograd(conv, target)
    tiling = _best_tiling(conv, target)
    if tiling is None:
        return None
    tiles = math.prod(tiling.counts(window.output))
    fitting = _CACHE_BYTES / (tiling.cells * max(conv.inputs, conv.outputs) * target.dtype.itemsize)
    images = max(fitting, min(narrowest, _TILES_AT_ONCE)) / tiles
    if images * target.threads < 1 / _STRIPS and window.output[0] > 8:
        return _striped_winograd(conv, target, 4 * math.ceil(window.output[0] * images * target.threads / 4))
    run = partial(winograd.winograd_conv, tiling=tiling)
    return Lowering("winograd", run, images, lambda taps: (taps, winograd.transform_weights(taps, tiling)))


def _dilated_winograd(conv: Convolution, target: Target) -> Lowering | None:
    phases = math.prod(conv.window.dilation)
    inner = _winograd(replace(conv, window=regrouping.phase_window(conv.window), batch=conv.batch * phases), target)
    if inner is None:
        return None

    def run(x: Array, weights: Any) -> Array:
        return regrouping.by_phases(partial(inner.in_chunks, weights, target.threads), x, conv.window)

    return replace(inner, run=run, images=inner.images / phases)


def _striped_winograd(conv: Convolution, target: Target, rows: int) -> Lowering | None:
    """For images whose tiles would overflow the cache."""
    strips = -(-conv.window.output[0] // rows)
    window = regrouping.strip_window(conv.window, rows)
    inner = _winograd(replace(conv, window=window, batch=conv.batch * strips), target)
    if inner is None:
        return None

    def run(x: Array, weights: Any) -> Array:
        return regrouping.by_strips(partial(inner.in_chunks, weights, target.threads), x, conv.window, rows)

    return replace(inner, run=run, images=inner.images / strips)


def _slices(conv: Convolution, target: Target) -> Lowering | None:
    is_narrow = conv.inputs <= 2 or (conv.inputs < 8 and conv.outputs % 64) or (conv.inputs == 8 and conv.outputs <= 16)
    if not (is_narrow and conv.terms <= _TERMS):
        return None
    run = partial(narrow_conv, window=conv.window)
    return Lowering("slices", run, _fitting(conv, target), has_scratch=False, is_loop=True)


def _patches(conv: Convolution, target: Target) -> Lowering | None:
    is_pointwise = conv.window.size == (1, 1)
    # The library's convolution takes a row of the image at a time, and short rows waste it.
    has_short_rows = conv.window.output[1] < 12 and min(conv.inputs, conv.outputs) >= 32
    if not (is_pointwise or (has_short_rows and math.prod(conv.window.size) <= 25)):
        return None
    images = max(_CACHE_BYTES / (conv.terms * target.dtype.itemsize), 256) / conv.pixels
    return Lowering("patches", partial(patch_conv, window=conv.window), images, has_scratch=not is_pointwise)


def _direct(conv: Convolution, target: Target) -> Lowering:
    images = max(_fitting(conv, target), 512 / conv.pixels)
    return Lowering("direct", partial(direct_conv, window=conv.window), images, has_scratch=False)


def _whole_vectors(conv: Convolution, target: Target) -> Lowering | None:
    """Loops along the channels crawl through a last part of a vector, so blank channels fill it."""
    more_in = -conv.inputs % 8 if conv.inputs > 8 else 0
    more_out = -conv.outputs % (16 if conv.outputs > 8 else 8) if conv.outputs > 4 else 0
    if not (more_in or more_out):
        return None
    inner = choose(replace(conv, inputs=conv.inputs + more_in, outputs=conv.outputs + more_out), target)

    def pack(taps: Array) -> Any:
        return inner.pack(taps.__array_namespace__().pad(taps, ((0, 0), (0, 0), (0, more_in), (0, more_out))))

    def run(x: Array, weights: Any) -> Array:
        return inner.run(jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, more_in))), weights)

    return replace(inner, run=run, pack=pack)


def choose(conv: Convolution, target: Target) -> Lowering:
    offers = (rule(conv, target) for rule in (_grouped, _whole_vectors, _winograd, _slices, _patches))
    return next(filter(None, offers), None) or _direct(conv, target)
