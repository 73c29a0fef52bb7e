"""`save.images`: the output as PNGs, all on one scale."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from runner.config.experiment import Save
from runner.data.inputs import Batch, Input
from runner.data.png import encode_png
from runner.data.threads import map_ahead
from runner.graph.nodes import Node
from runner.layers.base import Arrays
from runner.record.brightness import kept_levels
from runner.record.fields import Images
from runner.tasks.base import Task

PICTURES = "images"
_STRIP_VALUES = 2**17  # Converted at a time, so that they stay in cache.


class _Scale(NamedTuple):
    """Each is a number, or a list with one for each channel."""

    black: Any
    white: Any

    @classmethod
    def around(cls, low: float, high: float) -> "_Scale":
        """Rounded outwards by less than a quarter of the range, so that few new values change it."""
        if not low < high:
            return cls(low, low) if low == high else cls(0.0, 0.0)
        unit = math.ldexp(1 / 4, math.frexp(high / 2 - low / 2)[1])
        return cls(math.floor(low / unit) * unit, math.ceil(high / unit) * unit)

    @classmethod
    def between(cls, levels: Iterable[np.ndarray]) -> "_Scale":
        return cls(*(ends[0] if len(set(ends)) == 1 else ends for ends in map(np.ndarray.tolist, levels)))

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the scale are clipped, and NaN is black."""
        span = np.subtract(self.white, self.black)
        # float32 is faster, but overflows on the widest and the narrowest of ranges.
        dtype = values.dtype if np.all((abs(span) > 1e-30) & (abs(span) < 1e30)) else np.dtype(np.float64)
        black, gain = np.asarray(self.black, dtype), np.asarray(255 / np.where(span, span, 1), dtype)
        pixels = np.empty(values.shape, np.uint8)
        rows = max(_STRIP_VALUES // values[0].size, 1)
        for top in range(0, len(values), rows):
            with np.errstate(over="ignore"):
                levels = np.subtract(values[top : top + rows], black, dtype=dtype)
                levels *= gain
            levels[np.isnan(levels)] = 0
            pixels[top : top + rows] = np.rint(levels.clip(0, 255, out=levels), out=levels)
        return pixels


# Fixed, or following the values of the input or of the output.
ScaleRule = _Scale | Literal["input", "output"]


def choose_scale(save: Save, source: Input, nodes: Sequence[Node], weights: Arrays, task: Task | None) -> ScaleRule:
    """That of the targets, if they are pictures. A stack that keeps brightness keeps the input's scale."""
    if save.range != "auto":
        return _Scale(*save.range) if isinstance(save.range, tuple) else "output"
    if task and task.levels and not task.has_classes:
        return _Scale.between(task.levels)
    agreed = source.value_range
    levels = np.stack([np.broadcast_to(end, nodes[0].input_shape[-1]) for end in agreed or (-1.0, 1.0)])
    if (kept := kept_levels(nodes, weights, levels)) is None:
        return "output"
    return _Scale.between(kept) if agreed else "input"


class Pictures:
    """Writes each batch as it comes. If later ones widen the scale, the first `stale` examples are added again."""

    def __init__(self, source: Input, folder: Path, per_example: int, rule: ScaleRule) -> None:
        self._input, self._folder = source, folder / PICTURES
        self._each, self._rule = per_example, rule
        self._low, self._high = math.inf, -math.inf
        self._scale = rule if isinstance(rule, _Scale) else _Scale(0.0, 0.0)
        self.stale = 0
        self._folder.mkdir(exist_ok=True)

    def add(self, batch: Batch, output: np.ndarray) -> None:
        if isinstance(self._rule, str):
            self._widen_scale(batch.values if self._rule == "input" else output, batch.start)
        for _ in map_ahead(self._write, enumerate(output, batch.start), output[0].nbytes):
            pass

    def result(self) -> Images:
        black, white = self._scale
        return Images(folder=PICTURES, count=self._input.count * self._each, black=black, white=white)

    def _widen_scale(self, values: np.ndarray, start: int) -> None:
        ends = np.array([values.min(), values.max()])
        finite = ends if np.isfinite(ends).all() else values[np.isfinite(values)]
        self._low, self._high = float(finite.min(initial=self._low)), float(finite.max(initial=self._high))
        if (scale := _Scale.around(self._low, self._high)) != self._scale:
            self._scale, self.stale = scale, start

    def _write(self, example: tuple[int, np.ndarray]) -> None:
        index, values = example
        for channel, pixels in enumerate(np.split(self._scale.to_bytes(values), self._each, axis=-1)):
            picture_path(self._folder, self._input, index, channel, self._each).write_bytes(encode_png(pixels))


def picture_path(folder: Path, source: Input, index: int, channel: int, channels: int) -> Path:
    stem = source.names[index] if source.names else _padded(index, source.count)
    return folder / (f"{stem}_c{_padded(channel, channels)}.png" if channels > 1 else f"{stem}.png")


def _padded(index: int, count: int) -> str:
    return f"{index:0{len(str(count - 1))}}"
