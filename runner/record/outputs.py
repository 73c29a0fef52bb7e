"""The arrays that a run saves, written as they come."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from runner.data.inputs import Input
from runner.record.saved_output import PER_INPUT

LAYERS = "layers"


class Outputs:
    """A file gets its name once it is whole. It is written, not mapped: a full disk kills a process that maps it."""

    def __init__(self, source: Input, folder: Path, *, saves_output: bool) -> None:
        self._source, self._folder, self._saves_output = source, folder, saves_output
        self._unfinished: set[Path] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for path in self._unfinished:
            _partial(path).unlink(missing_ok=True)  # On a full disk, this makes room for the record to say so.

    def add(self, start: int, output: np.ndarray, layers: Mapping[str, np.ndarray]) -> None:
        if self._saves_output:
            self.save(PER_INPUT, start, output)
        for name, values in layers.items():
            self.save(f"{LAYERS}/{name}", start, values)

    def save(self, stem: str, start: int, values: np.ndarray) -> None:
        """Appends to STEM.npy. Inputs of different sizes each go to a file of their own in the folder STEM."""
        source = self._source
        if len(source.shapes) > 1 and source.names:
            self._append(self._folder / stem / f"{source.names[start]}.npy", values, 0, len(values))
        else:
            self._append(self._folder / f"{stem}.npy", values, start, source.count)

    def _append(self, path: Path, values: np.ndarray, start: int, count: int) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._unfinished.add(path)
        with _partial(path).open("ab" if start else "wb") as file:
            if not start:
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": (count, *values.shape[1:])}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(values).data)
        if start + len(values) == count:
            _partial(path).replace(path)
            self._unfinished.remove(path)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")
