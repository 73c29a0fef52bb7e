"""What a folder of pictures is: plain pictures, class folders, or splits of them."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass

from runner.config.input import InputSpec, spatial_axes
from runner.data.dataset import Dataset
from runner.data.file_tables import find_labels
from runner.data.folder_shapes import (
    AS_CLASSES,
    classes_have_splits,
    has_named_folders,
    has_splits,
    names_no_class,
    picture_count,
    require_copy,
    require_distinct_contents,
    require_no_wrapper,
    subfolder_keys,
)
from runner.data.folders import Folder
from runner.data.labels import name_key
from runner.data.notes import Notes
from runner.data.picture_sets import Listing, labelled_pictures, plain_pictures
from runner.data.splits import choose_splits, plain_role_of, role_of
from runner.data.targets import Hints
from runner.errors import ConfigError
from runner.phrases import some

_ALSO_CLASSES = ("train", "valid")  # Beside bus and car, or beside invalid.
_MOST_STRAYS = 5


@dataclass
class FolderReader:
    spec: InputSpec
    hints: Hints
    notes: Notes
    wants_labels: bool  # Then class folders win over any number of loose pictures beside them.

    def read(self, root: Folder) -> Dataset:
        named = [*(self.hints.classes or ()), *(name.removesuffix("/") for name in (self.spec.splits or {}).values())]
        folder = self._unwrap(root, set(map(name_key, named)), self.wants_labels)
        is_sorted = not self._is_loose(folder, self.wants_labels)
        if self.spec.splits or (is_sorted and self.spec.splits is None and has_splits(folder)):
            return self._choose(folder, self._split_folders(folder))
        if is_sorted and self.spec.splits is None and classes_have_splits(folder):
            return self._choose(folder, self._splits_in_classes(folder))
        if listing := self._listing(folder, self.wants_labels):
            return labelled_pictures({"train": listing}, self.spec, self.hints, self.notes)
        if not folder.pictures:
            raise ConfigError("; ".join(["it holds no images, IDX files or class folders", *self.notes.lines()]))
        for subfolder in folder.subfolders:
            advice = f"the glob '{folder.path / '**' / '*'}' takes them all"
            self.notes.pass_over(subfolder.shown, f"beside loose pictures; {advice}")
        return plain_pictures(folder.pictures, self.spec, self.notes)

    def _unwrap(self, folder: Folder, known: Collection[str], wants_labels: bool) -> Folder:
        """Steps into a lone subfolder, as unzipping leaves one, unless it is a class. `known` has names that are."""
        folder.note_clutter(self.notes)
        if len(folder.subfolders) != 1 or self._is_loose(folder, wants_labels):
            return folder
        [only] = folder.subfolders
        is_class = self._is_loose(only, wants_labels) or not has_named_folders(only)
        if name_key(only.name) in known or (is_class and not names_no_class(only)):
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
        return len(folder.pictures) >= statistics.median(map(picture_count, classes))

    def _split_folders(self, folder: Folder) -> dict[str, Listing | None]:
        """The labelled pictures of each subfolder that may be a split, by its name."""
        self._pass_over_strays(folder)
        given = {name.removesuffix("/").casefold() for name in (self.spec.splits or {}).values()}
        splits, known = {}, set(map(name_key, self.hints.classes or ()))
        for each in sorted(folder.subfolders, key=lambda each: role_of(each.name) != "train"):
            inner = self._unwrap(each, known, wants_labels=True)
            is_named = each.name.casefold() in given or role_of(each.name)
            if is_named or not known.isdisjoint(subfolder_keys(inner)):
                splits[f"{each.name}/"] = listing = self._listing(inner, True, known, each)
                known |= set(map(name_key, set(map(str, listing.labels.values())))) if listing else set()
            else:
                self.notes.pass_over(each.shown, "not a split; input.splits chooses them")
        return splits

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
                f"no class folders or table of labels were found for {some(list(splits))}; sort the pictures into a "
                f"folder for each class, or run without labels on {folder.path / list(splits)[-1]}; {AS_CLASSES}"
            )
        sizes = {name: len(listing.labels) if listing else None for name, listing in splits.items()}
        chosen = choose_splits(sizes, self.spec, self.notes)
        listings = {role: labelled[name] for role, name in chosen.items()}
        return labelled_pictures(listings, self.spec, self.hints, self.notes)

    def _listing(
        self, folder: Folder, wants_labels: bool, known: Collection[str] = (), split: Folder | None = None
    ) -> Listing | None:
        """The pictures with their labels, from class folders or else a table. None if there are no labels."""
        if self._is_loose(folder, wants_labels) and subfolder_keys(folder).isdisjoint(known):
            return find_labels(folder, split, self.spec, self.hints, self.notes, in_any_table=wants_labels)
        self._pass_over_strays(folder)
        classes = self._class_folders(folder, may_be_splits=split is None)
        labels = {path: each.name for each in classes for path in each.pictures_below(self.notes)}
        return Listing(folder.shown or "all", labels) if labels else None

    def _class_folders(self, folder: Folder, *, may_be_splits: bool) -> list[Folder]:
        classes, keys = [], subfolder_keys(folder)
        for each in folder.subfolders:
            if self.spec.splits is False or each.name in (self.hints.classes or ()):
                classes.append(each)
            elif len(subfolder_keys(each) & keys) > 1:
                require_copy(each, folder)
                self.notes.pass_over(each.shown, "a copy of the folders beside it")
            elif (
                may_be_splits and len(keys) > 2 and plain_role_of(each.name) and each.name.lower() not in _ALSO_CLASSES
            ):
                self.notes.pass_over(each.shown, f"a split without labels; {AS_CLASSES}")
            else:
                classes.append(each)
        are_listed = all(each.name in (self.hints.classes or ()) for each in classes)
        if may_be_splits and self.spec.splits is None and not are_listed:
            require_distinct_contents(classes)
            if spatial_axes(self.spec.layout) != "dhw":  # There, a class may well hold a folder for each scan.
                require_no_wrapper(classes)
        return classes

    def _pass_over_strays(self, folder: Folder) -> None:
        for path in folder.pictures:
            reason = f"in no class folder; the glob '{folder.path / '*'}' takes the loose pictures alone"
            self.notes.pass_over(folder.shown + path.name, reason)
