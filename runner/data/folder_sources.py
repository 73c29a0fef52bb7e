"""What a folder of pictures is: plain pictures, class folders, or splits of them."""

import statistics
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from runner.config.input import InputSpec
from runner.data.dataset import Dataset
from runner.data.file_tables import find_labels
from runner.data.folders import Folder
from runner.data.labels import Classes, name_key
from runner.data.notes import Notes, some_of
from runner.data.picture_sets import Listing, labelled_pictures, plain_pictures
from runner.data.splits import choose_splits, guess_splits, plain_role_of, role_of, splits_setting
from runner.errors import ConfigError

_NO_CLASS_NAMES = ("images", "image", "imgs", "img", "data", "unknown", "unlabelled", "unlabeled")
_ALSO_CLASSES = ("train", "valid")  # Beside bus and car, or beside invalid.
_MOST_STRAYS = 5
_AS_CLASSES = "if these folders are the classes, set input.splits=false"


@dataclass
class FolderReader:
    spec: InputSpec
    classes: Classes
    notes: Notes
    wants_labels: bool  # Then class folders win over any number of loose pictures beside them.

    def read(self, root: Folder) -> Dataset:
        named = [*(self.classes or ()), *(name.removesuffix("/") for name in (self.spec.splits or {}).values())]
        folder = self._unwrap(root, set(map(name_key, named)), self.wants_labels)
        if self._has_splits(folder):
            return self._choose(folder, self._split_folders(folder))
        if not self._is_loose(folder, self.wants_labels) and self._classes_have_splits(folder):
            return self._choose(folder, self._splits_in_classes(folder))
        if listing := self._listing(folder, self.wants_labels):
            return labelled_pictures({"train": listing}, self.spec, self.classes, self.notes)
        if not folder.pictures:
            raise ConfigError("; ".join(["it holds no images, IDX files or class folders", *self.notes.lines()]))
        for subfolder in folder.subfolders:
            self.notes.pass_over(subfolder.shown, "beside loose pictures; a glob such as 'FOLDER/**/*' takes them all")
        return plain_pictures(folder.pictures, self.spec, self.notes)

    def _unwrap(self, folder: Folder, known: Collection[str], wants_labels: bool) -> Folder:
        """Steps into a lone subfolder, as unzipping leaves one, unless it is a class. `known` has names that are."""
        folder.note_clutter(self.notes)
        if len(folder.subfolders) != 1 or self._is_loose(folder, wants_labels):
            return folder
        [only] = folder.subfolders
        is_class = self._is_loose(only, wants_labels) or not _has_named_folders(only)
        if name_key(only.name) in known or (is_class and not _names_no_class(only)):
            return folder
        self._pass_over_strays(folder)
        return self._unwrap(only, known, wants_labels)

    def _is_loose(self, folder: Folder, wants_labels: bool) -> bool:
        """Whether the folder's own pictures are the examples, rather than strays beside class folders."""
        if not folder.pictures or not folder.subfolders:
            return not folder.subfolders
        if not wants_labels and len(folder.pictures) > _MOST_STRAYS:
            return True
        classes = folder.subfolders
        while len(classes) == 1:
            classes = classes[0].subfolders
        if wants_labels or not classes:
            return not classes
        return len(folder.pictures) >= statistics.median(map(_size, classes))

    def _has_splits(self, folder: Folder) -> bool:
        """A name alone does not tell: train and test_tube are classes in well-known datasets."""
        if self.spec.splits is not None:
            return bool(self.spec.splits)
        named = [each for each in folder.subfolders if role_of(each.name)]
        many = 2 * len(named) >= len(folder.subfolders)
        sure = [each for each in named if many or plain_role_of(each.name)]
        if any(role_of(each.name) == "train" and _has_named_folders(each) for each in sure):
            return True
        roles = {role_of(each.name) for each in sure}
        return len(roles) > 1 and not self._is_loose(folder, self.wants_labels)

    def _split_folders(self, folder: Folder) -> dict[str, Listing | None]:
        """The labelled pictures of each subfolder that may be a split, by its name."""
        self._pass_over_strays(folder)
        given = {name.removesuffix("/").casefold() for name in (self.spec.splits or {}).values()}
        splits, known = {}, set(map(name_key, self.classes or ()))
        for each in sorted(folder.subfolders, key=lambda each: role_of(each.name) != "train"):
            inner = self._unwrap(each, known, wants_labels=True)
            is_named = each.name.casefold() in given or role_of(each.name)
            if is_named or not known.isdisjoint(_subfolder_keys(inner)):
                splits[f"{each.name}/"] = listing = self._listing(inner, True, known, each)
                known |= set(map(name_key, set(listing.labels.values()))) if listing else set()
            else:
                self.notes.pass_over(each.shown, "not a split; input.splits chooses them")
        return splits

    def _classes_have_splits(self, folder: Folder) -> bool:
        """As in cats/train and cats/test."""
        roles = [{plain_role_of(inner.name) for inner in each.subfolders} - {None} for each in folder.subfolders]
        return self.spec.splits is None and all("train" in found and len(found) > 1 for found in roles)

    def _splits_in_classes(self, folder: Folder) -> dict[str, Listing | None]:
        splits: dict[str, Listing] = {}
        for each in [folder, *folder.subfolders]:
            each.note_clutter(self.notes)
            self._pass_over_strays(each)
        for each in folder.subfolders:
            for inner in each.subfolders:
                name = f"*/{inner.name.lower()}/"
                listing = splits.setdefault(name, Listing(folder.shown + name, {}))
                listing.labels.update(dict.fromkeys(inner.pictures_below(self.notes), each.name))
        return dict(splits)

    def _choose(self, folder: Folder, splits: dict[str, Listing | None]) -> Dataset:
        labelled = {name: listing for name, listing in splits.items() if listing}
        if splits and not labelled:
            raise ConfigError(
                f"no class folders or table of labels were found for {some_of(list(splits))}; sort the pictures into a "
                f"folder for each class, or run without labels on {folder.path / list(splits)[-1]}; {_AS_CLASSES}"
            )
        sizes = {name: len(listing.labels) if listing else None for name, listing in splits.items()}
        chosen = choose_splits(sizes, self.spec, self.notes)
        listings = {role: labelled[name] for role, name in chosen.items()}
        return labelled_pictures(listings, self.spec, self.classes, self.notes)

    def _listing(
        self, folder: Folder, wants_labels: bool, known: Collection[str] = (), split: Folder | None = None
    ) -> Listing | None:
        """The pictures with their labels, from class folders or else a table. None if there are no labels."""
        if self._is_loose(folder, wants_labels) and _subfolder_keys(folder).isdisjoint(known):
            return find_labels(folder, split, self.spec, self.notes)
        self._pass_over_strays(folder)
        classes = self._class_folders(folder, may_be_splits=split is None)
        labels = {path: each.name for each in classes for path in each.pictures_below(self.notes)}
        return Listing(folder.shown or "all", labels)

    def _class_folders(self, folder: Folder, *, may_be_splits: bool) -> list[Folder]:
        classes, keys = [], _subfolder_keys(folder)
        for each in folder.subfolders:
            if self.spec.splits is False or each.name in (self.classes or ()):
                classes.append(each)
            elif len(_subfolder_keys(each) & keys) > 1:
                _require_copy(each, folder)
                self.notes.pass_over(each.shown, "a copy of the folders beside it")
            elif (
                may_be_splits and len(keys) > 2 and plain_role_of(each.name) and each.name.lower() not in _ALSO_CLASSES
            ):
                self.notes.pass_over(each.shown, f"a split without labels; {_AS_CLASSES}")
            else:
                classes.append(each)
        if may_be_splits and self.spec.splits is None and not self.classes:
            _require_distinct_contents(classes)
        return classes

    def _pass_over_strays(self, folder: Folder) -> None:
        for path in folder.pictures:
            reason = "in no class folder; a glob such as 'FOLDER/*' takes the loose pictures alone"
            self.notes.pass_over(folder.shown + path.name, reason)


