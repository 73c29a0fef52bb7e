"""Masks: from the values or colours that are stored to class numbers."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from runner import limits
from runner.data.dataset import Part
from runner.data.examples import Examples, Run
from runner.data.labels import Classes
from runner.data.notes import Notes
from runner.data.targets import IGNORE, Hints, Targets
from runner.data.threads import map_ahead
from runner.errors import ConfigError
from runner.phrases import some

FEW_LEVELS = 64  # More grey levels or colours than this make a picture.
UNLABELLED = (255, 65535, -1, -100)  # What datasets and frameworks write where a cell has no class.
COLOUR = 2**32  # Added to a colour's 24 bits, to tell it from a grey level.
_SPARSE = 8  # Levels this far apart were chosen to be seen, and are not class numbers.


def codes_of(samples: np.ndarray) -> np.ndarray | None:
    """One whole number for each cell of [..., C]: its value, its colour or its one-hot channel. None if it has none."""
    if samples.dtype.kind == "f" and not (np.isfinite(samples) & (samples == np.floor(samples))).all():
        return None
    channels = samples.shape[-1]
    if channels == 1:
        return samples[..., 0] if samples.dtype.kind in "iu" else samples[..., 0].astype(np.int64)
    if samples.min() >= 0 and samples.max() <= 1 and (samples.sum(-1) == 1).all():
        return np.asarray(samples.argmax(-1))
    if channels != 3 or samples.dtype != np.uint8:
        return None
    red, green, blue = np.moveaxis(samples, -1, 0).astype(np.int64)
    return np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue))


def count_codes(codes: np.ndarray) -> Counter[int]:
    if codes.dtype == np.uint8:
        return Counter({code: count for code, count in enumerate(np.bincount(codes.ravel()).tolist()) if count})
    return Counter(dict(zip(*(found.tolist() for found in np.unique(codes, return_counts=True)), strict=True)))


def is_blurred_binary(counts: Counter[int]) -> bool:
    """Black and white with the greys between them that JPEG or smooth resizing leaves."""
    if min(counts) < 0 or max(counts) > 255 or sum(128 <= code < 255 for code in counts) < 4:
        return False
    return sum(count for code, count in counts.items() if not 32 <= code < 224) > 0.8 * counts.total()


class MaskExamples(Examples):
    def __init__(self, stored: Examples, numbers: dict[int, int]) -> None:
        self._stored, self.count, self.slow = stored, stored.count, stored.slow
        self._codes = np.array(sorted(numbers))
        self._numbers = np.array([numbers[code] for code in sorted(numbers)], np.int32)

    def read(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        codes = np.stack([_codes(self._stored, index) for index in indices])
        return self._numbers.take(self._codes.searchsorted(codes), mode="clip")[..., None]

    def runs(self, indices: Sequence[int]) -> list[Run]:
        return [((*shape[:-1], 1), count) for shape, count in self._stored.runs(indices)]

    def place(self, index: int) -> str | None:
        return self._stored.place(index)


def mask_targets(parts: Sequence[Part], hints: Hints, notes: Notes) -> list[Targets]:
    """Reads every mask once, as only their cells say which classes there are."""
    counts = Counter[int]()
    for part in parts:
        counts += _count_part(part)
    numbers, names = _number_codes(counts, hints, notes, are_indices=all(part.examples.is_indexed for part in parts))
    classes = max(*numbers.values(), 1) + 1
    if hints.classes and len(hints.classes) < classes:
        raise ConfigError(
            f"input.classes has {len(hints.classes)} names, but the masks' classes go up to {classes - 1}"
        )
    names = hints.classes or names
    classes = len(names) if names else classes
    return [Targets("mask", MaskExamples(part.examples, numbers), part.indices, names, classes) for part in parts]


def _codes(examples: Examples, index: int) -> np.ndarray:
    if (codes := codes_of(examples.samples(index))) is None:
        raise ConfigError(
            f"the target {examples.called(index)} is not a mask: it holds no class number or colour for each cell; "
            "for an image, set train.loss to mse or l1"
        )
    return codes


def _count_part(part: Part) -> Counter[int]:
    def count(index: int) -> Counter[int]:
        return count_codes(_codes(part.examples, index))

    counts = Counter[int]()
    each = map_ahead(count, part.indices, 0) if part.examples.slow else map(count, part.indices)
    for index, found in zip(part.indices, each, strict=True):
        counts.update(found)
        if len(counts) > FEW_LEVELS and max(counts) >= COLOUR:
            raise ConfigError(
                f"with {part.examples.called(index)} the masks have more than {FEW_LEVELS} colours, as JPEG or smooth "
                "resizing leaves; save them as PNG with one colour a class or, for images, set train.loss to mse or l1"
            )
    return counts


def _number_codes(
    counts: Counter[int], hints: Hints, notes: Notes, *, are_indices: bool
) -> tuple[dict[int, int], Classes]:
    """The class of each code, and the classes' names if the codes are not their numbers."""
    if not are_indices and hints.ignore is None and is_blurred_binary(counts):
        notes.add("the masks are black and white with some grey: cells from 128 up are class 1")
        return {code: int(code >= 128) for code in counts}, None
    given = [] if hints.ignore is None or hints.ignore is False else [hints.ignore]
    codes = sorted(code for code in counts if code not in given)
    plain = [code for code in codes if hints.ignore is not None or code not in UNLABELLED]
    levels, top = [code for code in codes if code >= 0], max(plain, default=0)
    is_listed = len(hints.classes or ()) > max(top, 2)
    names = None
    if not is_listed and levels in ([0, 255], [255], [0, 65535], [65535]):
        numbers = {code: int(code > 0) for code in levels}
    elif top >= COLOUR or (not (are_indices or is_listed) and top >= max(FEW_LEVELS, _SPARSE * len(levels))):
        are_colours = top >= COLOUR
        levels.sort(key=_rgb)
        numbers = {code: number for number, code in enumerate(levels)}
        names = [f"#{_rgb(code):06x}" if are_colours else str(code) for code in levels]
        notes.add(f"the masks' {'colours' if are_colours else 'grey levels'} are classes from 0: {some(names, 12)}")
    else:
        numbers = {code: code for code in codes if code in plain or 0 < code <= top + 1}
    if wrong := [number for number in numbers.values() if not 0 <= number < limits.CLASSES]:
        raise ConfigError(f"the masks hold {wrong[0]}, which is not a class; set input.ignore if it marks no class")
    if not numbers:
        raise ConfigError("every cell of the masks is ignored; check input.ignore")
    if ignored := sorted(counts.keys() - numbers.keys()):
        share = sum(counts[code] for code in ignored) / counts.total()
        notes.add(f"mask cells of {some(ignored)} are ignored: {share:.1%} of them; input.ignore chooses the value")
    return numbers | dict.fromkeys(ignored, IGNORE), names


def _rgb(code: int) -> int:
    return code - COLOUR if code >= COLOUR else code * 0x010101
