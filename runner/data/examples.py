"""Examples as their source holds them, before any transform."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from runner import limits
from runner.config.input import spatial_axes
from runner.data.guards import require_pixels
from runner.data.layout import find_layout
from runner.errors import ConfigError

ExampleShape: TypeAlias = tuple[int, ...]  # (W, C), (H, W, C) or (D, H, W, C).
Run: TypeAlias = tuple[ExampleShape, int]  # A shape, and how many examples in a row have it.


class Examples:
    """Examples that can be read in any order, from any thread."""

    count: int
    shape: ExampleShape
    slow = False  # Whether each example costs enough to be worth a thread of its own, and keeping.
    is_scaled = False  # Whether black reads as 0 and white as 1.
    is_indexed = False  # Whether `samples` are places in a palette.
    stored_dtype: np.dtype | None = None  # Of an array source.

    def read(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """A new array [len(indices), ..., C]. The examples at `indices` have one shape."""
        raise NotImplementedError

    def read_unscaled(self, index: int, dtype: np.dtype) -> tuple[np.ndarray, float]:
        """An example and the value of its white: what `read` gives, but in whichever type is cheapest to get."""
        return self.read(np.array([index]), dtype)[0], 1

    def samples(self, index: int) -> np.ndarray:
        """The numbers that are stored for an example, [..., C]."""
        raise NotImplementedError

    def runs(self, indices: Sequence[int]) -> list[Run]:
        return [(self.shape, len(indices))]

    def names(self, indices: Sequence[int]) -> list[str] | None:
        return None

    def place(self, index: int) -> str | None:
        """The example's file, if it has one to itself or shares it with a few."""
        return None

    def called(self, index: int) -> str:
        return self.place(index) or f"example {index + 1}"

    def contents(self, index: int) -> bytes:
        """The example as it is stored. Runs keep hashes of this, so it must not change between releases."""
        raise NotImplementedError

    def sketches(self) -> list[Callable[[int], Hashable]]:
        """Functions of an index that agree on identical examples, and cost less than `contents`. Cheapest first."""
        return []


def scaled(values: np.ndarray, white: float, dtype: np.dtype) -> np.ndarray:
    """`values` as floats, with `white` at 1."""
    try:
        with np.errstate(over="raise"):
            if white == 1:
                return values.astype(dtype, order="C", copy=False)
            return np.divide(values, white, dtype=dtype, order="C")
    except FloatingPointError:
        raise ConfigError(f"the input holds values too large for {dtype}; set dtype=float64") from None


def white_of(dtype: np.dtype) -> int:
    """The brightest value of an image of this type. Wider and signed types have no agreed one, and stay as they are."""
    return int(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else 1


class ArrayExamples(Examples):
    """`view` gives [N, ..., C]. It is called for each read, so the pages of a mapped file are let go in between."""

    def __init__(self, view: Callable[[], np.ndarray], white: float = 1) -> None:
        array = view()
        self.count, self.shape, self.stored_dtype = len(array), array.shape[1:], array.dtype
        self._view, self._white = view, white
        self.is_scaled = white != 1

    def read(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return scaled(self._view()[indices], self._white, dtype)

    def samples(self, index: int) -> np.ndarray:
        return np.asarray(self._view()[index])

    def unscaled(self) -> "ArrayExamples":
        return ArrayExamples(self._view)

    def contents(self, index: int) -> bytes:
        return bytes(self._view()[index].tobytes())


class RandomExamples(Examples):
    """Standard normal values. An example is the same whatever the batch size, limit and dtype."""

    _BLOCK_VALUES = 2**16  # Seeding is slow, so small examples share a generator.

    def __init__(self, shape: Sequence[int], layout: str | None, seed: int) -> None:
        sizes = dict(zip(find_layout(shape, layout), shape, strict=True))
        self.count, self.shape = sizes.get("n", 1), tuple(sizes.get(axis, 1) for axis in spatial_axes(layout) + "c")
        require_pixels(self.shape[:-1], f"input.shape {list(shape)}")
        if math.prod(shape) > limits.RANDOM_VALUES:
            raise ConfigError(f"input.shape {list(shape)} is past the limit of {limits.RANDOM_VALUES:,} random values")
        self._seed = seed
        self._per_block = max(1, self._BLOCK_VALUES // math.prod(self.shape))

    def read(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        values = np.empty((len(indices), *self.shape), dtype)
        blocks, places = np.divmod(indices, self._per_block)
        for block in set(blocks.tolist()):
            generator = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(block,)))
            wanted = blocks == block
            values[wanted] = generator.standard_normal((self._per_block, *self.shape), np.float32)[places[wanted]]
        return values

    def contents(self, index: int) -> bytes:
        return self.read(np.array([index]), np.dtype(np.float32)).tobytes()
