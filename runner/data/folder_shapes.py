"""What the names and nesting of folders say about them: splits, classes, wrappers, or too little to tell."""

from collections import Counter

from runner.data.folders import Folder
from runner.data.labels import name_key
from runner.data.notes import Notes
from runner.data.splits import guess_splits, plain_role_of, role_of, splits_setting
from runner.errors import ConfigError
from runner.phrases import some

_NO_CLASS_NAMES = ("images", "image", "imgs", "img", "data", "unknown", "unlabelled", "unlabeled")
_WRAPPER_RATIO = 4
AS_CLASSES = "if these folders are the classes, set input.splits=false"


def has_splits(folder: Folder) -> bool:
    """A name alone does not tell: train and test_tube are classes in well-known datasets."""
    named = [each for each in folder.subfolders if role_of(each.name)]
    sure = [each for each in named if 2 * len(named) >= len(folder.subfolders) or plain_role_of(each.name)]
    has_training = any(role_of(each.name) == "train" and has_named_folders(each) for each in sure)
    return has_training or len({role_of(each.name) for each in sure}) > 1


def classes_have_splits(folder: Folder) -> bool:
    """As in cats/train and cats/test."""
    roles = [{plain_role_of(inner.name) for inner in each.subfolders} - {None} for each in folder.subfolders]
    return all("train" in found and len(found) > 1 for found in roles)


def names_no_class(folder: Folder) -> bool:
    repeats_parent = folder.parent is not None and folder.name.lower() == folder.parent.name.lower()
    return bool(folder.name.lower() in _NO_CLASS_NAMES or plain_role_of(folder.name) or repeats_parent)


def has_named_folders(folder: Folder) -> bool:
    return len(folder.subfolders) > 1 or any(
        not names_no_class(each) or has_named_folders(each) for each in folder.subfolders
    )


def picture_count(folder: Folder) -> int:
    return sum(len(inner.pictures) for inner in folder.walk())


def subfolder_keys(folder: Folder) -> set[str]:
    return {name_key(each.name) for each in folder.subfolders}


def require_copy(inner: Folder, folder: Folder) -> None:
    """`inner` has class folders named like those beside it, as when an archive holds its dataset twice."""
    for path in inner.pictures_below(Notes()):
        twin = folder.path / path.relative_to(inner.path)
        if plain_role_of(inner.name) or not twin.is_file() or twin.stat().st_size != path.stat().st_size:
            raise ConfigError(
                f"{inner.shown} holds class folders like those beside it, and is not a copy of them; "
                f"if it is a split, move the others into {'test/' if role_of(inner.name) == 'train' else 'train/'}; "
                f"{AS_CLASSES}"
            )


def require_distinct_contents(classes: list[Folder]) -> None:
    """Folders that each hold the same subfolders may be splits or versions of a dataset, and not its classes."""
    contents = {}
    for each in sorted(classes, key=picture_count, reverse=True):
        inner = each
        while len(inner.subfolders) == 1:
            [inner] = inner.subfolders
        contents[each.name] = frozenset(subfolder_keys(inner))
    for shared, count in Counter(filter(None, contents.values())).most_common(1):
        if count > 1 and 2 * count > len(classes):
            alike = [name for name in contents if contents[name] == shared]
            raise ConfigError(
                f"{some(alike)} each hold the folders {some(sorted(shared))}; "
                "either level may be the classes: "
                f"for the inner ones, name the splits as in {splits_setting(guess_splits(alike))}, or make one folder "
                "the source; for the outer ones, set input.splits=false"
            )


def require_no_wrapper(classes: list[Folder]) -> None:
    """One folder of folders may be the dataset, and the others beside it a few figures or a split without labels."""
    nested = [each for each in classes if has_named_folders(each) and not each.pictures]
    if len(nested) == 1 and len(classes) > 1:
        others = [each for each in classes if each not in nested and not plain_role_of(each.name)]
        if picture_count(nested[0]) > _WRAPPER_RATIO * sum(map(picture_count, others)):
            raise ConfigError(
                f"{nested[0].shown} may hold the class folders, or be a class beside the other folders; "
                f"if it holds them, make {nested[0].path} the source; {AS_CLASSES}"
            )
