"""Image files: their headers, and their pixels at their real bit depth."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import (
    BmpImagePlugin,
    ExifTags,
    Image,
    ImageFile,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)

from runner.config.input import Alpha, InputSpec
from runner.data.examples import ExampleShape, scaled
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
    **{b"P%d" % kind: PpmImagePlugin.PpmImageFile for kind in range(1, 7)},
}
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True, slots=True)
class Picture:
    """One image in a file, known from its header alone."""

    path: Path
    shape: ExampleShape  # Upright.
    orientation: int
    pages: tuple[int, ...] = ()  # In a TIFF file, where the header of each page of its channels starts.
    volume: int = 0  # Which of the file's volumes it is a slice of.
    shares_file: bool = False
    is_scaled: bool = True  # Floats and wide integers have no agreed white, and keep their values.
    is_bytes: bool = False  # Whether its `samples` are all there is to it, with white at 255.
    remarks: tuple[str, ...] = ()
    palette: bytes | None = None  # The colours that its cells choose from.

    def decode(self, dtype: np.dtype, spec: InputSpec, *, gray: bool = False) -> np.ndarray:
        """[H, W, C] in [0, 1]. With `gray` a JPEG gives only its luma, which it stores apart from the colour."""
        with reading(self.path, "an image"):
            if self.pages:
                from runner.data.tiff import decode_page

                planes = [decode_page(self.path, page, self.orientation, dtype, spec) for page in self.pages]
                return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
            with _open(self.path) as image:
                if gray and image.format == "JPEG":
                    image.draft("L", None)
                return upright(_decode_plain(self.path, image, dtype, spec.alpha), self.orientation)

    def samples(self, *, as_indices: bool = False) -> np.ndarray:
        """[H, W, C] as stored, without alpha. A palette's colours are looked up, unless `as_indices`."""
        with reading(self.path, "an image"):
            if self.pages:
                from runner.data.tiff import page_samples

                planes = [page_samples(self.path, page) for page in self.pages]
                return upright(np.concatenate(planes, axis=2), self.orientation)
            with _open(self.path) as image:
                is_plain = image.mode in ("L", "RGB", "I", "I;16") or (as_indices and image.mode == "P")
                plain = image if is_plain else image.convert("L" if image.mode in GRAY_MODES else "RGB")
                return upright(np.atleast_3d(np.asarray(plain)), self.orientation)


def read_pictures(path: Path, spec: InputSpec) -> list[Picture]:
    """What the file holds, whatever its name says: one picture, or the pages of a TIFF."""
    with reading(path, "an image"):
        if _signature(path) in _TIFF_SIGNATURES:
            from runner.data.tiff import read_headers

            return [_picture(path, **header) for header in read_headers(path, spec)]
        with _open(path) as image:
            if getattr(image, "is_animated", False):
                raise ConfigError("it is an animation; save its frames as separate images")
            gray = image.mode in GRAY_MODES or _raw_mode(image) == "LA;16B"
            channels = (1 if gray else 3) + (spec.alpha == "keep" and image.has_transparency_data)
            palette = bytes(image.palette.palette) if image.mode == "P" and image.palette else None
            is_bytes = image.format in ("JPEG", "PNG") and image.mode in ("L", "RGB") and ";" not in _raw_mode(image)
            details = {"palette": palette, "is_bytes": is_bytes and not image.has_transparency_data}
            return [_picture(path, (image.height, image.width, channels), _orientation(image), **details)]


def _picture(path: Path, stored: ExampleShape, orientation: Any, **details: Any) -> Picture:
    height, width, channels = stored
    require_pixels((height, width), "it")
    require_memory(height * width * (channels + 1) * 8, "decoding it", "cut it into smaller images")
    orientation = int(orientation) if orientation in range(1, 9) else 1
    return Picture(path, (width, height, channels) if orientation > 4 else stored, orientation, **details)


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
    raise ConfigError(f"it is not a PNG, JPEG, TIFF, BMP, WebP or PPM image: it starts with {signature!r}")


def _raw_mode(image: ImageFile.ImageFile) -> str:
    return str(image.tile[0][3]) if image.format == "PNG" else ""


def _decode_plain(path: Path, image: ImageFile.ImageFile, dtype: np.dtype, alpha: Alpha) -> np.ndarray:
    """Pillow cuts 16-bit colour to 8 bits, and rounds a PPM file's other depths to 8 or 16."""
    if ";16" in _raw_mode(image):
        import imagecodecs

        return from_samples(imagecodecs.png_decode(path.read_bytes()), dtype, alpha)
    if image.format == "PPM" and image.tile[0][0] == "ppm":
        _, _, start, (*_, white) = cast(Any, image.tile[0])
        shape = (image.height, image.width, len(image.getbands()))
        samples = np.fromfile(path, ">u2" if white > 255 else "u1", math.prod(shape), offset=start)
        if samples.size < math.prod(shape):
            raise ConfigError("it is truncated")
        return scaled(samples.reshape(shape), white, dtype)
    return from_pillow(image, dtype, alpha)
