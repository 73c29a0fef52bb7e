"""What the stages of a pipeline share: blocks of values, and windows that slide over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from runner.layers.base import Shape
from runner.layers.window import span_of
from runner.lowering.cpu.arrays import dot, strides
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.values import Index, Pointer

# A block's axes are [kernels, batch, *spatial, channels]. The rows of signals are the examples of their batch.
KERNELS, ROWS, COLUMNS, CHANNELS = 0, -3, -2, -1
ROW_BYTES = 2**10  # The usual width of a tile, and so how far ahead the next one's memory lies.


class Block(NamedTuple):
    start: Pointer
    shape: tuple[Any, ...]  # Sizes and strides may be known only at run time.
    strides: tuple[Any, ...]
    is_scratch: bool = True  # Whether whole vectors may be written past the end of a row.

    @staticmethod
    def allocate(code: Code, shape: Shape, reader: Code | None = None) -> "Block":
        """Rows lie an odd number of vectors apart, so that they are aligned and spread over the cache's sets."""
        reader = reader or code
        pitch = ((ceil_div(shape[COLUMNS] * shape[CHANNELS], reader.lanes) + 1) | 1) * reader.lanes
        outer = strides(shape[:COLUMNS], pitch)
        start = replace(code.scratch(shape[KERNELS] * outer[KERNELS], reader.cpu.dtype), code=reader)
        outer[KERNELS] *= shape[KERNELS] > 1  # Every kernel reads the same input.
        return Block(start, shape, (*outer, shape[CHANNELS], 1))

    @property
    def row_length(self) -> Any:
        return self.shape[COLUMNS] * self.shape[CHANNELS]

    def offset(self, index: Sequence[Index]) -> Any:
        """The offset of what `index` selects along the leading axes."""
        return dot(index, self.strides[: len(index)])

    def at(self, index: Sequence[Index]) -> Pointer:
        return self.start + self.offset(index)


class Slide(NamedTuple):
    """A window along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1

    def reach(self, outputs: int) -> int:
        """The cells that so many outputs read."""
        return (outputs - 1) * self.stride + span_of(self.size, self.dilation)


@dataclass(frozen=True)
class Stage:
    """Makes one block from another."""

    slides: tuple[Slide, ...]  # For each axis of a block.

    @property
    def needs_copy(self) -> bool:
        """Whether it is unfit to read the input where that lies."""
        return False

    @property
    def cost(self) -> float:
        """The work for one vector of its result, in multiply-adds or the like."""
        return math.prod(slide.size for slide in self.slides)

    def source_shape(self, shape: Shape) -> Shape:
        return tuple(map(Slide.reach, self.slides, shape))

    def best_reach(self, axis: int, span: int, whole: Shape) -> int | None:
        """The most cells that a tile should read along an axis of the `whole` padded input, if this stage cares."""
        return None

    def table(self, bank: np.ndarray, source: Shape) -> Any:
        """Its argument, made from its kernels, [count, *size], and the shape of the block that it reads."""
        raise NotImplementedError

    def window(self, source: Block, index: Sequence[Index]) -> Pointer:
        """Where the window of the output at `index` starts."""
        return source.at([place * slide.stride for place, slide in zip(index, self.slides, strict=False)])

    def write(self, code: Code, source: Block, target: Block, table: Any) -> None:
        raise NotImplementedError
