"""Drawing arrays: feature maps, kernels and pictures, each with its colour scale."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from PIL import Image

from runner.report.colours import LARGEST, Levels, Scale, ink_on
from runner.report.figures import COLOURS, DIGIT, FONT, MUTED, WIDTH, chart, named_ticks, whole_ticks

MOST_PLANES, MOST_LINES = 16, len(COLOURS)
_PER_ROW = 8
_MOST_PIXELS = 640  # Along a side: more than a tile shows.
_MOST_NUMBERED = 9  # Cells along a side.
_DETAILED = 32  # Planes with more pixels along a side stand in a square, which makes them larger.
_MOST_BARS, _MOST_DOTS, _MOST_STRETCHES = 64, 40, 512
# In inches.
_LARGEST_TILE, _LARGEST_CELL = 2.5, 0.4
_GAP, _MARGIN, _BAR = 0.05, 0.08, 0.8


def as_drawn(values: np.ndarray) -> np.ndarray:
    """An image of one long row or column is a signal, and one of a single cell with many channels is flat."""
    long_sides = [side for side in values.shape[:-1] if side > 1]
    if len(long_sides) == 1 and long_sides[0] > _MOST_NUMBERED:
        return values.reshape(-1, values.shape[-1])
    return values.reshape(-1) if not long_sides and values.size > 4 else values


def planes_of(values: np.ndarray, most: int = MOST_PLANES, *, blend: bool = False) -> list[np.ndarray]:
    """The first channels of an image, or slices of a volume's first channels, shrunk to a size that can be shown."""
    shrunk = _blended if blend else _strongest
    if values.ndim == 3:
        return [shrunk(values[:, :, channel]) for channel in range(min(values.shape[2], most))]
    channels, depths = shown_slices(values.shape, most)
    return [shrunk(values[depth, :, :, channel]) for channel in range(channels) for depth in depths]


def shown_slices(shape: Sequence[int], most: int) -> tuple[int, list[int]]:
    """How many of a volume's channels fit in `most` planes, and at which evenly spread depths."""
    count = min(shape[0], _PER_ROW, most)
    return min(shape[3], most // count), [(2 * index + 1) * shape[0] // (2 * count) for index in range(count)]


def _blended(plane: np.ndarray) -> np.ndarray:
    if (factor := math.ceil(max(plane.shape) / _MOST_PIXELS)) == 1:
        return plane
    return np.asarray(Image.fromarray(plane.astype(np.float32)).reduce(factor))


def _strongest(plane: np.ndarray) -> np.ndarray:
    """Of each block, the value farthest from zero. A mean would cancel the two sides of an edge."""
    factor = math.ceil(max(plane.shape) / _MOST_PIXELS)
    rows, columns = (np.arange(0, side, factor) for side in plane.shape)
    low, high = (end.reduceat(end.reduceat(plane, rows), columns, 1) for end in (np.minimum, np.maximum))
    return np.where(-low > high, low, high)


def scale_of(values: np.ndarray, *, grey: bool = False) -> Scale:
    """From all of a layer's values. Shrinking keeps the strongest, so a map that is shrunk needs their whole range."""
    return Scale.of([values], grey=grey, may_clip=max(values.shape[:-1]) <= _MOST_PIXELS)


def mosaic(
    planes: Sequence[np.ndarray], scale: Scale | None = None, largest: float = _LARGEST_TILE, per_row: int | None = None
) -> Figure:
    """Planes of one size in rows, on one scale. Without a scale they are colour pictures, with channels in [0, 1]."""
    cells, bar_width = max(planes[0].shape[:2]), _BAR if scale else 0.02
    columns = min(len(planes), per_row or (math.ceil(len(planes) ** 0.5) if cells > _DETAILED else _PER_ROW))
    rows = math.ceil(len(planes) / columns)
    side = min((WIDTH - bar_width + _GAP) / columns - _GAP, largest, max(_LARGEST_CELL * cells, 0.7))
    width, height = (max(side * size / cells, 0.2) for size in planes[0].shape[1::-1])
    inner = columns * (width + _GAP) - _GAP, rows * (height + _GAP) - _GAP
    figure = Figure((inner[0] + bar_width, max(inner[1], 0.7) + 2 * _MARGIN))
    axes = _placed(figure, 0.01, *inner)
    axes.set_axis_off()
    mappable = scale.mappable if scale else None
    font = _font_for_numbers(planes, width, figure) if scale and cells <= _MOST_NUMBERED else None
    for index, plane in enumerate(planes):
        left, top = index % columns * (width + _GAP), index // columns * (height + _GAP)
        pixels = mappable.to_rgba(plane) if mappable else plane
        axes.imshow(pixels, extent=(left, left + width, top + height, top), aspect="auto")
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=MUTED, linewidth=0.5, clip_on=False))
        if font:
            _write_numbers(axes, plane, pixels, (left, top, width, height), font)
    axes.set(xlim=(0, inner[0]), ylim=(inner[1], 0))
    if mappable and scale:
        place = _placed(figure, inner[0] + 0.1, 0.09, max(inner[1], 0.7))
        ticks = MaxNLocator(6 if inner[1] > 1.5 else 3, steps=[1, 2, 5, 10])
        bar = figure.colorbar(mappable, place, extend=scale.arrows, ticks=ticks, format="{x:.3g}")
        bar.ax.tick_params(length=2)
        bar.ax.spines[:].set_visible(False)
    return figure