def _names_no_class(folder: Folder) -> bool:
    repeats_parent = folder.parent is not None and folder.name.lower() == folder.parent.name.lower()
    return bool(folder.name.lower() in _NO_CLASS_NAMES or plain_role_of(folder.name) or repeats_parent)


def _has_named_folders(folder: Folder) -> bool:
    return len(folder.subfolders) > 1 or any(
        not _names_no_class(each) or _has_named_folders(each) for each in folder.subfolders
    )


def _size(folder: Folder) -> int:
    return sum(len(inner.pictures) for inner in folder.walk())


def _subfolder_keys(folder: Folder) -> set[str]:
    return {name_key(each.name) for each in folder.subfolders}


def _require_copy(inner: Folder, folder: Folder) -> None:
    """`inner` has class folders named like those beside it, as when an archive holds its dataset twice."""
    for path in inner.pictures_below(Notes()):
        twin = folder.path / path.relative_to(inner.path)
        if plain_role_of(inner.name) or not twin.is_file() or twin.stat().st_size != path.stat().st_size:
            raise ConfigError(
                f"{inner.shown} holds class folders like those beside it, and is not a copy of them; "
                f"if it is a split, move the others into {'test/' if role_of(inner.name) == 'train' else 'train/'}; "
                f"{_AS_CLASSES}"
            )


def _require_distinct_contents(classes: list[Folder]) -> None:
    """Folders that each hold the same subfolders may be splits or versions of a dataset, and not its classes."""
    contents = {}
    for each in sorted(classes, key=_size, reverse=True):
        inner = each
        while len(inner.subfolders) == 1:
            [inner] = inner.subfolders
        contents[each.name] = frozenset(_subfolder_keys(inner))
    for shared, count in Counter(filter(None, contents.values())).most_common(1):
        if count > 1 and 2 * count > len(classes):
            alike = [name for name in contents if contents[name] == shared]
            raise ConfigError(
                f"{some_of(alike)} each hold the folders {some_of(sorted(shared))}; "
                "either level may be the classes: "
                f"for the inner ones, name the splits as in {splits_setting(guess_splits(alike))}, or make one folder "
                "the source; for the outer ones, set input.splits=false"
            )
