"""TIFF files, which hold what Pillow cannot read: 16-bit colour, floats and many bands."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from runner.config.input import InputSpec
from runner.data.examples import scaled
from runner.data.pixels import from_pillow, over_white, upright
from runner.data.tiff_stacks import arrange_pages
from runner.errors import ConfigError

_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

tifffile.logger().addHandler(logging.NullHandler())  # Or Python prints its remarks on odd tags.


def read_headers(path: Path, spec: InputSpec) -> list[dict[str, Any]]:
    """The stored shape of each picture in the file, and the other fields of its `Picture`."""
    with _raising_damage(), tifffile.TiffFile(path) as file:
        size = path.stat().st_size
        pictures = [(volume, pages) for volume, stack in enumerate(arrange_pages(file, spec.layout)) for pages in stack]
        return [
            {
                "stored": (
                    pages[0].imagelength,
                    pages[0].imagewidth,
                    sum(_channels(page, size, spec) for page in pages),
                ),
                "orientation": pages[0].tags.valueof("Orientation", 1),
                "pages": tuple(page.offset for page in pages),
                "volume": volume,
                "shares_file": len(pictures) > 1,
                "is_scaled": all(map(_has_white, pages)),
                "remarks": tuple(_remarks(pages[0], spec)),
            }
            for volume, pages in pictures
        ]


def decode_page(path: Path, place: int, orientation: int, dtype: np.dtype, spec: InputSpec) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        page = _page_at(file, place)
        if page.photometric in _PLAIN:
            return upright(_plain_values(page, dtype, spec), orientation)
        if page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel == 1:
            return upright(_palette_values(page, dtype), orientation)
        number = next(number for number, other in enumerate(file.pages) if other.offset == place)
    # CMYK, YCbCr and the like. Pillow turns them upright, but only if it is not given a path to map.
    with path.open("rb") as stream, TiffImagePlugin.TiffImageFile(stream) as image:
        image.seek(number)
        return from_pillow(image, dtype, "white")


def page_samples(path: Path, place: int) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        page = _page_at(file, place)
        has_alpha = page.extrasamples and page.extrasamples[-1] in _ALPHA
        return _samples(page)[..., : -1 if has_alpha else None]


def _page_at(file: Any, place: int) -> Any:
    """Going straight to the page keeps a long stack linear in time."""
    file.filehandle.seek(place)
    return tifffile.TiffPage(file, index=0)


def _samples(page: Any) -> np.ndarray:
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [separate samples, H, W, interleaved samples]
    return np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)


def _channels(page: Any, file_size: int, spec: InputSpec) -> int:
    if any(start + length > file_size for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise ConfigError("it is truncated")
    if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
        raise ConfigError("its samples are not real numbers on a flat image")
    if page.photometric in _PLAIN:
        return int(page.samplesperpixel) - (_alpha(page, spec) is not None)
    if page.bitspersample > 8:
        raise ConfigError(
            f"it has {page.bitspersample}-bit {PHOTOMETRIC(page.photometric).name} colour; save it as RGB"
        )
    return 3


def _has_white(page: Any) -> bool:
    return bool(page.dtype.kind in "bu" and page.bitspersample <= 16)


def _alpha(page: Any, spec: InputSpec) -> int | None:
    """The kind of alpha in the last sample, if that is to be laid over white."""
    is_alpha = page.extrasamples and page.extrasamples[-1] in _ALPHA
    return page.extrasamples[-1] if is_alpha and spec.alpha == "white" and _has_white(page) else None


def _nodata(page: Any) -> float | None:
    """The value that GDAL writes where nothing was measured."""
    text = page.tags.valueof("GDAL_NODATA")
    return float(text.replace(",", ".")) if text and text.strip() else None


def _remarks(page: Any, spec: InputSpec) -> Iterator[str]:
    if _alpha(page, spec) is not None:
        yield "the last band is tagged as alpha and laid over white; input.alpha=keep keeps it as a channel"
    if (nodata := _nodata(page)) is not None and spec.nodata is None:
        yield f"cells of the no-data value {nodata:g} are NaN; input.nodata gives them another value"


def _plain_values(page: Any, dtype: np.dtype, spec: InputSpec) -> np.ndarray:
    samples = _samples(page)
    missing = _missing(samples, nodata) if (nodata := _nodata(page)) is not None else None
    if missing is not None:
        samples[missing] = 0  # The usual value for float64 is too large for float32.
    values = scaled(samples, 2**page.bitspersample - 1 if _has_white(page) else 1, dtype)
    alpha = _alpha(page, spec)
    colour = values if alpha is None else values[..., :-1]
    if page.photometric == PHOTOMETRIC.MINISWHITE and _has_white(page):
        colour = 1 - colour
    if alpha is not None:
        colour = over_white(colour, values[..., -1:], premultiplied=alpha == EXTRASAMPLE.ASSOCALPHA)
    if missing is not None:
        colour[missing[..., : colour.shape[2]]] = np.nan if spec.nodata is None else spec.nodata
    return colour


def _missing(samples: np.ndarray, nodata: float) -> np.ndarray:
    if math.isnan(nodata):
        return np.isnan(samples)
    if samples.dtype.kind == "f" and abs(nodata) > (huge := float(np.finfo(samples.dtype).max) * 0.99999):
        return samples > huge if nodata > 0 else samples < -huge  # The type's extreme value is often written rounded.
    return np.asarray(samples == nodata)


def _palette_values(page: Any, dtype: np.dtype) -> np.ndarray:
    palette = page.colormap.T  # Its 16 bits hold 8: in the high byte or, from some programs, in the low one.
    return scaled(palette >> 8 if palette.max() > 255 else palette, 255, dtype).take(page.asarray(maxworkers=1), axis=0)


@contextmanager
def _raising_damage() -> Iterator[None]:
    """tifffile logs a broken chain of pages and goes on, which would lose the rest of a stack."""
    faults: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            faults.append(record.getMessage())
        return False

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if faults:
        raise ConfigError(f"it is truncated or damaged: {faults[0]}")
