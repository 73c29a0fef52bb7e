"""The one place that decides a labelled source's splits and classes, whatever kind of source it is."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from runner.config.input import ROLES, InputSpec, Role
from runner.data.dataset import Dataset, Part
from runner.data.labels import Classes, number_labels
from runner.data.notes import Notes, some_of
from runner.errors import ConfigError, brief, offer

# Of two splits for one role, the one whose whole name comes first here is taken.
_WORDS: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "validation"),
}
_WORD = rf"({'|'.join(_WORDS)})(?:[\W_]?(?:data|set|dataset|images?|imgs?|split))?"
_WHOLE_NAME = re.compile(_WORD)
_PART_OF_NAME = re.compile(rf"(?<![a-z]){_WORD}(?![a-z])")


class Group(NamedTuple):
    """Labelled examples that a source keeps together."""

    origin: str
    labels: np.ndarray  # As the source has them: numbers, names or one-hot rows.
    part: Callable[[np.ndarray], Part]  # Reads the examples, given their class numbers.


def role_of(name: str) -> Role | None:
    """What a name such as seg_train, PublicTest or valid says that its examples are for."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    roles = {_WORDS[word] for word in _PART_OF_NAME.findall(words) or _PART_OF_NAME.findall(name.lower())}
    return roles.pop() if len(roles) == 1 else None


def plain_role_of(name: str) -> Role | None:
    """Like `role_of`, for a name that can mean nothing else: test_set, but not test_tube."""
    return _WORDS[match[1]] if (match := _WHOLE_NAME.fullmatch(name.lower())) else None


def choose_splits(sizes: Mapping[str, int | None], spec: InputSpec, notes: Notes) -> dict[Role, str]:
    """Which name serves each role: as `input.splits` says, or else as the names do. None is the size without labels."""
    labelled = sorted((name for name in sizes if sizes[name] is not None), key=lambda name: -(sizes[name] or 0))
    unlabelled = [name for name in sizes if sizes[name] is None]
    for name in unlabelled:
        notes.pass_over(name, "no labels")
    chosen = _as_given(spec.splits, labelled, unlabelled) if spec.splits else _by_name(labelled)
    if "test" not in chosen and "validation" in chosen:
        chosen["test"] = chosen.pop("validation")
    for name in labelled:
        if name not in chosen.values():
            notes.pass_over(name, "not one of the splits in use; input.splits chooses them")
    return chosen


def labelled_dataset(groups: Mapping[Role, Group], given: Classes, *, are_names: bool = False) -> Dataset:
    """Numbers the classes across all the splits. With `are_names`, a label such as 7 is a name and not a number."""
    groups = {role: groups[role] for role in ROLES if role in groups}
    numbers, classes = number_labels([group.labels for group in groups.values()], given, are_names=are_names)

    def read(group: Group, labels: np.ndarray) -> Part:
        return replace(group.part(labels), origin=group.origin)

    parts = {role: partial(read, group, labels) for (role, group), labels in zip(groups.items(), numbers, strict=True)}
    evaluated = parts.pop("test" if "test" in parts else "train")()
    return Dataset(evaluated, training=parts.get("train"), validation=parts.get("validation"), classes=classes)


def splits_setting(chosen: Mapping[str, str]) -> str:
    """The override that makes this choice, ready for a shell."""
    names = {role: name.removesuffix("/") for role, name in chosen.items()}
    quoted = {role: name if re.fullmatch(r"[A-Za-z][\w.-]*", name) else f'"{name}"' for role, name in names.items()}
    return f"'input.splits={{{','.join(f'{role}:{name}' for role, name in quoted.items())}}}'"


def guess_splits(names: Sequence[str]) -> dict[str, str]:
    """An example for a message: names that tell their role take it, and the others, largest first, fill the rest."""
    guess: dict[str, str] = {role: name for name in reversed(names) if (role := role_of(name))}
    unknown = (name for name in names if not role_of(name))
    return guess | dict(zip((role for role in ("train", "test") if role not in guess), unknown, strict=False))


def _as_given(given: Mapping[Role, str], labelled: Collection[str], unlabelled: Collection[str]) -> dict[Role, str]:
    def key(name: str) -> str:
        return name.removesuffix("/").casefold()

    names = {key(name): name for name in labelled}
    for role, name in given.items():
        if key(name) not in names:
            fault = "has no labels" if key(name) in map(key, unlabelled) else "is not one of the source's splits"
            raise ConfigError(f"input.splits.{role}: {brief(name)} {fault}; {offer(name, names)}")
    return {role: name if name in labelled else names[key(name)] for role, name in given.items()}


def _by_name(names: Collection[str]) -> dict[Role, str]:
    if len(names) == 1:
        return {role_of(name) or "train": name for name in names}
    chosen, rivals = {}, list[str]()
    for role in ROLES:
        if ranked := sorted((_rank(name), name) for name in names if role_of(name) == role):
            chosen[role], *others = (name for rank, name in ranked if rank == ranked[0][0])
            rivals += [chosen[role], *others] if others else []
    unknown = [name for name in names if not role_of(name)]
    if rivals or (unknown and ("train" not in chosen or len(chosen) == 1)):
        raise ConfigError(
            f"it is not clear what {some_of(rivals or unknown)} should be used for; "
            f"name the splits to use, as in {splits_setting(guess_splits(list(names)))}"
        )
    return chosen


def _rank(name: str) -> int:
    name = name.removesuffix("/").lower()
    return list(_WORDS).index(name) if name in _WORDS else len(_WORDS) + (not plain_role_of(name))
