"""Safetensors files that carry their own checksum. Without one, zeros in the middle of a file read as weights."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

# In the metadata: the SHA-256 of the whole file, taken with this value blank.
_KEY, _BLANK = "convrunner_sha256", "0" * 64
_PREFIX = 8  # The bytes that give the length of the JSON header.


def with_checksum(tensors: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> bytes:
    """The content of the file. Equal tensors and metadata give equal bytes."""
    import safetensors.numpy

    content = safetensors.numpy.save(dict(tensors))
    end = _PREFIX + int.from_bytes(content[:_PREFIX], "little")
    # The library would write the metadata in a random order.
    header = json.dumps({"__metadata__": {_KEY: _BLANK, **metadata}} | json.loads(content[_PREFIX:end])).encode()
    header += b" " * (-len(header) % 8)
    header, values = len(header).to_bytes(_PREFIX, "little") + header, memoryview(content)[end:]
    digest = hashlib.sha256(header)
    digest.update(values)
    return header.replace(_BLANK.encode(), digest.hexdigest().encode(), 1) + values


def is_whole(path: Path) -> bool:
    """Whether the file opens as safetensors, and matches its checksum if it has one."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as opened:
            stated = (opened.metadata() or {}).get(_KEY)
        if stated is None:
            return True
        with path.open("rb") as file:
            length = file.read(_PREFIX)
            header = file.read(int.from_bytes(length, "little")).replace(stated.encode(), _BLANK.encode(), 1)
            return bool(hashlib.file_digest(file, lambda: hashlib.sha256(length + header)).hexdigest() == stated)
    except (safetensors.SafetensorError, OSError):
        return False
