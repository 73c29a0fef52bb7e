"""From decoded samples to what a viewer shows: upright, in [0, 1], and over white where transparent."""

import io

import numpy as np
from PIL import Image

from runner.config.input import Alpha
from runner.data.examples import scaled, white_of

GRAY_MODES = ("1", "L", "LA", "I", "I;16")


def from_pillow(image: Image.Image, dtype: np.dtype, alpha: Alpha) -> np.ndarray:
    if image.mode == "I":  # A 16-bit PGM.
        return from_samples(np.asarray(image).astype(np.uint16), dtype, alpha)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks, screen = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, inks, screen, outputMode="RGB") or image
    mode = ("L" if image.mode in GRAY_MODES else "RGB") + ("A" if image.has_transparency_data else "")
    return from_samples(np.asarray(image if image.mode == mode else image.convert(mode)), dtype, alpha)


def from_samples(samples: np.ndarray, dtype: np.dtype, alpha: Alpha) -> np.ndarray:
    """Grey or RGB samples, each with or without alpha."""
    values = scaled(np.atleast_3d(samples), white_of(samples.dtype), dtype)
    return over_white(values[..., :-1], values[..., -1:]) if values.shape[2] in (2, 4) and alpha == "white" else values


def over_white(colour: np.ndarray, alpha: np.ndarray, *, premultiplied: bool = False) -> np.ndarray:
    return (colour if premultiplied else colour * alpha) + (1 - alpha)


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """EXIF's orientations: 5 to 8 are 1 to 4 after a transpose."""
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return np.flip(values, ((), (1,), (0, 1), (0,))[(orientation - 1) % 4])