def _placed(figure: Figure, left: float, width: float, height: float) -> Axes:
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, (1 - height / down) / 2, width / across, height / down))


def _number(value: float) -> str:
    return f"{value + 0:.3g}" if abs(value) >= 1 else f"{round(value, 3) + 0:.2g}"


def _font_for_numbers(planes: Sequence[np.ndarray], width: float, figure: Figure) -> float | None:
    """None if they would be too small to read. A narrow figure is not shrunk on a phone, so it may have less."""
    longest = max(len(_number(value).replace(".", "")) + 0.5 for plane in planes for value in plane.flat)
    font = min(FONT, width / planes[0].shape[1] / (DIGIT * longest))
    return font if font >= FONT * max(figure.get_figwidth() / WIDTH, 0.7) else None


def _write_numbers(axes: Axes, plane: np.ndarray, pixels: np.ndarray, box: tuple[float, ...], font: float) -> None:
    left, top, width, height = box
    for (row, column), value in np.ndenumerate(plane):
        x, y = left + (column + 0.5) * width / plane.shape[1], top + (row + 0.5) * height / plane.shape[0]
        axes.text(x, y, _number(value), ha="center", va="center", fontsize=font, color=ink_on(pixels[row, column]))


def maps(values: np.ndarray, *, grey: bool = False, largest: float = _LARGEST_TILE) -> Figure:
    """An image's channels side by side, or a row of slices for each channel of a volume."""
    per_row = None if values.ndim == 3 else len(shown_slices(values.shape, MOST_PLANES)[1])
    return mosaic(planes_of(values, blend=grey), scale_of(values, grey=grey), largest, per_row)


def lines(values: np.ndarray, width: float = WIDTH) -> Figure:
    figure, axes = chart("", "", 1.4, width)
    draw_lines(axes, values)
    return figure


def draw_lines(axes: Axes, values: np.ndarray) -> None:
    """A signal [length, channels], a line for each of its first channels. A long one keeps each stretch's extremes."""
    heights = np.where(np.isfinite(values[:, :MOST_LINES]), values[:, :MOST_LINES], np.nan).astype(float)
    heights, places = heights.clip(-LARGEST, LARGEST), np.arange(len(values))
    if len(values) > 2 * _MOST_STRETCHES:
        starts = np.arange(_MOST_STRETCHES) * len(values) // _MOST_STRETCHES
        extremes = np.stack([np.fmin.reduceat(heights, starts), np.fmax.reduceat(heights, starts)], 1)
        heights, places = extremes.reshape(-1, heights.shape[1]), starts.repeat(2)
    axes.plot(places, heights, linewidth=1, marker="o" if len(values) <= _MOST_DOTS else "", markersize=3)
    whole_ticks(axes)


def photo(values: np.ndarray, levels: Levels) -> np.ndarray:
    """In colour if it has three channels, else its first channel in grey. A signal stays as it is."""
    if values.ndim == 2:
        return values
    shares = (values - levels[0]) / (levels[1] - levels[0])
    planes = planes_of(shares, 3, blend=True) if shares.shape[-1] == 3 else planes_of(shares, 1, blend=True) * 3
    return np.nan_to_num(np.stack(planes, -1)).clip(0, 1)


def bars(values: np.ndarray, names: Sequence[str] = ()) -> Figure:
    """A flat output. `names` are those of its units, if it has as many."""
    figure, axes = chart("", "", 1.3, 2.7)
    heights = np.where(np.isfinite(values), values, 0).astype(float).clip(-LARGEST, LARGEST)
    if len(values) > _MOST_BARS:
        runs = np.array_split(heights, min(len(values), _MOST_STRETCHES))
        starts = np.cumsum([0, *map(len, runs[:-1])])
        axes.vlines(starts, [run.min(initial=0) for run in runs], [run.max(initial=0) for run in runs], linewidth=0.9)
    else:
        axes.bar(range(len(values)), heights)
    axes.axhline(0, color=MUTED, linewidth=0.6)
    if len(names) == len(values) <= 10:
        named_ticks(axes, names)
    else:
        whole_ticks(axes)
    return figure
