"""Folders of pictures whose targets are pictures too, such as images/ beside masks/."""

from collections.abc import Collection, Sequence
from pathlib import Path

from runner.config.input import InputSpec
from runner.data.dataset import Dataset
from runner.data.folders import Folder, natural_order
from runner.data.given_targets import MASK_WORDS, with_target_pictures
from runner.data.notes import Notes
from runner.data.pairing import words_of
from runner.data.picture_sets import Listing, labelled_pictures
from runner.data.splits import choose_splits, role_of
from runner.data.targets import Hints

_INPUT_WORDS = {"image", "images", "img", "imgs", "jpegimages", "input", "inputs", "photos", "frames", "volumes"}
_TARGET_WORDS = MASK_WORDS | {"target", "targets", "output", "outputs", "gt", "groundtruth", "truth", "depth"}
# These may be the names of two classes, so they are pairs only for a loss that compares images.
_DEGRADED_WORDS = {"noisy", "blur", "blurry", "blurred", "low", "lr", "x", "hazy", "rainy", "source", "raw"}
_RESTORED_WORDS = {"clean", "sharp", "high", "hr", "y", "clear"}


class PairedFolders:
    def __init__(self, root: Folder, spec: InputSpec, hints: Hints, notes: Notes, *, wants_labels: bool) -> None:
        self._spec, self._hints, self._notes, self._wants_labels = spec, hints, notes, wants_labels
        self._root, self._folders = root, [folder for folder in root.walk(with_annotations=True) if folder.pictures]
        self._is_for_cells = hints.wants_values or hints.loss == "bce"  # Then pairs count even inside class folders.
        self._input_words = _INPUT_WORDS | (_DEGRADED_WORDS if hints.wants_values else set())
        self._target_words = _TARGET_WORDS | (_RESTORED_WORDS if hints.wants_values else set())

    def read(self) -> Dataset | None:
        """None unless the pictures are inputs and their targets."""
        inputs, targets = self._sides()
        if not targets or self._spec.splits is False:
            return None
        splits, targets_of = self._by_split(inputs), self._by_split(targets)
        if targets_of.keys() == {"all"}:
            targets_of = dict.fromkeys(splits, targets)
        roles = {role_of(name) for name in targets_of}
        dataset = self._dataset(splits, [name for name in splits if name in targets_of or role_of(name) in roles])
        files = set(dataset.files)
        used = {role_of(name) for name, paths in splits.items() if paths[0] in files}
        wanted = dict.fromkeys(path for name, paths in targets_of.items() if role_of(name) in used for path in paths)
        return with_target_pictures(dataset, list(wanted) or targets, self._spec, self._hints, self._notes)

    def read_inputs(self, targets: Collection[Path]) -> Dataset | None:
        """The pictures alone, in their splits, where `input.target` gives the `targets`."""
        pictures = self._sides()[0] or [path for folder in self._folders for path in folder.pictures]
        taken = {path.resolve() for path in targets}
        splits = self._by_split([path for path in pictures if not taken or path.resolve() not in taken] or pictures)
        return self._dataset(splits, list(splits)) if pictures else None

    def _dataset(self, splits: dict[str, list[Path]], with_targets: Collection[str]) -> Dataset:
        for folder in self._root.walk(with_annotations=True):
            folder.note_clutter(self._notes, with_annotations=False)
        sizes = {name: len(paths) if name in with_targets else None for name, paths in splits.items()}
        chosen = choose_splits(sizes, self._spec, self._notes)
        listings = {role: Listing(name, dict.fromkeys(splits[name], "")) for role, name in chosen.items()}
        spec = self._spec.model_copy(update={"target": "input"})  # Their labels are not wanted.
        return labelled_pictures(listings, spec, self._hints, self._notes)

    def _sides(self) -> tuple[list[Path], list[Path]]:
        """The inputs and the targets, by the names of their folders or else by the ending of their own."""
        sides: dict[str | None, list[Folder]] = {"input": [], "target": [], None: []}
        above = set()
        for folder in self._folders:
            names = folder.shown.split("/")[:-1]
            depth = next((i for i in reversed(range(len(names))) if self._side(names[i])), None)
            sides[None if depth is None else self._side(names[depth])].append(folder)
            if depth is not None:
                above.add(tuple(name for name in names[:depth] if not role_of(name)))
        inputs, targets, others = ([path for folder in side for path in folder.pictures] for side in sides.values())
        # In cats/images and cats/masks, the outer folders are classes.
        if inputs and targets and len(others) < len(inputs) and (len(above) == 1 or self._is_for_cells):
            for folder in sides[None]:
                self._notes.pass_over(folder.shown or folder.pictures[0].name, "neither inputs nor their targets")
            return inputs, targets
        return self._sides_by_ending() if self._wants_labels else ([], [])

    def _side(self, name: str) -> str | None:
        words = set(words_of(name))
        if name in (self._hints.classes or ()):
            return None
        is_target = words & self._target_words and not words & {"no", "not", "with", "without"}
        return "target" if is_target else "input" if words & self._input_words else None

    def _sides_by_ending(self) -> tuple[list[Path], list[Path]]:
        """As in a.jpg beside a_mask.png."""
        places = {tuple(name for name in folder.shown.split("/") if not role_of(name)) for folder in self._folders}
        inputs, targets = list[Path](), list[Path]()
        are_cases = all(len(folder.pictures) <= 2 for folder in self._folders)  # A folder for each pair.
        for folder in self._folders if len(places) == 1 or are_cases or self._is_for_cells else ():
            plain = [path for path in folder.pictures if self._target_words.isdisjoint(words_of(path.stem))]
            if not plain:  # It is a class, such as people in masks.
                return [], []
            inputs += plain
            targets += sorted(set(folder.pictures) - set(plain), key=natural_order)
        return (inputs, targets) if inputs and 2 * len(targets) > len(inputs) else ([], [])

    def _by_split(self, paths: Sequence[Path]) -> dict[str, list[Path]]:
        """By the innermost folder whose name is that of a split. Everything is `all` unless there are two."""
        given = {name.removesuffix("/").casefold() for name in (self._spec.splits or {}).values()}
        names = {}
        for folder in self._folders:
            found = [name for name in folder.shown.split("/") if name.casefold() in given or role_of(name)]
            names[folder.path] = f"{found[-1]}/" if found else "all"
        splits: dict[str, list[Path]] = {}
        for path in paths:
            splits.setdefault(names[path.parent], []).append(path)
        is_split = given or (self._spec.splits is None and len(set(map(role_of, names.values())) - {None}) > 1)
        return splits if is_split else {"all": list(paths)}
