"""Small datasets that are made on the spot, so that the shipped experiments need no download."""

import numpy as np

from runner.data import ASSETS
from runner.data.dataset import Dataset, Part
from runner.data.examples import ArrayExamples
from runner.data.targets import Targets

_SHAPES = ("background", "disc", "square", "triangle")
_SIDE = 32
_PICTURES = 600


def shapes() -> Dataset:
    """Noisy grey pictures of three shapes each, and their masks. Only its outline tells a shape's class."""
    rng = np.random.default_rng(0)
    masks = np.zeros((_PICTURES, _SIDE, _SIDE), np.uint8)
    images = np.zeros(masks.shape) + rng.uniform(0.1, 0.3, (_PICTURES, 1, 1))
    rows, columns = np.ogrid[:_SIDE, :_SIDE]
    for _ in range(3):
        row, column = rng.uniform(4, _SIDE - 5, (2, _PICTURES, 1, 1))
        radius, level = rng.uniform(3.5, 6.5, row.shape), rng.uniform(0.5, 0.9, row.shape)
        down, across, kind = rows - row, abs(columns - column), rng.integers(1, len(_SHAPES), row.shape)
        outlines = [np.hypot(down, across), np.maximum(abs(down), across), np.maximum(down, 2 * across - down)]
        inside = np.choose(kind - 1, outlines) < radius
        masks, images = np.where(inside, kind, masks), np.where(inside, level, images)
    images += rng.normal(0, 0.05, images.shape)
    pixels = np.rint(255 * images.clip(0, 1)).astype(np.uint8)[..., None]
    targets = Targets("mask", ArrayExamples(lambda: masks[..., None]), range(_PICTURES))
    return Dataset(Part.of_arrays(lambda: pixels, targets)).named(_SHAPES).with_held_out()


def patches() -> Dataset:
    """The sample photograph, cut into 256 pieces that do not overlap."""
    from PIL import Image

    with Image.open(ASSETS / "sample.png") as image:
        photo = np.asarray(image)
    pieces = photo.reshape(-1, _SIDE, photo.shape[1] // _SIDE, _SIDE).swapaxes(1, 2).reshape(-1, _SIDE, _SIDE, 1)
    return Dataset(Part.of_arrays(lambda: pieces))


GENERATED = {"toy_shapes": shapes, "sample_patches": patches}
