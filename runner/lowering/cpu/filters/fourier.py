"""A Fourier transform down the columns of a block, with a column in each lane.

A column of 2n real values is a polynomial modulo z^n - i: its upper half holds the real parts of the coefficients, and
its lower half the imaginary ones. Each level splits every modulus into two of half the degree, until what remains are
the polynomial's values at n points. A product of values is a convolution whose ends wrap around.
"""

import numpy as np

from runner.lowering.cpu.code import ceil_div
from runner.lowering.cpu.values import Index, Pointer, Vector

Complex = tuple[Vector, Vector]


def _angles(n: int) -> np.ndarray:
    """Of the constant of each modulus. Modulus m splits into 2m and 2m + 1, so the last n are the points."""
    levels = [np.array([np.pi / 2])]
    while len(levels[-1]) < n:
        levels.append(np.add.outer(levels[-1] / 2, [0, np.pi]).ravel())
    return np.concatenate([[0], *levels])


def responses(positions: np.ndarray, length: int) -> np.ndarray:
    """[points, positions]: the factors that read each column so many rows further down, and undo the gain."""
    n = length // 2
    quarter_turns = np.round(_angles(n)[n:] * length / np.pi).astype(np.int64)  # Whole, so that products stay exact.
    return np.exp(-1j * np.pi / length * (np.outer(quarter_turns, positions) % (2 * length))) / n


def transform(column: Pointer, pitch: int, length: int, *, inverse: bool = False) -> None:
    """In place, on `length` rows, which is a power of two. Each pass takes a few levels in registers."""
    code, n = column.code, length // 2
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
                low[place], (c, d) = (a + c, b + d), (a - c, b - d)
                high[place] = c.fma(cos, d * sin), (-c).fma(sin, d * cos)
            else:
                c, d = (-d).fma(sin, c * cos), c.fma(sin, d * cos)
                low[place], high[place] = (a + c, b + d), (a - c, b - d)
        return low + high if inverse else butterflies(low, 2 * modulus) + butterflies(high, 2 * modulus + 1)

    depth = n.bit_length() - 1
    passes = np.array_split(range(depth), ceil_div(depth, 3 if code.cpu.registers > 16 else 2))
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
