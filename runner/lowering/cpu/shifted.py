"""Fixed kernels as weighted sums of shifted slices, which XLA fuses into one vector loop."""

from collections.abc import Callable, Sequence
from functools import cache, partial, reduce

import jax
import numpy as np
from jax import lax

from runner.layers.base import Array
from runner.layers.window import NO_SIDES
from runner.lowering.cpu.borders import Border, as_lines, extend, take_rows
from runner.lowering.cpu.fusion import apart, differentiated_as
from runner.lowering.cpu.pooling import fold, lift
from runner.lowering.cpu.stencil import Stencil

# The products in one loop past which LLVM compiles slowly or stops vectorising: with contiguous loads and stores,
# and with strided ones.
LOOP_TAPS, STRIDED_LOOP_TAPS = 256, 128

# (lines, offset) -> for each row of the output, the row that lies `offset` below the top of its window
Rows = Callable[[Array, int], Array]


def weighted_sum(read: Callable[[int, int], Array], taps: Array) -> Array:
    """Taps of zero are kept, since they too carry NaN. A sum per row gives the processor several chains to overlap."""
    rows, columns = taps.shape[:2]
    return reduce(
        lax.add, (reduce(lax.add, (lax.mul(read(i, j), taps[i, j]) for j in range(columns))) for i in range(rows))
    )


def filter_shifted(x: Array, stencil: Stencil, border: Border) -> Array:
    """Padding takes a copy of the image, except above and below a kernel of one column."""
    sides, (height, _) = stencil.window.padding, stencil.output
    if any(sides[1]) or stencil.window.size[1] > 1:
        x, sides = extend(x, sides, border), NO_SIDES
    sources = border.sources(x.shape[1], sides[0])

    def rows(lines: Array, offset: int) -> Array:
        return take_rows(lines, sources[offset :: stencil.step(0)][:height], border.fill)

    return filter_rows(x, stencil, rows, stencil.output[1])


def filter_rows(x: Array, stencil: Stencil, rows: Rows, width: int) -> Array:
    """`width` outputs from each row: in one loop if their cells vectorise as they lie, and otherwise in two."""
    channels, step, pooling = x.shape[3], stencil.step(1), stencil.pooling
    visits = _visits(stencil.offsets(1), width, step)
    is_short = stencil.bank.size * len(stencil.offsets(0)) * len(visits) <= STRIDED_LOOP_TAPS
    takes_pairs = step == 2 and channels == 1 and stencil.window.size[1] > 1 and not stencil.interleaves

    def finish(folded: Array) -> Array:
        return stencil.epilogue.last(pooling.finish(folded))

    def fold_cells(lines: Array, columns: Sequence[range]) -> Array:
        return _fold_cells(partial(rows, lines), channels, stencil, columns)

    if step == 1 or (is_short and (width == 1 or takes_pairs)):
        y = apart(lambda lines: finish(fold_cells(lines, visits)), as_lines(x))
        return y.reshape(*y.shape[:2], width, -1)

    def fold_columns(folded: Array) -> Array:
        return finish(fold(pooling.kind, [lax.slice_in_dim(folded, at.start, at.stop, at.step, 2) for at in visits]))

    # Even the columns that a stride skips are computed, since strided loads would not vectorise.
    folded = apart(lambda lines: fold_cells(lines, [range(visits[-1].stop)]), as_lines(x))
    return apart(fold_columns, folded.reshape(*folded.shape[:2], visits[-1].stop, -1))


def _visits(offsets: Sequence[int], count: int, step: int) -> list[range]:
    return [range(offset, offset + (count - 1) * step + 1, step if count > 1 else 1) for offset in offsets]


def _fold_cells(rows: Callable[[int], Array], channels: int, stencil: Stencil, columns: Sequence[range]) -> Array:
    """The convolution at each row of the pool and each of `columns`, mixed and folded."""
    kind, (down, across), bank = stencil.pooling.kind, stencil.window.dilation, stencil.bank
    kernels = [np.moveaxis(bank, 0, -1)[:, :, None, None, None]] if stencil.interleaves else list(bank)
    row = cache(rows)

    @cache
    def shifted(top: int, left: int) -> Array:
        right = left + columns[0].stop - columns[0].start
        seen = lax.slice_in_dim(row(top), left * channels, right * channels, columns[0].step, 2)
        return seen[..., None] if stencil.interleaves and seen.ndim == 3 else seen

    def cell(top: int, left: int) -> Array:
        responses = [weighted_sum(lambda i, j: shifted(top + i * down, left + j * across), taps) for taps in kernels]
        return lift(kind, stencil.epilogue.mix(responses))

    return fold(kind, [cell(top, at.start) for top in stencil.offsets(0) for at in columns])


def each_kernel(function: Callable[..., Array], x: Array, *banks: np.ndarray) -> Array:
    """The responses of `function(x, ...)` to each kernel as a bank of one, from a program that holds it once."""
    if len(banks[0]) == 1:
        return function(x, *banks)
    singles = [bank[:, None] for bank in banks]

    def shared(x: Array) -> Array:
        return jax.vmap(partial(function, x))(*singles)

    def copied(x: Array) -> Array:
        """Its gradient adds the kernels' parts up once, where that of `shared` would for every tap."""
        return jax.vmap(function)(lax.broadcast(x, [len(banks[0])]), *singles)

    responses = differentiated_as(copied, shared)(x)
    return responses.reshape(-1, *responses.shape[2:])
