"""Matrix files: text tables, npy and npz. Nothing is ever unpickled."""

import math
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from runner.data.cells import read_lines
from runner.data.guards import reading
from runner.data.notes import Notes
from runner.data.tables import TABLE_SUFFIXES, parse_table
from runner.errors import ConfigError, brief, offer
from runner.memory import require_memory

ARRAY_SUFFIXES = (*TABLE_SUFFIXES, ".npy", ".npz")


def read_array(path: Path) -> np.ndarray:
    """The values of a matrix file. Those of an npy file are mapped, not loaded."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return map_npy(path)
    with reading(path, "a matrix"):
        if suffix == ".npz":
            return pick_array(read_archive(path))
        if suffix in TABLE_SUFFIXES:
            return parse_table(read_lines(path), None, Notes()).values
        raise ConfigError(f"a matrix file should end in one of {', '.join(ARRAY_SUFFIXES)}")


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Every array of an npz file, all of which must hold numbers."""
    with reading(path, "an npz file"):
        return {name: numeric(array, name) for name, array in read_archive(path).items()}


def read_archive(path: Path) -> dict[str, np.ndarray]:
    """Every array of an npz file, text included."""
    with reading(path, "an npz file"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        if not members:
            raise ConfigError("it holds no NumPy arrays")
        require_memory(sum(member.file_size for member in members), "unpacking it", "npy files stream at any size")
        arrays = {}
        for member in members:
            with archive.open(member) as file:
                _read_header(file, member.file_size)
                file.seek(0)
                arrays[member.filename.removesuffix(".npy")] = npy.read_array(file, allow_pickle=False)
        return arrays


def map_npy(path: Path, *, any_type: bool = False) -> np.ndarray:
    with reading(path, "an npy file"), path.open("rb") as file:
        shape, by_column, dtype = _read_header(file, path.stat().st_size)
        array = np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if by_column else "C"))
        return array if any_type else numeric(array)


def pick_array(arrays: dict[str, np.ndarray], key: str | None = None) -> np.ndarray:
    if key is None and len(arrays) > 1:
        raise ConfigError(
            f"it holds several arrays, {brief(list(arrays))}; save one alone or, for an input, name it in input.key"
        )
    key = next(iter(arrays)) if key is None else key
    if key not in arrays:
        raise ConfigError(f"it holds no array {brief(key)}; {offer(key, arrays)}")
    return numeric(arrays[key], key)


def numeric(array: np.ndarray, name: str = "it") -> np.ndarray:
    if not np.can_cast(array.dtype, np.longdouble):
        raise ConfigError(f"{name} holds {array.dtype} values, not real numbers")
    if not array.size:
        raise ConfigError(f"{name} is empty: its shape is {list(array.shape)}")
    return array


def _read_header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Checks the header against the `size` of the file, so that a false one allocates nothing."""
    major, _ = npy.read_magic(file)
    shape, by_column, dtype = (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise ConfigError("it holds pickled Python objects, which are never loaded; save an array of numbers")
    wanted, found = math.prod(shape) * dtype.itemsize, size - file.tell()
    if wanted != found:
        fault = "it is truncated" if found < wanted else "it holds more than one array, or is damaged"
        raise ConfigError(f"{fault}: shape {list(shape)} takes {wanted:,} bytes, and there are {found:,}")
    return shape, by_column, dtype
