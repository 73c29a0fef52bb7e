"""Choosing the stages that compute a bank of fixed kernels or a pool on the CPU, and the layers after it."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from runner.graph.nodes import Node
from runner.layers.base import Array, Shape
from runner.layers.pool import ChannelPool, Pool
from runner.layers.window import Window
from runner.lowering.cpu.epilogue import Nonlinearity
from runner.lowering.cpu.filters.borders import Border
from runner.lowering.cpu.filters.folds import Fold, Functions, Interleave
from runner.lowering.cpu.filters.pipeline import Pipeline
from runner.lowering.cpu.filters.separable import factorise
from runner.lowering.cpu.filters.spectral import SignalSpectral, Spectral
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROWS, Slide, Stage
from runner.lowering.cpu.filters.stencil import Stencil
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Vector
from runner.lowering.fusion import Chain

_PASS_COST = 4  # Of storing a pass's results and loading them again, in taps.
_SPECTRAL_SIDE = 32  # A smaller output is not worth a transform.
_SPECTRAL_STRIDE = 4  # With a wider one, a tile could be narrower than a vector.
_FUSED_POOL_SIDE = 16  # A larger window or stride would make tiles too large.
_SPATIAL = 2  # The first spatial axis of a block.


@dataclass(frozen=True)
class _Divide:
    divisor: float

    def __call__(self, x: Vector) -> Vector:
        return x / self.divisor


def _square(x: Vector) -> Vector:
    return x * x


@dataclass
class Filtering:
    """A row of stages, to which layers are added one at a time. Calling it computes them."""

    cpu: Cpu
    border: Border
    shape: list[int]  # Of the result so far, as a block for one example.
    name: str = "row_pool"
    stages: list[Stage] = field(default_factory=list)
    banks: list[np.ndarray] = field(default_factory=list)  # Those of the first stages.
    waiting: Functions = ()  # Activations that no stage applies yet.

    @classmethod
    def of_input(cls, cpu: Cpu, border: Border, shape: Shape) -> Self:
        return cls(cpu, border, [1, 1, *shape])

    @classmethod
    def of_bank(cls, cpu: Cpu, bank: np.ndarray, window: Window, border: Border, channels: int) -> Self:
        """Start with the cheapest form of a bank. Outputs that a stride skips along a row are computed and dropped."""
        self = cls(cpu, border, [len(bank), 1, *window.output, channels])
        slides = (Slide(), Slide(), *map(Slide, window.size, (*window.stride[:-1], 1), window.dilation), Slide())
        direct, skipped = Stencil(slides), {COLUMNS: Slide(stride=window.stride[-1])}
        lines: list[Stage] = [Stencil(self._along(_SPATIAL + axis, slides[_SPATIAL + axis])) for axis in window.axes]
        is_shorter = sum(line.cost for line in lines) + _PASS_COST * len(lines[1:]) < direct.cost
        if is_shorter and (factors := factorise(bank, cpu.dtype)):
            self.name, self.banks, self.stages = "separable", factors, lines
        elif spectral := _spectral(cpu, direct, window):
            self.name, self.banks, self.stages = "spectral", [bank], [spectral]
            skipped = {ROWS: Slide(stride=slides[ROWS].stride)} | skipped
        else:
            self.name, self.banks, self.stages = "stencil", [bank], [direct]
        self._fold("max", skipped)
        return self

    def add_pool(self, kind: str, window: Window, divisor: float | None = None) -> None:
        """An average divides by the cells of the window, unless told otherwise."""
        self._fold(kind, dict(enumerate(map(Slide, window.size, window.stride, window.dilation), _SPATIAL)), divisor)
        self.shape[_SPATIAL:CHANNELS] = window.output

    def take_from(self, chain: Chain) -> None:
        """Add the activations and channel pools that come next, and after a bank one pool too."""
        may_pool = bool(self.banks)
        while True:
            self.waiting += chain.activations()
            if node := chain.take(self._is_channel_pool):
                self._add_channel_pool(node)
            elif may_pool and (node := chain.take(_is_small_pool)):
                assert isinstance(node.layer, Pool)
                self.add_pool(node.layer.kind, node.layer.window(node.input_shape))
                may_pool = False
            else:
                return

    def _is_channel_pool(self, node: Node) -> bool:
        """One whose runs are a share of a channel's kernels, or all the kernels of some channels."""
        run, kernels = node.input_shape[-1] // node.output_shape[-1], self.shape[KERNELS]
        return type(node.layer) is ChannelPool and (kernels % run == 0 or run % kernels == 0)

    def _add_channel_pool(self, node: Node) -> None:
        assert isinstance(node.layer, ChannelPool)
        run, kernels = node.input_shape[-1] // node.output_shape[-1], self.shape[KERNELS]
        runs = {KERNELS: min(run, kernels), CHANNELS: max(run // kernels, 1)}
        self._fold(node.layer.kind, {axis: Slide(size, size) for axis, size in runs.items()})
        for axis, size in runs.items():
            self.shape[axis] //= size

    def _along(self, axis: int = 0, slide: Slide | None = None) -> tuple[Slide, ...]:
        slides = [Slide()] * len(self.shape)
        slides[axis] = slide or Slide()
        return tuple(slides)

    def _fold(self, kind: str, slides: dict[int, Slide], divisor: float | None = None) -> None:
        """A pool, one axis at a time."""
        before: Functions = ()
        after: Functions = ()
        # A maximum goes before the activations if it may, which leaves less to activate.
        if not (kind == "max" and all(isinstance(each, Nonlinearity) and each.keeps_order for each in self.waiting)):
            before, self.waiting = self.waiting, ()
        if kind == "avg":
            after = (_Divide(divisor or math.prod(slide.size for slide in slides.values())),)
        elif kind == "l2":
            before, after = (*before, _square), (Vector.sqrt,)
        moving = {axis: slide for axis, slide in slides.items() if (slide.size, slide.stride) != (1, 1)}
        folds = [Fold(self._along(axis, slide), kind == "max") for axis, slide in moving.items()]
        if not folds:
            self.waiting += before + after
            return
        if before and any(slide.stride < slide.size for slide in moving.values()):
            folds.insert(0, Fold(self._along()))  # Or cells that windows share would be activated again.
        folds[0] = replace(folds[0], before=before)
        folds[-1] = replace(folds[-1], after=after)
        self.stages += folds

    def kernel(self, shape: Shape) -> tuple[Pipeline, list[Any]]:
        """The kernel for a batch of `shape`, and the tables that it takes."""
        stages, kernels, copy = list(self.stages), self.shape[KERNELS], Fold(self._along())
        is_wide = kernels > max(self.cpu.lanes // 4, 1)  # A transpose then takes fewer shuffles than a fold would.
        if stages and isinstance(last := stages[-1], Fold):
            stages[-1] = replace(last, after=last.after + self.waiting)
            stages += [copy] * (kernels > 1 and not is_wide)
        elif self.waiting or not is_wide:
            stages.append(replace(copy, after=self.waiting))
        stages += [Interleave(copy.slides)] * is_wide
        pipeline = Pipeline(self.cpu, shape, self.border, tuple(stages), (kernels, shape[0], *self.shape[_SPATIAL:]))
        tables: list[Any] = [None] * len(stages)
        for place, (bank, source) in enumerate(zip(self.banks, pipeline.shapes(pipeline.tile), strict=False)):
            tables[place] = stages[place].table(bank.astype(self.cpu.dtype), source)
        return pipeline, tables

    def __call__(self, x: Array) -> Array:
        kernel, tables = self.kernel(x.shape)
        return kernel(x, tables)


def _spectral(cpu: Cpu, direct: Stencil, window: Window) -> Stage | None:
    """If there is one that is quicker. It computes the rows that a stride skips, and in float64 it runs twice."""
    slides = tuple(slide._replace(stride=1) for slide in direct.slides)
    stage: Stage | None = None
    if len(window.size) == 2 and window.stride[-1] <= _SPECTRAL_STRIDE:
        stage = Spectral(slides, Stencil(slides))
    elif window.dilation == (1,):
        stage = SignalSpectral(slides)
    times = direct.slides[ROWS].stride * cpu.dtype.itemsize / 4
    return stage if stage and stage.cost * times < direct.cost and min(window.output) >= _SPECTRAL_SIDE else None


def _is_small_pool(node: Node) -> bool:
    if type(node.layer) is not Pool:
        return False
    window = node.layer.window(node.input_shape)
    return not np.any(window.margins) and max(*window.span, *window.stride) <= _FUSED_POOL_SIDE
