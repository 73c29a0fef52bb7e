"""The stages that compute a bank of fixed kernels, a pool, and the layers after them on the CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from runner.graph.nodes import Node
from runner.layers.base import Array, Shape
from runner.layers.pool import ChannelPool, Pool
from runner.layers.window import Window
from runner.lowering.cpu.epilogue import Nonlinearity
from runner.lowering.cpu.filters.borders import Border
from runner.lowering.cpu.filters.folds import Fold, Functions
from runner.lowering.cpu.filters.pipeline import Pipeline
from runner.lowering.cpu.filters.separable import factorise
from runner.lowering.cpu.filters.spectral import SignalSpectral, Spectral
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, KERNELS, ROWS, Slide, Stage
from runner.lowering.cpu.filters.stencil import Stencil
from runner.lowering.cpu.processor import Cpu
from runner.lowering.cpu.values import Vector

PASS_COST = 4  # Of storing a pass's results and loading them again, in taps.
SPECTRAL_SIDE = 32  # A smaller output is not worth a transform.
FUSED_POOL_SPAN = 16  # A larger window would make tiles too large.


@dataclass(frozen=True)
class _Divide:
    divisor: int

    def __call__(self, x: Vector) -> Vector:
        return x / self.divisor


def _square(x: Vector) -> Vector:
    return x * x


@dataclass
class Filtering:
    """Stages, added one layer at a time. Calling it computes them."""

    cpu: Cpu
    border: Border
    shape: list[int]  # Of the result so far, as a block. The batch's entry does not count.
    name: str = "row_pool"
    stages: list[Stage] = field(default_factory=list)
    banks: list[np.ndarray] = field(default_factory=list)  # Those of the first stages.
    waiting: Functions = ()  # What the next stage applies to its cells first.

    @classmethod
    def of_input(cls, cpu: Cpu, border: Border, shape: Shape) -> Self:
        """With no stages yet, for examples of `shape`."""
        return cls(cpu, border, [1, 1, *shape])

    @classmethod
    def of_bank(cls, cpu: Cpu, bank: np.ndarray, window: Window, border: Border, channels: int) -> Self:
        """By the cheapest of three forms."""
        self = cls(cpu, border, [len(bank), 1, *window.output, channels])
        slides = (Slide(), Slide(), *map(Slide, window.size, (*window.stride[:-1], 1), window.dilation), Slide())
        direct, skipped = Stencil(slides), {COLUMNS: Slide(stride=window.stride[-1])}
        lines: list[Stage] = [Stencil(self._only(axis, slides[axis])) for axis in range(2, len(slides) - 1)]
        is_shorter = sum(line.cost for line in lines) + PASS_COST * len(lines[1:]) < direct.cost
        if is_shorter and (factors := factorise(bank, cpu.dtype)):
            self.name, self.banks, self.stages = "separable", factors, lines
        elif spectral := _spectral(cpu, direct, window):
            self.name, self.banks, self.stages = "spectral", [bank], [spectral]
            skipped = {ROWS: Slide(stride=slides[ROWS].stride)} | skipped
        else:
            self.name, self.banks, self.stages = "stencil", [bank], [direct]
        self._pool("max", skipped)
        return self

    def add_pool(self, kind: str, window: Window, divides: bool = True) -> None:
        self._pool(kind, dict(enumerate(map(Slide, window.size, window.stride, window.dilation), 2)), divides)
        self.shape[2:CHANNELS] = window.output

    def take(self, nodes: Sequence[Node]) -> Sequence[Node]:
        """Add as many of the layers as it can, and return those."""
        is_pooled = not self.banks
        for place, node in enumerate(nodes):
            layer, kernels = node.layer, self.shape[KERNELS]
            run = node.input_shape[-1] // node.output_shape[-1]
            if activation := Nonlinearity.of(layer):
                self.waiting += (activation,)
            elif type(layer) is ChannelPool and (kernels % run == 0 or run % kernels == 0):
                runs = {KERNELS: min(run, kernels), CHANNELS: max(run // kernels, 1)}
                self._pool(layer.kind, {axis: Slide(size, size) for axis, size in runs.items()})
                for axis, size in runs.items():
                    self.shape[axis] //= size
            elif type(layer) is Pool and not is_pooled and _fuses(window := layer.window(node.input_shape)):
                self.add_pool(layer.kind, window)
                is_pooled = True
            else:
                return nodes[:place]
        return nodes

    def _only(self, axis: int, slide: Slide) -> tuple[Slide, ...]:
        slides = [Slide()] * len(self.shape)
        slides[axis] = slide
        return tuple(slides)

    def _pool(self, kind: str, slides: dict[int, Slide], divides: bool = True) -> None:
        """One axis at a time."""
        before, cells = self.waiting, math.prod(slide.size for slide in slides.values())
        if kind == "max" and all(isinstance(function, Nonlinearity) and function.keeps_order for function in before):
            before = ()  # Pooling first leaves less to activate.
        else:
            self.waiting = ()
        after: Functions = (_Divide(cells),) if kind == "avg" and divides else ()
        if kind == "l2":
            before, after = (*before, _square), (Vector.sqrt,)
        folds = [Fold(self._only(*pair), kind == "max") for pair in slides.items() if pair[1][:2] != (1, 1)]
        if not folds:
            self.waiting = before + after + self.waiting
            return
        folds[0] = replace(folds[0], before=before)
        folds[-1] = replace(folds[-1], after=after)
        self.stages += folds

    def __call__(self, x: Array) -> Array:
        kernel, tables = self.kernel(x.shape)
        return kernel(x, tables)

    def kernel(self, shape: Shape) -> tuple[Pipeline, list[Any]]:
        """For a batch of `shape`, with the tables that it takes."""
        stages = list(self.stages)
        last = stages.pop() if stages and type(stages[-1]) is Fold else Fold(self._only(0, Slide()))
        assert isinstance(last, Fold)
        if self.shape[KERNELS] > 1 and last.slides != self._only(0, Slide()):  # Interleaving is best done once.
            stages, last = [*stages, last], Fold(self._only(0, Slide()))
        stages.append(replace(last, after=last.after + self.waiting))
        output = (self.shape[KERNELS], shape[0], *self.shape[2:])
        pipeline = Pipeline(self.cpu, shape, self.border, tuple(stages), output)
        tables: list[Any] = [None] * len(stages)
        for place, (bank, source) in enumerate(zip(self.banks, pipeline.shapes(pipeline.tile), strict=False)):
            tables[place] = stages[place].table(bank.astype(self.cpu.dtype), source)
        return pipeline, tables


def _spectral(cpu: Cpu, direct: Stencil, window: Window) -> Stage | None:
    """If there is one that is quicker. It computes the rows that a stride skips, and in float64 it runs twice."""
    slides = tuple(slide._replace(stride=1) for slide in direct.slides)
    stage: Stage | None = None
    if len(window.size) == 2:
        stage = Spectral(slides, Stencil(slides))
    elif window.dilation == (1,):
        stage = SignalSpectral(slides)
    times = direct.slides[ROWS].stride * cpu.dtype.itemsize / 4
    return stage if stage and stage.cost * times < direct.cost and min(window.output) >= SPECTRAL_SIDE else None


def _fuses(window: Window) -> bool:
    return not np.any(window.margins) and max(*window.span, *window.stride) <= FUSED_POOL_SPAN
