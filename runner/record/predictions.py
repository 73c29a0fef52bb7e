"""What a model says of each example: a row of `predictions.csv`, or a mask."""

import colorsys
import re
from pathlib import Path

import numpy as np

from runner import limits
from runner.data.inputs import Input
from runner.record.pictures import picture_path
from runner.record.spreadsheet import csv_text
from runner.tasks.base import Columns, Task

PREDICTIONS = "predictions.csv"
MASKS = "masks"
_PALETTE_SIZE = 256  # Its last entry is for cells without a class, as in Pascal VOC.
_GOLDEN_TURN = 0.618  # Of the hue, which keeps neighbouring classes apart however many there are.


def write_predictions(folder: Path, columns: Columns, *, is_first: bool) -> None:
    """Adds the rows of one batch."""
    rows = [list(columns)] * is_first + list(map(list, zip(*columns.values(), strict=True)))
    mode = "w" if is_first else "a"
    with (folder / PREDICTIONS).open(mode, encoding="utf-8", newline="", errors="backslashreplace") as file:
        file.write(csv_text(rows))


def write_masks(folder: Path, source: Input, start: int, masks: np.ndarray, task: Task) -> None:
    """PNGs whose pixels are class numbers, and show as colours. Signals and volumes have none."""
    from PIL import Image

    planes = masks[..., None] if task.kind == "mask" else masks
    if planes.ndim != 4 or source.count * planes.shape[-1] > limits.PICTURES:
        return
    has_palette = task.kind != "mask" or task.classes.units < _PALETTE_SIZE
    palette = _palette(task.classes.of_outputs if task.kind == "mask" else [0, 1])
    (folder / MASKS).mkdir(exist_ok=True)
    for index, example in enumerate(planes.astype(np.uint8 if has_palette else np.uint16), start):
        for channel in range(example.shape[-1]):
            image = Image.fromarray(example[..., channel])
            if has_palette:
                image.putpalette(palette)
            image.save(picture_path(folder / MASKS, source, index, channel, example.shape[-1]))


def _palette(classes: list[str | int]) -> bytes:
    """A class that is named by its colour keeps it."""

    def colour(number: int, name: str | int) -> bytes:
        if re.fullmatch("#[0-9a-f]{6}", str(name)):
            return bytes.fromhex(str(name)[1:])
        return bytes(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.75, bool(number)))

    return b"".join(map(colour, range(_PALETTE_SIZE), classes)).ljust(3 * _PALETTE_SIZE, b"\xff")
