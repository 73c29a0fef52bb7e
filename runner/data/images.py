"""Image files: their headers, and their pixels at their real bit depth."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from runner.data.examples import ImageShape
from runner.data.guards import reading, require_pixels
from runner.data.pixels import GRAY_MODES, from_pillow, from_samples, upright
from runner.errors import ConfigError
from runner.memory import require_memory

# Image.open would apply Pillow's own pixel limit, which only a global setting lifts.
_READERS: dict[bytes, Callable[[Path], ImageFile.ImageFile]] = {
    b"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    b"\x89PNG": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RIFF": WebPImagePlugin.WebPImageFile,
}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True, slots=True)
class Picture:
    """One image in a file, known from its header alone."""

    path: Path
    shape: ImageShape  # Upright, and without alpha.
    orientation: int
    page: int | None = None  # Where its header starts, in a TIFF file.
    is_scaled: bool = True  # Floats and wide integers have no agreed white, and keep their values.

    def decode(self, dtype: np.dtype, *, gray: bool = False) -> np.ndarray:
        """[H, W, C] in [0, 1]. With `gray` a JPEG gives only its luma, which it stores apart from the colour."""
        with reading(self.path, "an image"):
            if self.page is not None:
                from runner.data.tiff import decode_page

                return decode_page(self.path, self.page, self.orientation, dtype)
            with _open(self.path) as image:
                if gray and image.format == "JPEG":
                    image.draft("L", None)
                return upright(_decode_plain(self.path, image, dtype), self.orientation)


def read_pictures(path: Path) -> list[Picture]:
    """What the file holds, whatever its name says: one picture, or the pages of a TIFF."""
    with reading(path, "an image"):
        if _signature(path) in _TIFF_SIGNATURES:
            from runner.data.tiff import read_pages

            return [_picture(path, *page) for page in read_pages(path)]
        with _open(path) as image:
            if getattr(image, "is_animated", False):
                raise ConfigError("it is an animation; save its frames as separate images")
            gray = image.mode in GRAY_MODES or _raw_mode(image) == "LA;16B"
            return [_picture(path, (image.height, image.width, 1 if gray else 3), _orientation(image))]


def _picture(
    path: Path, stored: ImageShape, orientation: Any, page: int | None = None, is_scaled: bool = True
) -> Picture:
    height, width, channels = stored
    require_pixels(stored, "it")
    require_memory(height * width * (channels + 1) * 8, "decoding it", "cut it into smaller images")
    orientation = int(orientation) if orientation in range(1, 9) else 1
    return Picture(path, (width, height, channels) if orientation > 4 else stored, orientation, page, is_scaled)


def _orientation(image: Image.Image) -> Any:
    try:
        # PNG's own getexif decodes the whole image, to look for a tag where viewers do not.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # Viewers show an image whose EXIF is damaged.
        return None


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _open(path: Path) -> ImageFile.ImageFile:
    signature = _signature(path)
    for start, reader in _READERS.items():
        if signature.startswith(start):
            return reader(path)
    raise ConfigError(f"it is not a PNG, JPEG, TIFF, BMP or WebP image: it starts with {signature!r}")


def _raw_mode(image: ImageFile.ImageFile) -> str:
    return str(image.tile[0][3]) if image.format == "PNG" else ""


def _decode_plain(path: Path, image: ImageFile.ImageFile, dtype: np.dtype) -> np.ndarray:
    if ";16" not in _raw_mode(image):
        return from_pillow(image, dtype)
    import imagecodecs  # Pillow cuts 16-bit colour to 8 bits.

    return from_samples(imagecodecs.png_decode(path.read_bytes()), dtype)
