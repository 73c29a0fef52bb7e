"""The one place that decides a labelled source's splits and classes, whatever kind of source it is."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from runner.config.input import ROLES, InputSpec, Role
from runner.data.dataset import Dataset, Part, Unread
from runner.data.grid_targets import grid_targets
from runner.data.notes import Notes
from runner.data.row_targets import row_targets
from runner.data.targets import Hints, Targets
from runner.errors import ConfigError, brief, offer
from runner.phrases import some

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
    size: int
    targets: np.ndarray | Part | None  # As the source has them: a value or a row for each example, or else a grid.
    part: Callable[[Targets | None], Part]  # Reads the examples.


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


def read_targets(
    splits: Sequence[np.ndarray | Part],
    hints: Hints,
    notes: Notes,
    columns: Sequence[str] = (),
    are_names: bool = False,
) -> list[Targets]:
    """Decides their kind and their classes across all the splits."""
    if not (grids := [split for split in splits if isinstance(split, Part)]):
        return row_targets(list(map(np.asarray, splits)), hints, columns, are_names=are_names)
    if len(grids) < len(splits):
        raise ConfigError("the targets of its splits differ in their number of axes")
    return grid_targets(grids, hints, notes)


def labelled_dataset(
    groups: Mapping[Role, Group], hints: Hints, notes: Notes, columns: Sequence[str] = (), *, are_names: bool = False
) -> Dataset:
    """`columns` name the values in a row of targets. With `are_names`, a label such as 7 is a name, not a number."""
    groups = {role: groups[role] for role in ROLES if role in groups}
    stored = {role: group.targets for role, group in groups.items() if group.targets is not None}
    found = read_targets(list(stored.values()), hints, notes, columns, are_names) if stored else []
    targets = dict(zip(stored, found, strict=True))

    def read(role: Role) -> Part:
        return replace(groups[role].part(targets.get(role)), origin=groups[role].origin)

    parts = {role: Unread(group.size, group.origin, partial(read, role)) for role, group in groups.items()}
    evaluated = parts.pop("test" if "test" in parts else "train").read()
    classes = found[0].names if found and found[0].classes else None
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
            f"it is not clear what {some(rivals or unknown)} should be used for; "
            f"name the splits to use, as in {splits_setting(guess_splits(list(names)))}"
        )
    return chosen


def _rank(name: str) -> int:
    name = name.removesuffix("/").lower()
    return list(_WORDS).index(name) if name in _WORDS else len(_WORDS) + (not plain_role_of(name))
