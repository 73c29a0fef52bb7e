"""A list of image files as examples."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from runner.config.input import InputSpec
from runner.data.examples import Examples, Run
from runner.data.images import Picture, read_pictures
from runner.data.transforms import to_gray
from runner.errors import ConfigError

_STEM_BYTES = 200  # File systems allow 255, and outputs add to the stem.
_SAMPLED_BYTES = 4096


class ImageExamples(Examples):
    """All have the same channels, so that one set of weights fits them: grey images among colour ones become RGB."""

    slow = True

    def __init__(self, paths: Sequence[Path], spec: InputSpec) -> None:
        self.pictures = [picture for path in paths for picture in read_pictures(path)]
        self.count = len(self.pictures)
        self._channels = _common_channels(self.pictures, spec)
        self.is_scaled = all(picture.is_scaled for picture in self.pictures)
        self._names = _unique_names(self.pictures)

    def read(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        images = [self._decode(self.pictures[index], dtype) for index in indices]
        return images[0][None] if len(images) == 1 else np.stack(images)

    def runs(self, indices: Sequence[int]) -> list[Run]:
        sizes = (self.pictures[index].shape[:2] for index in indices)
        return [((*size, self._channels), len(list(run))) for size, run in itertools.groupby(sizes)]

    def names(self, indices: Sequence[int]) -> list[str]:
        return [self._names[index] for index in indices]

    def fingerprints(self) -> list[Callable[[int], Hashable]]:
        def size(index: int) -> Hashable:
            picture = self.pictures[index]
            return picture.shape, picture.page, picture.path.stat().st_size

        def middle(index: int) -> bytes:
            with self.pictures[index].path.open("rb") as file:
                file.seek(file.seek(0, os.SEEK_END) // 2)
                return file.read(_SAMPLED_BYTES)

        def contents(index: int) -> bytes:
            picture = self.pictures[index]
            if picture.page is None:
                return picture.path.read_bytes()
            return picture.decode(np.dtype(np.float32)).tobytes()

        return [size, middle, contents]

    def _decode(self, picture: Picture, dtype: np.dtype) -> np.ndarray:
        values = picture.decode(dtype, gray=self._channels == 1)
        if values.shape[:2] != picture.shape[:2]:
            raise ConfigError(f"{picture.path}: the image changed while it was being read")
        if values.shape[2] == self._channels:
            return values
        return to_gray(values) if self._channels == 1 else values.repeat(self._channels, axis=2)


def _common_channels(pictures: Sequence[Picture], spec: InputSpec) -> int:
    by_channels = {picture.shape[2]: picture.path for picture in pictures}
    if by_channels.keys() <= {1, 3}:
        normalised_as_rgb = 3 in (len(spec.mean or ()), len(spec.std or ()))
        return 1 if spec.gray else 3 if normalised_as_rgb else max(by_channels)
    if len(by_channels) > 1:
        found = " and ".join(f"{channels} in {path}" for channels, path in by_channels.items())
        raise ConfigError(f"the images differ in their number of channels: {found}")
    return pictures[0].shape[2]


def _unique_names(pictures: Sequence[Picture]) -> list[str]:
    """Each file's stem. Files that share one add their folder or suffix, and pages their number."""
    pages = Counter(picture.path for picture in pictures)
    stems = Counter(path.stem.casefold() for path in pages)
    places = Counter((path.parent, path.stem.casefold()) for path in pages)
    names, taken, repeats = [], set(), Counter[str]()
    for path, count in pages.items():
        namesakes, in_its_folder = stems[path.stem.casefold()], places[path.parent, path.stem.casefold()]
        parts = [path.parent.name] * (namesakes > in_its_folder) + [path.stem] + [path.suffix[1:]] * (in_its_folder > 1)
        stem = os.fsencode("_".join(parts))[:_STEM_BYTES].decode(errors="ignore") or "image"
        for wanted in [stem] if count == 1 else (f"{stem}_{page + 1:0{len(str(count))}}" for page in range(count)):
            name = wanted
            while name.casefold() in taken:  # Some file systems ignore case.
                repeats[wanted] += 1
                name = f"{wanted}_{repeats[wanted] + 1}"
            taken.add(name.casefold())
            names.append(name)
    return names
