"""What the kernels with sliding windows share: how their work is cut into items, and the walk over one item."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from runner.lowering.cpu import tile
from runner.lowering.cpu.arrays import unravel
from runner.lowering.cpu.blocks import Blocks, Pixels
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.geometry import Geometry
from runner.lowering.cpu.kernel import THREAD_COST, Kernel
from runner.lowering.cpu.values import Index, Int, Pointer

L1_BYTES, L2_BYTES = 2**15, 2**19  # What one kind of data may take of a core's own caches.
_ITEMS = 16  # Fewer would leave cores idle.


@dataclass(frozen=True)
class Part:
    """One item's share of the output: a block of pixels, and a panel of filters from one set."""

    origin: list[Any]
    set: Any
    panel: Any
    channel: Any  # The first output channel.
    number: Any  # Of the item.
    lanes: list[Any]  # How many lanes of each of the panel's vectors hold a filter; None for all.


@dataclass(frozen=True)
class Sliding(Kernel):
    geometry: Geometry

    @property
    def weight_bytes(self) -> int:
        geometry = self.geometry
        return geometry.taps * geometry.depth * geometry.filters * self.cpu.dtype.itemsize

    @cached_property
    def vectors(self) -> int:
        """The vectors of filters in a panel: so few that its weights stay in cache."""
        geometry, cells = self.geometry, self.geometry.pool_cells
        most = min(max(L2_BYTES * geometry.filters // (self.weight_bytes * self.cpu.lanes), 2), 6)
        return tile.best_shape(self.cpu, geometry.pixels // cells, geometry.filters, cells, most)[1]

    @property
    def width(self) -> int:
        return self.vectors * self.cpu.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.geometry.filters, self.width)

    @property
    def side(self) -> int:
        """The pooled outputs along the last axis that one entry in a list of pixels stands for."""
        return 1

    @property
    def chunk(self) -> int:
        """How many of a filter's input channels one item stages."""
        return self.geometry.depth

    @property
    def pitch(self) -> int:
        """The elements between staged pixels. At a large power of two they would compete for places in the cache."""
        if self.geometry.is_depthwise:
            return min(self.width, self.geometry.inputs)
        return self.chunk + self.cpu.lanes * (self.chunk * self.cpu.dtype.itemsize % 1024 == 0)

    @cached_property
    def blocks(self) -> Blocks:
        axes = self.geometry.merged_axes()
        units = [*(axis.pool for axis in axes[:-1]), axes[-1].pool * self.side]
        return Blocks.largest(axes, units, self.pitch, self.fits)

    def fits(self, blocks: Blocks) -> bool:
        """Blocks should stay in cache and give every core some, but be large enough to repay reading the weights."""
        geometry, staged_bytes = self.geometry, blocks.elements * self.cpu.dtype.itemsize
        # The pixels that repay reading a panel's weights: from memory, from cache, or when there are hardly any.
        least = 200 if self.weight_bytes > L2_BYTES else 64 if geometry.depth > 1 else 16
        if staged_bytes > L2_BYTES:
            return blocks.pixels <= least // 3
        is_shared = blocks.count * geometry.sets * self.panels >= min(_ITEMS, 4 * self.cost / THREAD_COST)
        if blocks.pixels <= least:
            return is_shared or self.weight_bytes > L2_BYTES or blocks.pixels <= 32
        return is_shared and staged_bytes <= L2_BYTES // 2

    @property
    def adjacent_taps(self) -> int:
        """How many taps at a time read one stretch of memory. With few channels, a loop for each would be too short."""
        last = self.blocks.axes[-1]
        is_adjacent = (np.diff(self.blocks.tap_offsets()[: last.size]) == self.geometry.depth).all()
        return last.size if is_adjacent and last.phases == 1 and not self.geometry.is_depthwise else 1

    @property
    def items(self) -> int:
        return self.blocks.count * self.geometry.sets * self.panels

    @property
    def cost(self) -> float:
        geometry = self.geometry
        vectors = geometry.sets * ceil_div(geometry.filters, self.cpu.lanes)
        return geometry.pixels * vectors * (geometry.taps * geometry.depth + 8 * self.phases)

    @property
    def phases(self) -> int:
        return math.prod(axis.phases for axis in self.geometry.axes)

    def part(self, item: Index) -> Part:
        filters, lanes = self.geometry.filters, self.cpu.lanes
        block, own_set, panel = unravel(item, (self.blocks.count, self.geometry.sets, self.panels))
        starts, in_last = range(0, self.width, lanes), filters - (self.panels - 1) * self.width
        counts = [None if start + lanes <= in_last else filters - start - panel * self.width for start in starts]
        return Part(self.blocks.origin(block), own_set, panel, own_set * filters + panel * self.width, item, counts)

    def is_new_block(self, item: Int) -> Any:
        """False if this thread's last item was another panel of the same block, which is then still staged."""
        if self.geometry.is_depthwise or self.panels == 1:
            return True
        return ~((item.code.previous_item + self.panels) // self.panels).equals(item // self.panels + 1)

    def stage(self, staged: Pointer, part: Part, x: Any, fill: float = 0.0, chunk: Index = 0) -> Pointer:
        geometry = self.geometry
        start, count = (part.panel, self.width) if geometry.is_depthwise else (chunk, self.chunk)
        start, total = start * count, geometry.inputs // geometry.sets
        channels = staged.code.minimum(total - start, count) if total % count else count
        self.blocks.stage(staged, x, part.origin, geometry.inputs, part.set * total + start, channels, fill)
        return staged

    def prefetch_next(self, part: Part, turn: Index, turns: int, x: Any, *outputs: Pointer | None) -> None:
        """Call it so many `turns` during an item, to fetch the next block's input, and its part of `outputs`."""
        blocks, items = self.blocks, self.geometry.sets * self.panels
        if blocks.count == 1:
            return
        origin, share = blocks.origin(part.number // items + 1), (part.number % items * turns + turn, items * turns)
        if isinstance(x, Pointer):
            blocks.prefetch_input(x, origin, self.geometry.inputs, *share)
        for y in outputs:
            if y is not None:
                blocks.prefetch_output(y, origin, self.geometry.outputs, *share)

    @contextmanager
    def each_phase(self, code: Code, part: Part) -> Iterator[tuple[Any, Pixels]]:
        with code.loop(self.phases) as phase:
            pixels = Pixels(code, self.blocks)
            pixels.add_block(part.origin, phase, self.side)
            yield phase, pixels

    @contextmanager
    def each_tap(self, code: Code, phase: Index, every: int = 1) -> Iterator[tuple[Any, Int]]:
        """Loops over a phase's taps, or `every` so many. Yields the tap's number, and its offset in a staged window."""
        phases, offsets = self.blocks.tap_phases()[::every], self.blocks.tap_offsets()[::every]
        if self.phases == 1:
            with code.loop(len(offsets)) as entry:
                yield entry * every, code.constants(offsets)[entry] if len(offsets) > 1 else offsets[0]
            return
        order = np.argsort(phases, kind="stable")
        bounds = code.constants(np.searchsorted(phases[order], np.arange(self.phases + 1)))
        with code.loop(bounds[phase], bounds[phase + 1]) as entry:
            yield code.constants(order * every)[entry], code.constants(offsets[order])[entry]
