"""The files that a job reads: their hashes, and copies of the small ones in its folder."""

import glob
import hashlib
import os
import sys
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from runner.atomic import write_atomic
from runner.data.inputs import Input
from runner.errors import ConfigError
from runner.graph.nodes import Node
from runner.record.fields import FileEntry
from runner.record.paths import named_paths
from runner.runtime.job_cache import JobCache

COPIES = "files"
# Of all the files that one path in the config stands for.
SMALL_BYTES = 8 * 2**20
SMALL_COUNT = 200

Entry = FileEntry


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_hash(code: Any) -> str | None:
    """Of the module that defines a user's layer or loss; None for one typed into a notebook."""
    file = getattr(sys.modules.get(code.__module__), "__file__", None)
    return hash_file(Path(file)) if file and Path(file).is_file() else None


def files_read(
    config: dict[str, Any], nodes: Sequence[Node], source: Input, weights: Path | None, cache: JobCache
) -> list[Entry]:
    """`source` is how the config names the file, and `name` is the file's place below that."""
    groups = {_as_named(node, path): [path] for node in nodes for path in map(Path, node.layer.files())}
    if weights:
        groups[config["weights"]] = [weights]
    settings, targets = config["input"], set(source.target_files)
    for path in source.files:
        key = "target" if path in targets else "classes" if str(path) == settings["classes"] else "source"
        groups.setdefault(settings[key], []).append(path)
    own = named_paths(config)
    return [entry for named, paths in groups.items() for entry in _steady_entries(named, paths, own, cache)]


def _as_named(node: Node, path: Path) -> str:
    """As the layer's settings spell it. A relative path stays so: from another folder, it is still this source."""
    if not path.is_file():
        raise ConfigError(f"{node.where}: it reads {path}, which is not a file as seen from {Path.cwd()}")
    spellings = (Path(value) for _, value in node.layer if isinstance(value, str | Path))
    return str(next((value for value in spellings if os.path.realpath(value) == os.path.realpath(path)), path))


def _steady_entries(source: str, paths: Sequence[Path], own: Sequence[str], cache: JobCache) -> list[Entry]:
    """Hashed once for all the jobs of a sweep, which must all read the same content."""
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]
    read = partial(_entries, source, paths, source in own)
    first_stamps, entries = cache.get("files", (source, *paths), lambda: (stamps, read()))
    if stamps != first_stamps:
        require_unchanged(entries, read(), {})
    return entries


def _entries(source: str, paths: Sequence[Path], is_users: bool) -> list[Entry]:
    """A file from the hub is not copied: every installation finds it by name."""
    sizes = [path.stat().st_size for path in paths]
    is_copied = is_users and len(paths) <= SMALL_COUNT and sum(sizes) <= SMALL_BYTES
    anchor = _anchor(source) if is_users else None
    entries: list[Entry] = []
    for path, size in zip(paths, sizes, strict=True):
        name = Path(os.path.relpath(path, anchor)).as_posix() if anchor else path.name
        copy = f"{_copy_folder(source)}/{name}" if is_copied and ".." not in name.split("/") else None
        where, digest = str(path.absolute()), hash_file(path)
        entries.append(Entry(path=where, sha256=digest, bytes=size, source=source, name=name, copy=copy))
    return entries


def _anchor(source: str) -> Path:
    """The folder that holds what `source` names."""
    parents = Path(source).parents
    return next(parent for parent in parents if not glob.has_magic(str(parent)) or parent.is_dir())


def _copy_folder(source: str) -> str:
    return f"{COPIES}/{hashlib.sha256(os.fsencode(source)).hexdigest()[:8]}"


def copy_small_files(entries: Sequence[Entry], folder: Path, earlier: dict[str, Path]) -> None:
    """`earlier` has a copy for each hash already stored: the jobs of a sweep link to it and take no more room."""
    for entry in entries:
        if entry["copy"] and not (target := folder / entry["copy"]).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                target.hardlink_to(earlier[entry["sha256"]])
            except (KeyError, OSError):
                write_atomic(target, Path(entry["path"]).read_bytes())
                earlier[entry["sha256"]] = target


def stored_source(source: str, entries: Sequence[Entry], folder: Path) -> str:
    """`source` as it reads from the copies in a run's folder, or itself if it has none."""
    own = [entry for entry in entries if entry["source"] == source]
    if not own or not all(entry["copy"] and (folder / entry["copy"]).is_file() for entry in own):
        return source
    # A name is relative to the anchor, so its depth says how much of the source lies below the anchor.
    depth = len(Path(source).parts) - (len(Path(own[0]["path"]).parts) - len(Path(own[0]["name"]).parts))
    below = Path(*Path(source).parts[-depth:])
    home = folder.absolute() / _copy_folder(source)
    return str(home / below if (home / below).exists() else glob.escape(str(home)) / below)


def _made_absolute(recorded: Sequence[Entry], current: Sequence[Entry]) -> dict[str, str]:
    """Some format 1 records hold a custom layer's relative path as the absolute one that it was at the time."""
    relative = [entry["source"] for entry in current if Path(entry["source"]).name == entry["name"]]
    old = {entry["source"] for entry in recorded}
    return {source: path for path in relative if path not in old for source in old if source.endswith(os.sep + path)}


def require_unchanged(recorded: Sequence[Entry], current: Sequence[Entry], moved: Mapping[str, str]) -> None:
    """Compares the files of each source that both runs read. `moved` has the new name of an old source."""
    still_read = {entry["source"] for entry in current}
    moved = {**_made_absolute(recorded, current), **moved}
    before = {(moved.get(entry["source"], entry["source"]), entry["name"]): entry for entry in recorded}
    after = {(entry["source"], entry["name"]): entry for entry in current}
    read_before = {source for source, _ in before}
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if key[0] not in still_read or key[0] not in read_before:
            continue
        if old and not new:
            raise ConfigError(f"{old['path']} was read by the recorded run, and is gone")
        if new and not old:
            raise ConfigError(f"{new['path']} has been added since the recorded run")
        if old and new and old["sha256"] != new["sha256"]:
            raise ConfigError(
                f"{new['path']} has changed since the recorded run "
                f"(SHA-256 {new['sha256'][:12]}, was {old['sha256'][:12]})"
            )
