"""The shape of a convolution or a pool, for any number of axes. The batch is the first, with a window of one cell."""

import math
from dataclasses import dataclass, replace

import numpy as np

from runner.layers.window import Window
from runner.lowering.cpu.code import ceil_div


@dataclass(frozen=True)
class Axis:
    """Output `o` reads input `o * stride + tap * dilation - before`, which is padding if it lies outside.

    Transposed, the two swap roles and the taps are in reverse. The outputs then fall into `stride` interleaved phases,
    each of which is an ordinary convolution with some of the taps.
    """

    input: int
    output: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    transposed: bool = False
    pool: int = 1  # So many neighbouring outputs are pooled into one.
    unpool: int = 1  # So many neighbouring inputs come from one, the cotangent of a max pool, which one of them won.

    @property
    def phases(self) -> int:
        return self.stride if self.transposed else 1

    @property
    def step(self) -> int:
        """The inputs between the windows of neighbouring outputs of one phase."""
        return 1 if self.transposed else self.stride

    @property
    def length(self) -> int:
        """The outputs of the first phase that are needed."""
        return ceil_div(self.output, self.phases) // self.pool * self.pool

    @property
    def padding(self) -> tuple[int, int]:
        """Before and after the input, once `phases - 1` zeros are put between its cells. It may be negative."""
        reach = (self.size - 1) * self.dilation
        before = reach - self.before if self.transposed else self.before
        return before, (self.output - 1) * self.step + reach - (self.input - 1) * self.phases - before

    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """For each tap, its phase, and the input that it reads for that phase's first output."""
        reach = np.arange(self.size) * self.dilation - self.before
        if self.transposed:
            return reach[::-1] % self.stride, -(reach[::-1] // self.stride)
        return np.zeros_like(reach), reach

    def adjoint(self) -> "Axis":
        """The way back, from outputs to inputs, with the taps in reverse."""
        swapped = replace(self, input=self.output, output=self.input, pool=self.unpool, unpool=self.pool)
        if self.stride == 1:
            return replace(swapped, before=(self.size - 1) * self.dilation - self.before)
        return replace(swapped, transposed=not self.transposed)


def axes_of(batch: int, window: Window) -> tuple[Axis, ...]:
    befores = [before for before, _ in window.padding]
    fields = zip(window.input, window.output, window.size, window.stride, window.dilation, befores, strict=True)
    axes = (Axis(*each) for each in fields)
    # A lone window may have any stride. With a long one, the way back reads no padding.
    lone = (replace(axis, stride=(axis.size - 1) * axis.dilation + 1) if axis.output == 1 else axis for axis in axes)
    return Axis(batch, batch), *lone


@dataclass(frozen=True)
class Geometry:
    axes: tuple[Axis, ...]
    inputs: int  # Channels, over all groups.
    outputs: int
    groups: int = 1

    @property
    def is_depthwise(self) -> bool:
        """Each output channel reads the input channel in the same lane."""
        return self.inputs == self.outputs == self.groups

    @property
    def sets(self) -> int:
        """The number of sets of filters that read the same channels. Depthwise filters share vectors, so are one."""
        return 1 if self.is_depthwise else self.groups

    @property
    def filters(self) -> int:
        """The number of filters in one set."""
        return self.outputs // self.sets

    @property
    def depth(self) -> int:
        """The channels that one filter reads."""
        return self.inputs // self.groups

    @property
    def taps(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    @property
    def pool_cells(self) -> int:
        return math.prod(axis.pool for axis in self.axes)

    @property
    def pixels(self) -> int:
        """The output pixels of one phase, before pooling, over the whole batch."""
        return math.prod(axis.length for axis in self.axes)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *(axis.output // axis.pool for axis in self.axes), self.outputs

    def adjoint(self) -> "Geometry":
        return Geometry(tuple(axis.adjoint() for axis in self.axes), self.outputs, self.inputs, self.groups)

    def merged_axes(self) -> tuple[Axis, ...]:
        """With a window of one cell, all pixels form one line, which divides more evenly."""
        if all(axis == Axis(axis.input, axis.input) for axis in self.axes):
            return (Axis(self.pixels, self.pixels),)
        return self.axes
