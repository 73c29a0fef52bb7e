"""A run's saved output: where it is, and whether it is intact."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runner.record.damage import DamagedError
from runner.record.record import Record

OUTPUT = "output.npy"
PER_INPUT = "output"  # Inputs of different sizes each go to output/STEM.npy.


def output_files(folder: Path, names: Sequence[str] | None = None) -> list[Path]:
    """In the order of the input if its `names` are given. Empty if the run saved no output."""
    if (folder / OUTPUT).exists():
        return [folder / OUTPUT]
    found = sorted((folder / PER_INPUT).glob("*.npy"))
    return [folder / PER_INPUT / f"{name}.npy" for name in names] if found and names else found


def is_intact(files: Sequence[Path], record: Record) -> bool:
    """Whether the files hold the values that the record describes."""
    digest, shape = hashlib.sha256(), record["output"]["shape"]
    try:
        for path in files:
            values = np.load(path, mmap_mode="r")
            digest.update(np.ascontiguousarray(values).data)
            if values.dtype != record["output"]["dtype"] or (path.name == OUTPUT and list(values.shape) != shape):
                return False
    except (OSError, ValueError, EOFError):
        return False
    return bool(digest.hexdigest() == record["output"]["sha256"])


def output_damage(folder: Path, record: Record) -> DamagedError | None:
    """Of a completed run. None also if it saved no output."""
    files = output_files(folder)
    if files == [folder / OUTPUT]:
        return None if is_intact(files, record) else DamagedError(files[0], "it does not match its record's SHA-256")
    # The hash of several files follows the order of the input, which only the input can tell.
    return next((DamagedError(path, "it is not a whole npy file") for path in files if not _opens(path)), None)


def _opens(path: Path) -> bool:
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


def same_output(one: Record, other: Record) -> bool:
    ours, theirs = one["output"], other["output"]
    return (ours["sha256"], ours["shape"]) == (theirs["sha256"], theirs["shape"])
