"""A report's figures: their common look, and turning one into the bytes of a file."""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from runner.record.folder import file_name
from runner.report.rendering import render
from runner.report.text import bounds, is_share, label

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999933")
MUTED = "#9aa4b2"
MOST_VECTOR_DOTS = 200  # More are drawn as a picture within the SVG.
# No figure is wider, in inches, and no text in one so wide is smaller, in points: on a phone, that makes 10 pixels.
WIDTH, FONT = 4.2, 9
DIGIT = 0.64 / 72  # Its width in inches, for each point of the font's size.
_INK = "#364152"
_STYLE = {
    "text.parse_math": False,  # A $ in a name is a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "convrunner",  # The same run gives the same bytes.
    "font.size": FONT,
    "axes.titlesize": FONT,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.5,
    "lines.markersize": 4.5,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], _INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], MUTED),
}
_PAGE_PIXELS_PER_INCH = 120
_SLIDE, _LEAST_DPI = (1280, 720), 200
_HEAVY_BYTES = 400_000  # The page holds a larger PNG as a JPEG, at a fraction of the size.


@dataclass(frozen=True)
class Picture:
    file: str
    content: bytes
    caption: str
    width: int
    height: int

    @property
    def uri(self) -> str:
        kind, content = "svg+xml" if self.file.endswith(".svg") else "png", self.content
        if kind == "png" and len(content) > _HEAVY_BYTES:
            Image.open(io.BytesIO(content)).convert("RGB").save(jpeg := io.BytesIO(), "jpeg", quality=85, subsampling=0)
            kind, content = "jpeg", jpeg.getvalue()
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


class Gallery:
    """The figures of one report, each under a file name of its own."""

    def __init__(self) -> None:
        self.pictures: dict[str, Picture] = {}

    def add(self, figure: Figure, name: str, caption: str, kind: str = "svg") -> Picture:
        content, (width, height) = io.BytesIO(), figure.get_size_inches()
        dpi = max(_slide_scale(width, height), _LEAST_DPI)
        figure.savefig(content, format=kind, dpi=dpi, metadata={"Date": None} if kind == "svg" else None)
        size = width * _PAGE_PIXELS_PER_INCH, height * _PAGE_PIXELS_PER_INCH
        return self._keep(content.getvalue(), size, name, kind, caption)

    def add_drawing(
        self, template: str, content: Mapping[str, Any], size: tuple[float, float], name: str, caption: str
    ) -> Picture:
        """An SVG template, whose units are the page's pixels."""
        svg = render(template, {**content, "width": size[0], "height": size[1]})
        return self._keep(svg.encode(), size, name, "svg", caption)

    def _keep(self, content: bytes, size: tuple[float, float], name: str, kind: str, caption: str) -> Picture:
        if kind == "svg":  # Alone, it opens at the size of a slide.
            sides = tuple(side * max(_slide_scale(*size), 1) for side in size)
            content = re.sub(rb'width="[^"]+" height="[^"]+"', b'width="%.0f" height="%.0f"' % sides, content, count=1)
        stem = file_name(name).lower()
        if f"{stem}.{kind}" in self.pictures:
            stem += f"-{len(self.pictures)}"
        picture = Picture(f"{stem}.{kind}", content, caption, round(size[0]), round(size[1]))
        self.pictures[picture.file] = picture
        return picture


def _slide_scale(width: float, height: float) -> float:
    return min(_SLIDE[0] / width, _SLIDE[1] / height)


@contextmanager
def report_style() -> Iterator[None]:
    """Leaves the caller's own matplotlib settings as they were."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws a chart's text, with its own fonts.
        yield


def chart(x: str, y: str, height: float = 2.6, width: float = WIDTH) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    axes = figure.add_subplot(xlabel=_axis_label(x), ylabel=_axis_label(y))
    axes.grid(axis="y")
    return figure, axes


def _axis_label(text: str) -> str:
    line = label(text, 60)
    return line if len(line) <= 32 else line.replace(", ", ",\n", 1)


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[str], title: str | None = None) -> None:
    """Below the chart, which grows to make room."""
    texts = [label(name, 48) for name in names]
    columns = max(min(56 // (max(map(len, texts)) + 5), 5), 1)
    rows = -(-len(texts) // columns) + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.2 * rows)
    heading = title and label(title, 48)
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, title=heading)


def log_if_wide(axes: Axes, axis: str, values: Sequence[float]) -> None:
    """A logarithmic axis for positive values that span more than a factor of 30."""
    if len(values) and min(values) > 0 and (ratio := max(values) / min(values)) > 30:
        axes.set(**{f"{axis}scale": "log"})
        scale = axes.xaxis if axis == "x" else axes.yaxis
        scale.set_major_locator(ticker.LogLocator(subs=(1, 3) if ratio < 1000 else (1,)))
        scale.set_major_formatter("{x:g}")
        scale.set_minor_locator(ticker.NullLocator())


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def named_ticks(axes: Axes, names: Sequence[str]) -> None:
    """One tick for each name, slanted if they would collide, and thinned if there are many."""
    step, figure = -(-len(names) // 20), axes.figure
    assert isinstance(figure, Figure)
    texts = [label(name, 24) for name in names[::step]]
    longest, slant = max(map(len, texts)), dict[str, Any]()
    if len(texts) * (longest + 1) > 12 * figure.get_figwidth():
        slant = {"rotation": 40 if len(texts) < 12 else 60, "ha": "right", "rotation_mode": "anchor"}
        figure.set_figheight(figure.get_figheight() + 0.045 * longest)
    axes.set_xticks(range(0, len(names), step), texts, **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)


def fit_axis(axes: Axes, axis: str, key: str, values: Sequence[float], *, from_zero: bool = False) -> None:
    """For a column of the results: logarithmic if it is wide, and never past the values that it can take."""
    log_if_wide(axes, axis, values)
    least, most = bounds(key)
    scale = axes.xaxis if axis == "x" else axes.yaxis
    low, high = (axes.get_xlim if axis == "x" else axes.get_ylim)()
    if scale.get_scale() == "linear":
        low, high = 0 if from_zero else max(low, least), min(high, most)
        room = 0.02 * (high - low)  # For a marker on the very end.
        axes.set(**{f"{axis}lim": (low - room, high + room)})
        scale.set_major_locator(ticker.MaxNLocator(5 if axis == "x" else 6, steps=[1, 2, 5, 10]))
    if is_share(key):
        scale.set_major_formatter(lambda share, _: f"{round(100 * share, 6) + 0:g}%")
