"""The stock convolution, with both gradients restated as convolutions that XLA's fast CPU library takes.

That library wants channels last, no flipped window and no dilated input, and `lax`'s own gradients break each rule.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import NO_SIDES, Pair, Sides, Window
from runner.lowering.cpu.chunks import stored

CHANNELS_LAST: dict[str, Any] = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
_LANES = 32  # Output channels that keep the library busy. It refuses half as many.
_MOST_PHASES = 9  # Each is a convolution to compile.


def padded(x: Array, sides: Any) -> Array:
    """[N, H, W, C] with zeros around it. A negative side is cut off."""
    return lax.pad(x, np.zeros((), x.dtype), [(before, after, 0) for before, after in ((0, 0), *sides, (0, 0))])


def resized(x: Array, before: Sequence[int], image: Sequence[int]) -> Array:
    """[N, H, W, C] moved down and right by `before`, and cut or filled with zeros to the size of `image`."""
    return padded(x, [(start, end - start - now) for start, end, now in zip(before, image, x.shape[1:3], strict=True)])


def _correlate(x: Array, taps: Array, stride: Pair, sides: Sides, dilation: Pair) -> Array:
    inputs, outputs = taps.shape[2:]
    if max(inputs, outputs) <= _LANES // 2:
        taps = jnp.pad(taps, ((0, 0), (0, 0), (0, 0), (0, _LANES - outputs)))
    # The library refuses an output or a kernel that is larger than the input without its padding.
    spans = [(length - 1) * gap + 1 for length, gap in zip(taps.shape, dilation, strict=False)]
    if any(sum(side) >= span or span > n for side, span, n in zip(sides, spans, x.shape[1:], strict=False)):
        x, sides = padded(x, sides), NO_SIDES
    # Unless the result is stored, a sum further on can take the convolution in and work it out many times.
    return stored(lax.conv_general_dilated(x, taps, stride, sides, None, dilation, **CHANNELS_LAST))[..., :outputs]


def convolve(x: Array, taps: Array, window: Window) -> Array:
    """Correlate [N, H, W, in] with [h, w, in, out]."""
    return _correlate(x, taps, window.stride, window.padding, window.dilation)


def _correlate_rows_together(x: Array, taps: Array, dilation: Pair) -> Array:
    """Unpadded. With few output channels, several rows are worked out at once as further channels."""
    outputs, height = taps.shape[3], x.shape[1] - (len(taps) - 1) * dilation[0]
    together = min(_LANES // outputs, height)
    if together < 2 or dilation[0] > 1:
        return _correlate(x, taps, (1, 1), NO_SIDES, dilation)
    shifted = [jnp.pad(taps, ((row, together - 1 - row), (0, 0), (0, 0), (0, 0))) for row in range(together)]
    x = padded(x, ((0, -height % together), (0, 0)))
    y = _correlate(x, jnp.concatenate(shifted, 3), (together, 1), NO_SIDES, dilation)
    y = stored(y.reshape(*y.shape[:3], together, outputs).swapaxes(2, 3))
    return y.reshape(len(y), -1, *y.shape[3:])[:, :height]


def _phase(window: Window, axis: int, phase: int) -> tuple[list[int], int, tuple[int, int]]:
    """For the input cells at `phase` of a stride: the taps that reach them, last first, their spacing in the output,
    and the padding of the output that lines them up."""
    stride, dilation, before = window.stride[axis], window.dilation[axis], window.padding[axis][0]
    offsets = {tap: phase + before - tap * dilation for tap in reversed(range(window.size[axis]))}
    shifts = {tap: offset // stride for tap, offset in offsets.items() if offset % stride == 0}
    first, last = min(shifts.values(), default=0), max(shifts.values(), default=0)
    spacing = dilation // math.gcd(stride, dilation)
    return list(shifts), spacing, (-first, -(-window.input[axis] // stride) + last - window.output[axis])


def _input_gradient(dy: Array, taps: Array, window: Window) -> Array:
    """One convolution for each phase of the stride, so that no zero is multiplied."""
    down, across = ([_phase(window, axis, phase) for phase in range(window.stride[axis])] for axis in (0, 1))
    shape = (len(dy), *(-(-length // stride) for length, stride in zip(window.input, window.stride, strict=True)))
    phases = []
    for (rows, row_gap, above), (columns, column_gap, beside) in itertools.product(down, across):
        if rows and columns:
            reaching = stored(taps[np.ix_(rows, columns)].swapaxes(2, 3))
            phases.append(_correlate_rows_together(padded(dy, (above, beside)), reaching, (row_gap, column_gap)))
        else:
            phases.append(jnp.zeros((*shape, taps.shape[2]), dy.dtype))
    dx = jnp.stack(phases).reshape(*window.stride, *shape, -1).transpose(2, 3, 0, 4, 1, 5)
    dx = stored(dx) if phases[1:] else dx
    return dx.reshape(len(dy), -1, shape[2] * window.stride[1], taps.shape[2])[:, : window.input[0], : window.input[1]]


def _weight_gradient(window: Window, x: Array, dy: Array) -> Array:
    """The batch as one tall grey image, W * C wide, and `dy` as a dilated kernel: nothing is transposed or repeated.

    With few output channels, several columns of `dy` count as one, and their sums are lined up afterwards.
    """
    batch, channels, outputs = len(x), x.shape[3], dy.shape[3]
    (row_step, column_step), (row_span, column_span) = window.stride, window.span
    together = max(min(_LANES // outputs, 8), 1)
    columns = window.output[1] + -window.output[1] % together
    blank = (row_span - 1) // row_step  # Rows of `dy` that keep each image's windows off the next image.
    height, width = (window.output[0] + blank) * row_step, (columns - 1) * column_step + column_span
    image = stored(resized(x, [before for before, _ in window.padding], (height, width)))
    kernel = stored(resized(dy, (0, 0), (window.output[0] + blank, columns)))
    sums = _correlate(
        image.reshape(1, batch * height, -1, 1),
        kernel.reshape(-1, columns // together, 1, together * outputs),
        stride=(window.dilation[0], 1),
        sides=((0, max(row_span - row_step, 0)), (0, 0)),
        dilation=(row_step, together * column_step * channels),
    )
    sums = sums[0, : window.size[0]].reshape(window.size[0], -1, channels, together, outputs)
    return sum(sums[:, k * column_step :, :, k][:, : column_span : window.dilation[1]] for k in range(together))


def with_direct_gradients(conv: Callable[[Array, Array, Window], Array]) -> Callable[..., Array]:
    """`conv`, any way of computing `convolve`, differentiated by the forms above."""

    def backward(window: Window, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
        x, taps = saved
        if math.prod(window.stride) > _MOST_PHASES:
            (dx,) = jax.vjp(lambda x: convolve(x, taps, window), x)[1](dy)
        else:
            dx = _input_gradient(dy, taps, window)
        return dx, _weight_gradient(window, x, dy)

    function = jax.custom_vjp(conv, nondiff_argnums=(2,))
    function.defvjp(lambda x, taps, window: (conv(x, taps, window), (x, taps)), backward)
    return function


direct_conv = with_direct_gradients(convolve)
