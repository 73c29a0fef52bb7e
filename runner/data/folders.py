"""Finding the pictures in a folder or behind a glob, and telling them from clutter."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from runner.data.notes import Notes

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".webp"),
    *(".pbm", ".pgm", ".pnm", ".ppm"),
)
UNREAD_SUFFIXES = (".avif", ".gif", ".heic", ".heif", ".jp2", ".jxl")  # Refused: they stand where a JPEG would.
_WORKING_SUFFIXES = (".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".hdr", ".nef", ".orf", ".psd", ".raf", ".tga")
_SYSTEM_FILES = ("._", "__MACOSX", "__pycache__", "@eaDir")  # Never the user's own pictures.
_THUMBNAILS = re.compile(r"[\W_]*(thumbs|thumbnails?|previews?)([\W_]*\d+(x\d+|px)?)?[\W_]*", re.IGNORECASE)
_ANNOTATIONS = ("masks", "labels", "annotations")
_ANNOTATED = "annotations of the pictures in images/"


def natural_order(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split(r"([0-9]{1,30})", str(name).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(name)


def is_picture(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + UNREAD_SUFFIXES)


def pictures_matching(pattern: str, notes: Notes) -> list[Path]:
    matches = map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    wanted = set(Path(pattern).parts)
    files = (path for path in matches if not any(part.startswith(_SYSTEM_FILES) for part in set(path.parts) - wanted))
    return _pictures_among(sorted((path for path in files if not path.is_dir()), key=natural_order), notes)


class Folder:
    """A folder of the source, listed when first asked. Subfolders named in `classes` are never clutter."""

    def __init__(self, path: Path, classes: Collection[str] = (), parent: "Folder | None" = None) -> None:
        self.path, self.name, self.parent, self._classes = path, path.name, parent, classes
        self.shown: str = f"{parent.shown}{self.name}/" if parent else ""  # Its place below the source.

    @cached_property
    def files(self) -> list[Path]:
        return [self.path / entry.name for entry in self._entries if not entry.is_dir()]

    @cached_property
    def children(self) -> list["Folder"]:
        """Without the folders of runs, whose pictures are results."""
        children = (Folder(self.path / entry.name, self._classes, self) for entry in self._entries if entry.is_dir())
        return [child for child in children if not child._is_run()]

    @cached_property
    def pictures(self) -> list[Path]:
        return _pictures_among(self.files, Notes())

    @cached_property
    def subfolders(self) -> list["Folder"]:
        """Those that hold pictures at some depth, and are not clutter."""
        return [child for child in self.children if child not in self._clutter and child._has_pictures]

    def walk(self, *, with_annotations: bool = False) -> Iterator["Folder"]:
        yield self
        annotations = [child for child, why in self._clutter.items() if with_annotations and why == _ANNOTATED]
        for subfolder in self.subfolders + annotations:
            yield from subfolder.walk(with_annotations=with_annotations)

    def pictures_below(self, notes: Notes) -> list[Path]:
        """At any depth, in natural order."""
        folders = list(self.walk())
        for folder in folders:
            folder.note_clutter(notes)
        pictures = [path for folder in folders for path in folder.pictures]
        return sorted(pictures, key=natural_order) if self.subfolders else pictures

    def note_clutter(self, notes: Notes, *, with_annotations: bool = True) -> None:
        _pictures_among(self.files, notes, self.shown)
        for child, reason in self._clutter.items():
            if with_annotations or reason != _ANNOTATED:
                notes.pass_over(child.shown, reason)
        for child in self.children:
            if child.is_followed and not child._has_pictures:
                child.note_clutter(notes)

    def _is_run(self) -> bool:
        names = {entry.name for entry in self._entries} if self.is_followed else set()
        return "jobs.jsonl" in names or {"config.yaml", "result.json"} <= names

    @cached_property
    def _entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.path) as entries:
            kept = (entry for entry in entries if not entry.name.startswith(_SYSTEM_FILES))
            return sorted(kept, key=lambda entry: natural_order(entry.name))

    @cached_property
    def _has_pictures(self) -> bool:
        return bool(self.pictures) or any(child._has_pictures for child in self.children if child.is_followed)

    @cached_property
    def is_followed(self) -> bool:
        """Whether it is visible, may be listed, and is not a link back to a folder that holds it."""
        above = self.parent if self.path.is_symlink() else None
        while above and not above.path.resolve().is_relative_to(self.path.resolve()):
            above = above.parent
        return not (self.name.startswith(".") or above) and os.access(self.path, os.R_OK | os.X_OK)

    @cached_property
    def _clutter(self) -> dict["Folder", str]:
        """Why each subfolder whose pictures are not examples is passed over."""
        clutter, names = {}, {child.name.lower() for child in self.children}
        for child in self.children:
            if not child.is_followed:
                if not child.name.startswith("."):
                    clutter[child] = "it may not be listed, or links back to a folder above it"
                elif any(is_picture(path.name) for path in child.path.glob("*")):
                    clutter[child] = "hidden"
            elif child.name not in self._classes and (len(names) > 1 or self.pictures):
                if _THUMBNAILS.fullmatch(child.name) and child._has_pictures:
                    clutter[child] = "thumbnails; if this is a class, list it with the others in input.classes"
                elif child.name.lower() in _ANNOTATIONS and "images" in names and child._has_pictures:
                    clutter[child] = _ANNOTATED
        return clutter


def _pictures_among(files: Iterable[Path], notes: Notes, place: str = "") -> list[Path]:
    pictures = []
    for path in files:
        name = path.name
        if name.lower().endswith(_WORKING_SUFFIXES):
            notes.pass_over(place + name, "pictures of this format are not read; convert them to PNG or TIFF")
        elif is_picture(name) and name.startswith("."):
            notes.pass_over(place + name, "hidden")
        elif is_picture(name):
            pictures.append(path)
    return pictures
