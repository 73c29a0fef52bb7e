"""Pictures side by side under their titles: an input with its output and target, or with what a model looked at."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from runner.data.targets import IGNORE
from runner.report.figures import MUTED, WIDTH, legend
from runner.report.maps import draw_lines, planes_of
from runner.report.text import label

_MOST_NAMED = 12
_CLASS_COLOURS = np.array(
    [(0.1, 0.1, 0.12), *colormaps["tab10"](range(10))[:, :3], *colormaps["Set3"](range(12))[:, :3]]
)
_IGNORED_COLOUR = (1.0, 1.0, 1.0)


def cut(values: np.ndarray, depth: float = 0.5) -> np.ndarray:
    """A volume's slice, at a share of its depth. Signals and images stay whole."""
    return values[int(depth * len(values))] if values.ndim == 4 else values


def heat(values: np.ndarray, peak: float, under: np.ndarray | None = None) -> np.ndarray:
    """One channel from dark at 0 to light at `peak`, perhaps laid over a `photo`."""
    if values.ndim == 2:
        return values
    colours = colormaps["inferno"](np.nan_to_num(planes_of(values, 1)[0] / (peak or 1)).clip(0, 1))[..., :3]
    return colours if under is None else 0.6 * colours + 0.4 * under.mean(-1, keepdims=True)


def painted(mask: np.ndarray) -> np.ndarray:
    """Class numbers, as one channel. They are thinned out, never blended."""
    if mask.ndim == 2:
        return np.where(mask == IGNORE, np.nan, mask)
    step = -(-max(mask.shape) // 640)
    numbers = mask[::step, ::step]
    return np.where(numbers == IGNORE, _IGNORED_COLOUR, _CLASS_COLOURS[numbers[..., 0] % len(_CLASS_COLOURS)])


def panels(pictures: Mapping[str, np.ndarray], classes: Mapping[int, str] | None = None) -> Figure:
    """Up to three in a row, or signals one below the other. `classes` names the numbers that were `painted`."""
    first = next(iter(pictures.values()))
    is_signal = first.ndim == 2
    rows, columns, side = (len(pictures), 1, WIDTH) if is_signal else (1, len(pictures), WIDTH / 3)
    height = 0.8 if is_signal else side * float(np.clip(first.shape[0] / first.shape[1], 0.3, 1.3)) - 0.08
    figure = Figure((side * columns, rows * (height + 0.26)), layout="constrained")
    for index, (title, values) in enumerate(pictures.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_title(label(title), pad=4)
        if values.ndim == 2:
            draw_lines(axes, values)
        else:
            axes.imshow(values)
            axes.set(xticks=[], yticks=[], anchor="N")
            axes.spines[:].set(visible=True, linewidth=0.5)
    if classes and len(classes) <= _MOST_NAMED and not is_signal:
        colours = painted(np.array([*classes]).reshape(1, -1, 1))[0]
        legend(figure, [Patch(facecolor=colour, edgecolor=MUTED) for colour in colours], list(classes.values()))
    return figure
