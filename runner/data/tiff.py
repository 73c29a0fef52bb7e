"""TIFF files, which hold what Pillow cannot read: 16-bit colour, floats and many bands."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from runner.data.examples import ImageShape, scaled
from runner.data.pixels import from_pillow, over_white, upright
from runner.errors import ConfigError

_PLAIN = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

tifffile.logger().addHandler(logging.NullHandler())  # Or Python prints its remarks on odd tags.


def read_pages(path: Path) -> list[tuple[ImageShape, int, int, bool]]:
    """The stored shape, orientation place in the file and `_has_white` of each page, thumbnails and masks aside."""
    with _raising_damage(), tifffile.TiffFile(path) as file:
        pages = [page.aspage() for page in file.pages]
        pages = [page for page in pages if not (page.is_reduced or page.is_mask)]
        if not pages:
            raise ConfigError("it holds no image")
        if (file.imagej_metadata or {}).get("images", 0) > len(pages):
            raise ConfigError("it is an ImageJ stack without a page for each image; save it as an image sequence")
        size = path.stat().st_size
        return [
            (_shape(page, size), page.tags.valueof("Orientation", 1), page.offset, _has_white(page)) for page in pages
        ]


def decode_page(path: Path, place: int, orientation: int, dtype: np.dtype) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        # Going straight to the page keeps a long stack linear in time.
        file.filehandle.seek(place)
        page = tifffile.TiffPage(file, index=0)
        if page.photometric in _PLAIN:
            return upright(_plain_values(page, dtype), orientation)
        if page.photometric == PHOTOMETRIC.PALETTE and page.samplesperpixel == 1:
            return upright(_palette_values(page, dtype), orientation)
        number = next(number for number, other in enumerate(file.pages) if other.offset == place)
    # CMYK, YCbCr and the like. Pillow turns them upright, but only if it is not given a path to map.
    with path.open("rb") as stream, TiffImagePlugin.TiffImageFile(stream) as image:
        image.seek(number)
        return from_pillow(image, dtype)


def _shape(page: Any, file_size: int) -> ImageShape:
    if any(start + length > file_size for start, length in zip(page.dataoffsets, page.databytecounts, strict=True)):
        raise ConfigError("it is truncated")
    if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
        raise ConfigError("its samples are not real numbers on a flat image")
    if page.photometric in _PLAIN:
        return page.imagelength, page.imagewidth, page.samplesperpixel - (_alpha(page) is not None)
    if page.bitspersample > 8:
        raise ConfigError(
            f"it has {page.bitspersample}-bit {PHOTOMETRIC(page.photometric).name} colour; save it as RGB"
        )
    return page.imagelength, page.imagewidth, 3


def _has_white(page: Any) -> bool:
    return bool(page.dtype.kind in "bu" and page.bitspersample <= 16)


def _alpha(page: Any) -> int | None:
    """The kind of alpha in the last sample, if that is what it holds."""
    return page.extrasamples[-1] if page.extrasamples and page.extrasamples[-1] in _ALPHA else None


def _plain_values(page: Any, dtype: np.dtype) -> np.ndarray:
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [separate samples, H, W, interleaved samples]
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    has_white = _has_white(page)
    values = scaled(samples, 2**page.bitspersample - 1 if has_white else 1, dtype)
    colour = values if _alpha(page) is None else values[..., :-1]
    if page.photometric == PHOTOMETRIC.MINISWHITE and has_white:
        colour = 1 - colour
    if _alpha(page) is None:
        return colour
    return over_white(colour, values[..., -1:], premultiplied=_alpha(page) == EXTRASAMPLE.ASSOCALPHA)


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
