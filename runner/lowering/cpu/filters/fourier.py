"""Correlating a tile with a kernel by Fourier transforms in float64, with a line of the tile in each lane.

A line of n complex values is a polynomial modulo z^n - i. Each level of the transform splits every modulus into two of
half the degree, until what remains are the polynomial's values at n points. A product of values is a convolution whose
ends wrap around. A real column of 2n values is such a line too: its lower half holds the imaginary parts.
"""

from dataclasses import replace

import numpy as np

from runner.layers.base import Shape
from runner.lowering.cpu.arrays import transpose
from runner.lowering.cpu.code import Code, ceil_div
from runner.lowering.cpu.filters.stage import CHANNELS, COLUMNS, ROWS, Block
from runner.lowering.cpu.values import Index, Pointer, Vector

Complex = tuple[Vector, Vector]
_GROUP = 8  # Points that lie side by side in a spectrum: the most lanes that a vector of float64 has.
_LEAST_OUTPUTS = 64  # Of a transform along an axis that has as many.
_GROWTH = 1.25  # A transform's time grows about as this power of its length, as it leaves the caches.


def _length(cells: int) -> int:
    return max(1 << (cells - 1).bit_length(), 2 * _GROUP)


def _lengths(shape: Shape) -> tuple[int, int]:
    return _length(shape[ROWS]), _length(shape[COLUMNS] * shape[CHANNELS])


