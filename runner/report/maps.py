"""Drawing arrays: feature maps, kernels and pictures, each with its colour scale."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from PIL import Image

from runner.report.colours import LARGEST, Scale, ink_on
from runner.report.figures import COLOURS, MUTED, chart, named_ticks, whole_ticks

MOST_PLANES, MOST_LINES = 16, len(COLOURS)
_PER_ROW = 8
_MOST_PIXELS = 640  # Along a side: more than a tile shows.
_MOST_NUMBERED = 9  # Cells along a side.
_DETAILED = 64  # Planes with more pixels along a side get the page's whole width.
_MOST_BARS, _MOST_DOTS, _MOST_STRETCHES = 64, 40, 512
# In inches.
_ROW, _WIDE_ROW, _LARGEST_TILE, _LARGEST_CELL = 4.6, 10.4, 2.5, 0.34
_GAP, _MARGIN, _BAR = 0.07, 0.08, 0.72


def planes_of(values: np.ndarray, most: int = MOST_PLANES) -> list[np.ndarray]:
    """The first channels of an image, or slices of a volume's first channels, shrunk to a size that can be shown."""
    if values.ndim == 3:
        return [_shrunk(values[:, :, channel]) for channel in range(min(values.shape[2], most))]
    channels, depths = shown_slices(values.shape, most)
    return [_shrunk(values[depth, :, :, channel]) for channel in range(channels) for depth in depths]


def shown_slices(shape: Sequence[int], most: int) -> tuple[int, list[int]]:
    """How many of a volume's channels fit in `most` planes, and at which evenly spread depths."""
    count = min(shape[0], _PER_ROW, most)
    return min(shape[3], most // count), [(2 * index + 1) * shape[0] // (2 * count) for index in range(count)]


def _shrunk(plane: np.ndarray) -> np.ndarray:
    if (factor := math.ceil(max(plane.shape) / _MOST_PIXELS)) == 1:
        return plane
    return np.asarray(Image.fromarray(plane.astype(np.float32)).reduce(factor))


def mosaic(
    planes: Sequence[np.ndarray], scale: Scale | None = None, largest: float = _LARGEST_TILE, per_row: int = _PER_ROW
) -> Figure:
    """Planes of one size in rows, on one scale. Planes with three channels in [0, 1] are colour pictures."""
    columns = min(len(planes), per_row)
    rows = math.ceil(len(planes) / columns)
    row = _WIDE_ROW if max(planes[0].shape[:2]) > _DETAILED else _ROW
    side = min((row + _GAP) / columns - _GAP, largest, max(_LARGEST_CELL * max(planes[0].shape[:2]), 0.7))
    width, height = (max(side * size / max(planes[0].shape[:2]), 0.2) for size in planes[0].shape[1::-1])
    inner = columns * (width + _GAP) - _GAP, rows * (height + _GAP) - _GAP
    is_colour = planes[0].ndim == 3
    figure = Figure((inner[0] + (0.02 if is_colour else _BAR), max(inner[1], 0.7) + 2 * _MARGIN))
    axes = _placed(figure, 0.01, *inner)
    axes.set_axis_off()
    mappable = None if is_colour else (scale := scale or Scale.of(planes)).mappable
    for index, plane in enumerate(planes):
        left, top = index % columns * (width + _GAP), index // columns * (height + _GAP)
        pixels = mappable.to_rgba(plane) if mappable else plane
        axes.imshow(pixels, extent=(left, left + width, top + height, top), aspect="auto")
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=MUTED, linewidth=0.5, clip_on=False))
        if mappable and max(plane.shape) <= _MOST_NUMBERED and side / max(plane.shape) >= 0.3:
            _write_numbers(axes, plane, pixels, (left, top, width, height))
    axes.set(xlim=(0, inner[0]), ylim=(inner[1], 0))
    if mappable and scale:
        place = _placed(figure, inner[0] + 0.1, 0.09, max(inner[1], 0.7))
        ticks = MaxNLocator(6 if inner[1] > 1.5 else 4, steps=[1, 2, 5, 10])
        bar = figure.colorbar(mappable, place, extend=scale.arrows, ticks=ticks, format="{x:.3g}")
        bar.ax.tick_params(labelsize=7.5, length=2)
        bar.ax.spines[:].set_visible(False)
    return figure


def _placed(figure: Figure, left: float, width: float, height: float) -> Axes:
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, (1 - height / down) / 2, width / across, height / down))


def _write_numbers(axes: Axes, plane: np.ndarray, pixels: np.ndarray, box: tuple[float, ...]) -> None:
    left, top, width, height = box
    for (row, column), value in np.ndenumerate(plane):
        x, y = left + (column + 0.5) * width / plane.shape[1], top + (row + 0.5) * height / plane.shape[0]
        text = f"{value + 0:.3g}" if abs(value) >= 1 else f"{round(value, 3) + 0:.2g}"
        size = min(7, 108 * width / plane.shape[1] / len(text))  # A digit is about 0.6 of the font's size wide.
        axes.text(x, y, text, ha="center", va="center", fontsize=size, color=ink_on(pixels[row, column]))


def maps(
    values: np.ndarray, scale: Scale | None = None, largest: float = _LARGEST_TILE, most: int = MOST_PLANES
) -> Figure:
    """An image's channels side by side, or a row of slices for each channel of a volume."""
    per_row = _PER_ROW if values.ndim == 3 else len(shown_slices(values.shape, most)[1])
    return mosaic(planes_of(values, most), scale, largest, per_row)


def lines(values: np.ndarray, size: tuple[float, float] = (4.6, 1.6)) -> Figure:
    figure, axes = chart("", "", size)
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
    axes.tick_params(labelsize=7.5)
    whole_ticks(axes)


def picture(values: np.ndarray) -> Figure:
    """An input as a viewer would show it: in colour, stretched to [0, 1] if it was normalised, or in grey."""
    if values.ndim == 2:
        return lines(values)
    planes = planes_of(values)
    scale = Scale.of(planes, grey=True)
    if values.shape[2:] != (3,):
        return maps(values, scale)
    colours = (np.stack(planes, -1) - scale.low) / (max(scale.high, 1) - scale.low)
    return mosaic([np.nan_to_num(colours).clip(0, 1)])


def bars(values: np.ndarray, names: Sequence[str] = ()) -> Figure:
    """A flat output. `names` are those of its units, if it has as many."""
    figure, axes = chart("", "", (3.3, 1.45))
    heights = np.where(np.isfinite(values), values, 0).astype(float).clip(-LARGEST, LARGEST)
    if len(values) > _MOST_BARS:
        runs = np.array_split(heights, min(len(values), _MOST_STRETCHES))
        starts = np.cumsum([0, *map(len, runs[:-1])])
        axes.vlines(starts, [run.min(initial=0) for run in runs], [run.max(initial=0) for run in runs], linewidth=0.9)
    else:
        axes.bar(range(len(values)), heights)
    axes.axhline(0, color=MUTED, linewidth=0.6)
    axes.tick_params(labelsize=7.5)
    if len(names) == len(values) <= 12:
        named_ticks(axes, names)
    else:
        whole_ticks(axes)
    return figure
