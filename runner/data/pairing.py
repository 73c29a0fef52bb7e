"""Which target file belongs to which input file."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from runner.errors import ConfigError
from runner.phrases import some

Words: TypeAlias = tuple[str, ...]


def words_of(name: str) -> Words:
    """trainImages_007 is train, images and 7."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return tuple(re.sub(r"^0+(?=\d)", "", word) for word in words)


def pair_files(inputs: Sequence[Path], targets: Sequence[Path]) -> list[int]:
    """For each input, the place of its target. Names match but for what most on one side share, such as `_mask`."""
    theirs = _spellings(targets)
    options = [(ours, keys) for ours in _spellings(inputs) for keys in theirs]
    ours, keys = max(options, key=lambda option: len(_unique(option[0]) & _unique(option[1])))
    places: dict[Words, list[int]] = {}
    for place, key in enumerate(keys):
        places.setdefault(key, []).append(place)
    if missing := [path for path, key in zip(inputs, ours, strict=True) if key not in places]:
        raise ConfigError(
            f"there is no target for {some(missing)}; a target is named as its input is, "
            f"perhaps with an ending such as _mask, and those found are {some([path.name for path in targets])}"
        )
    for paths, found, what in ((targets, keys, "targets of one input"), (inputs, ours, "inputs of one target")):
        [(key, count)] = Counter(found).most_common(1)
        if count > 1:
            alike = [path for path, other in zip(paths, found, strict=True) if other == key]
            raise ConfigError(f"{some(alike)} are all {what}; keep one, or choose with a glob in input.target")
    if extra := sorted(places[key][0] for key in places.keys() - set(ours)):
        raise ConfigError(f"there is no input for the target {some([targets[place] for place in extra])}")
    return [places[key][0] for key in ours]


def _unique(keys: Sequence[Words]) -> set[Words]:
    return {key for key, count in Counter(keys).items() if count == 1}


def _spellings(paths: Sequence[Path]) -> list[list[Words]]:
    """Ways to name the files, the most exact first. Their folders count only if stems repeat."""
    stems = [words_of(path.stem) for path in paths]
    ends = _without_shared(stems, -1)
    found: list[list[Words]] = [
        [(path.stem,) for path in paths],
        stems,
        ends,
        _without_shared(stems, 0),
        _without_shared(ends, 0),
    ]
    if len(set(stems)) < len(stems):
        folders = [words_of(str(path.parent)) for path in paths]
        shared = set.intersection(*map(set, set(folders)))
        folders = [tuple(word for word in folder if word not in shared) for folder in folders]
        found += [[folder + stem for folder, stem in zip(folders, keys, strict=True)] for keys in found]
        found.append(folders)
    return found


def _without_shared(names: Sequence[Words], end: int) -> list[Words]:
    """Strips the words that most names have at that end. A number goes only if all have it."""
    names = list(names)
    while words := Counter(name[end] for name in names if len(name) > 1):
        [(word, count)] = words.most_common(1)
        if count < len(names) and (word.isdigit() or 2 * count <= len(names)):
            break
        rest = slice(1, None) if end == 0 else slice(-1)
        names = [name[rest] if len(name) > 1 and name[end] == word else name for name in names]
    return names
