"""A report's figures: their common look, and turning one into the bytes of a file."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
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
from runner.report.text import label

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999933")
MUTED = "#9aa4b2"
MOST_VECTOR_DOTS = 200  # More are drawn as a picture within the SVG.
_INK = "#364152"
_STYLE = {
    "text.parse_math": False,  # A $ in a name is a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "convrunner",  # The same run gives the same bytes.
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebf0",
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.markersize": 4.5,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"], _INK),
    **dict.fromkeys(["xtick.color", "ytick.color"], MUTED),
}
_CSS_PIXELS_PER_INCH = 96
_HEAVY_BYTES = 400_000  # A larger image is cut to 256 colours, as many as a colour map has, and a third of the size.


@dataclass(frozen=True)
class Picture:
    file: str
    content: bytes
    caption: str
    width: int
    height: int

    @property
    def uri(self) -> str:
        kind = "svg+xml" if self.file.endswith(".svg") else "png"
        return f"data:image/{kind};base64,{base64.b64encode(self.content).decode()}"


class Gallery:
    """The figures of one report, each under a file name of its own."""

    def __init__(self) -> None:
        self.pictures: dict[str, Picture] = {}

    def add(self, figure: Figure, name: str, caption: str, kind: str = "svg") -> Picture:
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=160, metadata={"Date": None} if kind == "svg" else None)
        if kind == "png" and content.tell() > _HEAVY_BYTES:
            image, content = Image.open(content).convert("RGB"), io.BytesIO()
            image.quantize().save(content, "png")
        stem = file_name(name).lower()
        if f"{stem}.{kind}" in self.pictures:
            stem += f"-{len(self.pictures)}"
        width, height = (round(inches * _CSS_PIXELS_PER_INCH) for inches in figure.get_size_inches())
        picture = Picture(f"{stem}.{kind}", content.getvalue(), caption, width, height)
        self.pictures[picture.file] = picture
        return picture


@contextmanager
def report_style() -> Iterator[None]:
    """Leaves the caller's own matplotlib settings as they were."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws a chart's text, with its own fonts.
        yield


def chart(x: str, y: str, size: tuple[float, float] = (5.4, 3.1)) -> tuple[Figure, Axes]:
    figure = Figure(size, layout="constrained")
    axes = figure.add_subplot(xlabel=label(x), ylabel=label(y))
    axes.grid(axis="y")
    return figure, axes


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[str], title: str | None = None) -> None:
    """Below the chart, which grows to make room."""
    texts = [label(name, 64) for name in names]
    columns = max(min(76 // (max(map(len, texts)) + 5), 5), 1)
    rows = -(-len(texts) // columns) + bool(title)
    figure.set_figheight(figure.get_figheight() + 0.19 * rows)
    heading = title and label(title, 64)
    figure.legend(handles, texts, loc="outside lower center", ncols=columns, title=heading, title_fontsize=8)


def log_if_wide(axes: Axes, axis: str, values: Sequence[float]) -> None:
    """A logarithmic axis for positive values that span more than a factor of 30."""
    if len(values) and min(values) > 0 and (ratio := max(values) / min(values)) > 30:
        axes.set(**{f"{axis}scale": "log"})
        scale = axes.xaxis if axis == "x" else axes.yaxis
        scale.set_major_locator(ticker.LogLocator(subs=(1, 3) if ratio < 1000 else (1,)))
        scale.set_major_formatter("{x:g}")
        scale.set_minor_locator(ticker.NullLocator())


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def named_ticks(axes: Axes, names: Sequence[str]) -> None:
    """One tick for each name, slanted if they would collide, and thinned if there are many."""
    step = -(-len(names) // 24)
    texts = [label(name, 24) for name in names[::step]]
    is_crowded = len(texts) * (max(map(len, texts)) + 1) > 11 * axes.figure.bbox.width / axes.figure.dpi
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(range(0, len(names), step), texts, **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)
