"""`save.images`: the output as PNGs, all on one scale."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runner.data.inputs import Batch, Input
from runner.data.png import encode_png
from runner.data.threads import map_ahead

PICTURES = "images"
_STRIP_VALUES = 2**17  # Converted at a time, so that they stay in cache.


class _Scale(NamedTuple):
    black: float
    white: float

    @classmethod
    def around(cls, low: float, high: float) -> "_Scale":
        """Rounded outwards by less than a quarter of the range, so that few new values change it."""
        if not low < high:
            return cls(low, low) if low == high else cls(0.0, 0.0)
        unit = math.ldexp(1 / 4, math.frexp(high / 2 - low / 2)[1])
        return cls(math.floor(low / unit) * unit, math.ceil(high / unit) * unit)

    def to_bytes(self, values: np.ndarray) -> np.ndarray:
        span = self.white - self.black
        # float32 is faster, but overflows on the widest and the narrowest of ranges.
        dtype = values.dtype if 1e-30 < span < 1e30 else np.float64
        pixels = np.empty(values.shape, np.uint8)
        rows = max(_STRIP_VALUES // values[0].size, 1)
        for top in range(0, len(values), rows):
            levels = np.subtract(values[top : top + rows], self.black, dtype=dtype)
            levels *= 255 / (span or 1)
            pixels[top : top + rows] = np.rint(levels, out=levels)
        return pixels


class Pictures:
    """Writes each batch on the scale of the values so far. The first `stale` examples must be added once more."""

    def __init__(self, source: Input, folder: Path, per_example: int) -> None:
        self._input, self._folder = source, folder / PICTURES
        self._each = per_example
        self._low, self._high = math.inf, -math.inf
        self._scale = _Scale(0.0, 0.0)
        self.stale = 0
        self._folder.mkdir(exist_ok=True)

    def add(self, batch: Batch, output: np.ndarray) -> None:
        ends = np.array([output.min(), output.max()])
        all_finite = np.isfinite(ends).all()
        self._widen_scale(ends if all_finite else output[np.isfinite(output)], batch.start)
        if not all_finite:
            output = np.nan_to_num(output, nan=self._scale.black, neginf=self._scale.black, posinf=self._scale.white)
        for _ in map_ahead(self._write, enumerate(output, batch.start), output[0].nbytes):
            pass

    def result(self) -> dict[str, Any]:
        """A pixel p stands for black + (white - black) * p / 255."""
        return {"folder": PICTURES, "count": self._input.count * self._each, **self._scale._asdict()}

    def _widen_scale(self, values: np.ndarray, start: int) -> None:
        self._low, self._high = float(values.min(initial=self._low)), float(values.max(initial=self._high))
        if (scale := _Scale.around(self._low, self._high)) != self._scale:
            self._scale, self.stale = scale, start

    def _write(self, example: tuple[int, np.ndarray]) -> None:
        index, values = example
        stem = self._input.names[index] if self._input.names else _padded(index, self._input.count)
        for channel, pixels in enumerate(np.split(self._scale.to_bytes(values), self._each, axis=2)):
            name = f"{stem}_c{_padded(channel, self._each)}" if self._each > 1 else stem
            (self._folder / f"{name}.png").write_bytes(encode_png(pixels))


def _padded(index: int, count: int) -> str:
    return f"{index:0{len(str(count - 1))}}"