def best_reach(span: int, whole: int, channels: int = 1) -> int:
    """The cells of an axis that a transform should take at a time, for windows of `span` on `whole` cells."""
    shortest = _length(min(span + _LEAST_OUTPUTS, whole) * channels)
    reaches = [(shortest << doublings) // channels for doublings in range(4)]
    return min(reaches, key=lambda reach: ceil_div(whole - span + 1, reach - span + 1) * reach**_GROWTH)


def spectra(kernels: np.ndarray, gaps: tuple[int, int], tile: Shape) -> np.ndarray:
    """Transform kernels of [count, height, width], with taps `gaps` apart, to [count, groups, length, 2, group]."""
    height, length = _lengths(tile)
    down = _shifts(np.arange(kernels.shape[1]) * gaps[0], height // 2)
    across = _shifts(np.arange(kernels.shape[2]) * gaps[1], length)
    values = (down @ kernels @ across.T).reshape(len(kernels), -1, _GROUP, length).swapaxes(2, 3)
    return np.ascontiguousarray(np.stack([values.real, values.imag], axis=3))


class TileTransform:
    """With `reused`, one `start` serves several calls of `finish`."""

    def __init__(self, code: Code, wide: Code, tile: Shape, reused: bool) -> None:
        self._code, (self._height, self._length) = wide, _lengths(tile)
        shape = (1, self._height, tile[COLUMNS], tile[CHANNELS])
        self._columns = Block.allocate(code, shape, wide)
        self._products = Block.allocate(code, shape, wide) if reused else self._columns
        self._line = replace(code.scratch(2 * self._length * wide.lanes, wide.cpu.dtype), code=wide)

    def start(self, cells: Block, of_magnitudes: bool) -> Vector:
        """Transform down the columns. Returns the largest magnitude in every lane, or NaN."""
        code, pitch, peak = self._code, self._columns.strides[ROWS], self._code.variable(0.0)
        with code.loop(0, cells.row_length, code.lanes) as at:
            source, column = replace(cells.start, code=code) + at, self._columns.start + at
            with code.loop(self._height) as row:  # Rows past the last repeat it. No result that is kept reads them.
                value = source.load(
                    code.minimum(row, cells.shape[ROWS] - 1) * cells.strides[ROWS], cells.row_length - at
                )
                peak.value = peak.value.maximum(abs(value))
                column.store(abs(value) if of_magnitudes else value, row * pitch)
            _transform(column, pitch, self._height // 2)
        return peak.value.largest_lane()

    def finish(self, spectra: Pointer, kernel: Index, target: Block, grid: Vector) -> None:
        """Write one kernel's responses, rounded to multiples of the largest power of two within `grid`."""
        code, pitch, points = self._code, self._columns.strides[ROWS], self._height // 2
        with code.loop(0, points, code.lanes) as point:
            group = kernel * (points // _GROUP) + point // _GROUP
            self._filter_rows(point, spectra + (group * self._length * 2 * _GROUP + point % _GROUP), target.row_length)
        large = grid * 2.0**52
        with code.loop(0, target.row_length, code.lanes) as at:
            column, result = self._products.start + at, replace(target.start, code=code) + at
            _transform(column, pitch, points, inverse=True)
            with code.loop(target.shape[ROWS]) as row:
                result.store(column.load(row * pitch) + large - large, row * target.strides[ROWS])

    def _filter_rows(self, point: Index, spectrum: Pointer, kept: int) -> None:
        """The rows of as many points as there are lanes, which are turned into columns and back."""
        code, line, lanes, length = self._code, self._line, self._code.lanes, self._length
        pitch, points, filled = self._columns.strides[ROWS], self._height // 2, self._columns.row_length
        with code.loop(2) as part:
            rows, half = self._columns.at([0, point + part * points]), line + part * length * lanes
            with code.loop(0, filled, lanes) as at:
                _copy_turned(rows + at, pitch, half + at * lanes, lanes)
            with code.loop(filled, length) as at:
                half.store(code.vector(0), at * lanes)
        _transform(line, lanes, length)
        with code.loop(length) as at:
            places, factor = (at * lanes, (length + at) * lanes), spectrum + at * 2 * _GROUP
            product = _times((line.load(places[0]), line.load(places[1])), factor.load(), factor.load(_GROUP))
            for place, value in zip(places, product, strict=True):
                line.store(value, place)
        _transform(line, lanes, length, inverse=True)
        with code.loop(2) as part, code.loop(0, kept, lanes) as at:
            rows = self._products.at([0, point + part * points])
            _copy_turned(line + (part * length + at) * lanes, lanes, rows + at, pitch)


def _copy_turned(source: Pointer, source_pitch: int, target: Pointer, target_pitch: int) -> None:
    for row, vector in enumerate(transpose([source.load(row * source_pitch) for row in range(source.code.lanes)])):
        target.store(vector, row * target_pitch)


def _times(value: Complex, cos: Vector, sin: Vector) -> Complex:
    real, imaginary = value
    return (-imaginary).fma(sin, real * cos), real.fma(sin, imaginary * cos)


def _angles(n: int) -> np.ndarray:
    """The angle of each modulus's constant. Modulus m splits into 2m and 2m + 1, so the last n are the points."""
    levels = [np.array([np.pi / 2])]
    while len(levels[-1]) < n:
        levels.append(np.add.outer(levels[-1] / 2, [0, np.pi]).ravel())
    return np.concatenate([[0], *levels])


def _shifts(positions: np.ndarray, n: int) -> np.ndarray:
    """[points, positions]: the factors that read a line so many places further on, and undo the transform's gain."""
    steps = np.round(_angles(n)[n:] * 2 * n / np.pi).astype(np.int64)  # Whole, so that their products are exact.
    return (np.exp(-0.5j * np.pi / n * np.arange(4 * n)) / n)[np.outer(steps, positions) % (4 * n)]


def _transform(column: Pointer, pitch: int, n: int, *, inverse: bool = False) -> None:
    """In place, on n real parts and then n imaginary ones. Each pass takes two levels in registers."""
    code = column.code
    roots = code.constants(np.exp(1j * _angles(n)[::2]).view(np.float64))

    def butterflies(values: list[Complex], modulus: Index) -> list[Complex]:
        if not (half := len(values) // 2):
            return values
        cos, sin = roots.broadcast(2 * modulus), roots.broadcast(2 * modulus + 1)
        low, high = values[:half], values[half:]
        if inverse:
            low, high = butterflies(low, 2 * modulus), butterflies(high, 2 * modulus + 1)
        for place, ((a, b), (c, d)) in enumerate(zip(low, high, strict=True)):
            if inverse:
                low[place], high[place] = (a + c, b + d), _times((a - c, b - d), cos, -sin)
            else:
                c, d = _times((c, d), cos, sin)
                low[place], high[place] = (a + c, b + d), (a - c, b - d)
        return low + high if inverse else butterflies(low, 2 * modulus) + butterflies(high, 2 * modulus + 1)

    depth = n.bit_length() - 1
    passes = np.array_split(range(depth), ceil_div(depth, 2))
    for levels in reversed(passes) if inverse else passes:
        moduli, count = 2 ** int(levels[0]), 2 ** len(levels)
        gap = n // moduli // count
        with code.loop(moduli) as modulus, code.loop(gap) as row:
            start = column + (modulus * gap * count + row) * pitch
            places = [(step * gap * pitch, (step * gap + n) * pitch) for step in range(count)]
            values = butterflies([(start.load(real), start.load(other)) for real, other in places], moduli + modulus)
            for pair, value in zip(places, values, strict=True):
                for place, part in zip(pair, value, strict=True):
                    start.store(part, place)
