"""A list of image files as examples: pictures, or volumes whose slices they are."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np

from runner.config.input import InputSpec, spatial_axes
from runner.data.examples import Examples, ExampleShape, Run
from runner.data.images import Picture, read_pictures
from runner.data.notes import Notes
from runner.data.transforms import is_normalised_as_rgb, to_gray
from runner.errors import ConfigError, dims
from runner.memory import require_memory
from runner.phrases import some

_STEM_BYTES = 200  # File systems allow 255, and outputs add to the stem.
_SAMPLED_BYTES = 4096


class ImageExamples(Examples):
    """All have the same channels, so that one set of weights fits them: grey images among colour ones become RGB."""

    slow = True

    def __init__(self, paths: Sequence[Path], spec: InputSpec, notes: Notes) -> None:
        pictures = [picture for path in paths for picture in read_pictures(path, spec)]
        self._spec, self._channels = spec, _common_channels(pictures, spec)
        self._are_volumes = spatial_axes(spec.layout) == "dhw"
        self.stacks = _volumes(pictures) if self._are_volumes else [[picture] for picture in pictures]
        self.count = len(self.stacks)
        self.is_scaled = all(picture.is_scaled for picture in pictures)
        # An optimiser gives each file a palette of its own, and then only the colours mean anything.
        palettes = {picture.palette or b"" for picture in pictures}
        self.is_indexed = b"" not in palettes and all(map(max(palettes, key=len).startswith, palettes))
        self._names = _unique_names(list(map(_place, self.stacks)))
        for remark in dict.fromkeys(remark for picture in pictures for remark in picture.remarks):
            files = dict.fromkeys(picture.path.name for picture in pictures if remark in picture.remarks)
            notes.add(f"{some(list(files))}: {remark}")

    def read(self, indices: np.ndarray, dtype: np.dtype) -> np.ndarray:
        images = [self._decode(picture, dtype) for index in indices for picture in self.stacks[index]]
        values = images[0][None] if len(images) == 1 else np.stack(images)
        return values.reshape(len(indices), *self._shape(indices[0]))

    def read_unscaled(self, index: int, dtype: np.dtype) -> tuple[np.ndarray, float]:
        first = self.stacks[index][0]
        if self._are_volumes or not first.is_bytes or first.shape[2] != self._channels:
            return super().read_unscaled(index, dtype)
        return self.samples(index), 255

    def samples(self, index: int) -> np.ndarray:
        slices = [_checked(picture, picture.samples(as_indices=self.is_indexed)) for picture in self.stacks[index]]
        return np.stack(slices) if self._are_volumes else slices[0]

    def runs(self, indices: Sequence[int]) -> list[Run]:
        return [(shape, len(list(run))) for shape, run in itertools.groupby(map(self._shape, indices))]

    def names(self, indices: Sequence[int]) -> list[str]:
        return [self._names[index] for index in indices]

    def place(self, index: int) -> str:
        return str(_place(self.stacks[index]))

    def contents(self, index: int) -> bytes:
        return b"".join(
            picture.decode(np.dtype(np.float32), self._spec).tobytes()
            if picture.shares_file
            else picture.path.read_bytes()
            for picture in self.stacks[index]
        )

    def sketches(self) -> list[Callable[[int], Hashable]]:
        def size(index: int) -> Hashable:
            first = self.stacks[index][0]
            return first.shape, first.pages, first.path.stat().st_size

        def middle(index: int) -> bytes:
            with self.stacks[index][0].path.open("rb") as file:
                file.seek(file.seek(0, os.SEEK_END) // 2)
                return file.read(_SAMPLED_BYTES)

        return [size, middle]

    def _shape(self, index: int) -> ExampleShape:
        stack = self.stacks[index]
        return (*[len(stack)] * self._are_volumes, *stack[0].shape[:2], self._channels)

    def _decode(self, picture: Picture, dtype: np.dtype) -> np.ndarray:
        values = _checked(picture, picture.decode(dtype, self._spec, gray=self._channels == 1))
        if values.shape[2] == self._channels:
            return values
        return to_gray(values) if self._channels == 1 else values.repeat(self._channels, axis=2)


def _checked(picture: Picture, values: np.ndarray) -> np.ndarray:
    if values.shape[:2] != picture.shape[:2]:
        raise ConfigError(f"{picture.path}: the image changed while it was being read")
    return values


def _common_channels(pictures: Sequence[Picture], spec: InputSpec) -> int:
    by_channels = {picture.shape[2]: picture.path for picture in pictures}
    if by_channels.keys() <= {1, 3}:
        return 1 if spec.gray else 3 if is_normalised_as_rgb(spec) else max(by_channels)
    if len(by_channels) > 1:
        found = " and ".join(f"{channels} in {path}" for channels, path in by_channels.items())
        raise ConfigError(f"the images differ in their number of channels: {found}")
    return pictures[0].shape[2]


def _volumes(pictures: Sequence[Picture]) -> list[list[Picture]]:
    """A file of several pages holds its own volumes. Files of one picture make a volume with those in their folder."""
    volumes: dict[Hashable, list[Picture]] = {}
    for picture in pictures:
        key = (picture.path, picture.volume) if picture.shares_file else picture.path.parent
        volumes.setdefault(key, []).append(picture)
    for first, *others in volumes.values():
        if odd := next((other for other in others if other.shape[:2] != first.shape[:2]), None):
            raise ConfigError(
                f"the slices of a volume should have one size, but {first.path} has one of {dims(first.shape[:2])} "
                f"and {odd.path} has one of {dims(odd.shape[:2])}"
            )
        size = (len(others) + 1) * int(np.prod(first.shape)) * 8
        require_memory(size, f"the volume that starts at {first.path}", "cut it into smaller ones")
    return list(volumes.values())


def _place(stack: Sequence[Picture]) -> Path:
    """An example's file, or its folder if it takes several."""
    return stack[0].path if stack[0].path == stack[-1].path else stack[0].path.absolute().parent


def _unique_names(sources: Sequence[Path]) -> list[str]:
    """Each file's stem. Files that share one add their folder or suffix, and pages their number."""
    pages = Counter(sources)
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
