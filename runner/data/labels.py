"""Labels as class numbers, and the names of the classes."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import numpy as np

from runner import limits
from runner.data import ASSETS
from runner.data.cells import is_number, read_lines
from runner.data.folders import natural_order
from runner.data.guards import reading
from runner.errors import ConfigError, brief
from runner.machine import user_path

Classes: TypeAlias = Sequence[str] | None

_MISSING = ("", "?", "-", "-1", "-1.0", "na", "n/a", "#n/a", "nan", "null")


def given_classes(classes: Classes) -> tuple[Classes, list[Path]]:
    """The names that `input.classes` stands for, and the user's file that holds them, if it is one."""
    if not isinstance(classes, str):
        return classes, []
    is_shipped = classes == "imagenet"
    path = ASSETS / "imagenet.txt" if is_shipped else user_path(classes)
    with reading(path, "a list of class names"):
        return [_tidy(line) for line in read_lines(path) if line.strip()], [] if is_shipped else [path]


def name_key(name: str) -> str:
    """Equal for spellings of one name: Sea_Lion and sea lion, 00007 and 7."""
    plain = unicodedata.normalize("NFKC", _tidy(name)).casefold()
    return re.sub(r"^0+(?=\d+$)|(?<=\w)\.$", "", re.sub(r"[-_]", " ", plain))


def has_labels(labels: np.ndarray) -> bool:
    """Competitions fill the labels that they keep secret with -1, or leave them blank."""
    return any(str(label).strip().lower() not in _MISSING for label in labels.flat)


def number_labels(
    columns: Sequence[np.ndarray], given: Classes, *, are_names: bool = False
) -> tuple[list[np.ndarray], Classes]:
    """Each split's class numbers, and the classes' names. Labels that are numbers keep their values."""
    if not are_names and (numbers := _as_numbers(columns)):
        numbers = list(map(_class_numbers, numbers))
        if given and (highest := max(split.max(initial=0) for split in numbers)) >= len(given):
            raise ConfigError(f"input.classes has {len(given)} names, but labels go up to {highest}")
        return numbers, given
    return _number_names([column.astype(str).tolist() for column in columns], list(map(_tidy, given or ())))


def _as_numbers(columns: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    with suppress(ValueError):
        return [column.astype(np.float64) for column in columns]
    labels = {label for column in columns for label in column.astype(str).tolist()}
    words = sorted(label for label in labels if not is_number(label))
    if 0 < len(words) < len(labels) and all(word.lower() in _MISSING for word in words):
        raise ConfigError(f"the label {brief(words[0])} among numbers is a missing one; fill it in, or delete its row")
    return None


def _class_numbers(labels: np.ndarray) -> np.ndarray:
    wrong = ~((labels >= 0) & (labels < limits.CLASSES) & (labels == np.floor(labels)))
    if wrong.any():
        raise ConfigError(
            f"label {labels[wrong][0]:g} of example {wrong.argmax() + 1} is not a class; "
            f"labels are names, or whole numbers from 0 to {limits.CLASSES - 1:,}; "
            "for numbers to predict, set train.loss=mse"
        )
    return labels.astype(np.int32)


def _number_names(splits: Sequence[Sequence[str]], given: list[str]) -> tuple[list[np.ndarray], list[str]]:
    """Names are numbered in sorted order, or in the order of `given` if it lists them. Other `given` names rename."""
    tidied = [{label: _tidy(label) for label in set(split)} for split in splits]
    class_of = _merge_spellings([set(names.values()) for names in tidied], set(given))
    found = sorted(set(class_of.values()), key=natural_order)
    overlaps = not set(map(str.casefold, found)).isdisjoint(map(str.casefold, given))
    if set(found) <= set(given):
        found = given
    elif given and (overlaps or len(given) != len(found)):
        raise ConfigError(f"input.classes is {brief(given)}, but the labels are {brief(found)}")
    numbers = {name: number for number, name in enumerate(found)}
    return [
        np.array([numbers[class_of[names[label]]] for label in split], np.int32)
        for split, names in zip(splits, tidied, strict=True)
    ], given or found


def _merge_spellings(splits: Sequence[set[str]], given: set[str]) -> dict[str, str]:
    """The class of each name. Splits may spell a class differently, and the first split's spelling is kept."""
    spellings: dict[str, dict[str, None]] = {}
    for names in splits:
        for name in sorted(names):
            spellings.setdefault(name_key(name), {})[name] = None
    class_of: dict[str, str] = {}
    for key, alike in spellings.items():
        listed = given.intersection(alike)
        share_a_split = any(len(names.intersection(alike)) > 1 for names in splits)
        if len(listed) == 1 or not (listed or share_a_split):
            class_of |= dict.fromkeys(alike, next(iter(listed or alike)))
        elif listed or len(key) == 1:  # In a set of handwriting, A and a are two classes.
            class_of |= {name: name for name in alike}
        else:
            raise ConfigError(
                f"the labels {' and '.join(map(brief, alike))} may be one class or several; spell them alike, or list "
                "the classes in input.classes, with one spelling to merge them or with each to keep them apart"
            )
    return class_of


def _tidy(name: str) -> str:
    """Names that look the same are the same: macOS spells accents in two parts, and web pages have their own space."""
    return " ".join(unicodedata.normalize("NFC", name).split())
