"""What was decided about a source, as plain data for the record and as lines for the terminal."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from runner.data.dataset import Dataset, Part
from runner.data.targets import Targets
from runner.phrases import some

_CLASSES_SHOWN = 12


class SplitSummary(TypedDict):
    examples: int
    origin: str


class DataSummary(TypedDict):
    notes: list[str]  # On everything that was passed over.
    classes: NotRequired[list[str]]  # Those of the splits below, if they have labels.
    targets: NotRequired[str]  # What they are, in a few words, unless they are classes.
    splits: NotRequired[dict[str, SplitSummary]]  # Of train, validation and test, those that the run uses.
    unused: NotRequired[dict[str, SplitSummary]]  # The source's others, if the run does not train.
    identical: NotRequired[int]  # Test examples that are also among the training examples.


def summary_lines(summary: DataSummary) -> list[str]:
    lines = [f"targets: {summary['targets']}"] if "targets" in summary else []
    if classes := summary.get("classes"):
        shown = ", ".join(classes[:_CLASSES_SHOWN]) + (", ..." if len(classes) > _CLASSES_SHOWN else "")
        lines.append(f"{len(classes):,} {'class' if len(classes) == 1 else 'classes'}: {shown}")
    if splits := summary.get("splits"):
        unused = f"; not used: {_sizes(summary['unused'])}" if summary.get("unused") else ""
        lines.append(_sizes(splits) + unused)
    if identical := summary.get("identical"):
        lines.append(f"test examples identical to a training example: {identical:,}")
    return lines + summary["notes"]


def _sizes(splits: Mapping[str, SplitSummary]) -> str:
    return ", ".join(f"{name} {split['examples']:,} ({split['origin']})" for name, split in splits.items())


def _in_words(targets: Targets) -> str:
    if targets.is_input:
        return "the clean inputs"
    what = {"numbers": "numbers", "multilabel": "several labels each", "mask": "masks", "image": "images"}[targets.kind]
    if place := targets.stored.place(targets.indices[0]):
        return f"{what}, such as {place}"
    return f"{what} ({some(targets.names)})" if targets.names and not targets.classes else what


def find_copies(parts: Sequence[Part]) -> list[list[tuple[int, int]]]:
    """Sets of identical examples, as (part, index). Only those that cheaper tests cannot tell apart are read whole."""
    groups = [[(number, int(index)) for number, part in enumerate(parts) for index in part.indices]]
    for tests in zip(*([*part.examples.sketches(), part.examples.contents] for part in parts), strict=True):
        alike: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for place, group in enumerate(groups):
            for number, index in group:
                alike.setdefault((place, hash(tests[number](index))), []).append((number, index))
        groups = [group for group in alike.values() if len(group) > 1]
    return groups


def summarise(dataset: Dataset, parts: Mapping[str, Part]) -> DataSummary:
    """`parts` are the splits that a run uses, by role."""
    summary = DataSummary(notes=list(dataset.notes))
    if not (targets := dataset.evaluated.targets):
        return summary
    used = list(parts.values())
    if targets.kind == "classes":
        summary["classes"] = dataset.class_names(np.unique(np.concatenate([np.asarray(part.labels) for part in used])))
    else:
        summary["targets"] = _in_words(targets)
        if targets.classes:
            summary["classes"] = dataset.class_names(np.arange(targets.classes))
    summary["splits"] = {role: {"examples": len(part.indices), "origin": part.origin} for role, part in parts.items()}
    if "train" not in parts:
        others = {"train": dataset.training, "validation": dataset.validation}
        summary["unused"] = {role: {"examples": s.size, "origin": s.origin} for role, s in others.items() if s}
    if dataset.validation and "train" in parts and "validation" not in parts:
        summary["notes"].append("passed over the validation split: train.validation is 0")
    are_files = dataset.evaluated.examples.place(0) is not None
    copies = find_copies(used) if are_files or "train" in parts else []
    if "train" in parts:
        roles = ([list(parts)[number] for number, _ in group] for group in copies)
        summary["identical"] = sum(group.count("test") for group in roles if "train" in group)
    if copies and are_files:
        first, second = (used[number].examples.place(index) for number, index in copies[0][:2])
        count = sum(len(group) - 1 for group in copies)
        summary["notes"].append(f"examples that repeat another: {count:,}, such as {first} and {second}; all are used")
    return summary
