"""What was decided about a source, as plain data for the record and as lines for the terminal."""

from typing import NotRequired, TypedDict

from runner.data.dataset import Part

_CLASSES_SHOWN = 12


class SplitSummary(TypedDict):
    examples: int
    origin: str


class DataSummary(TypedDict):
    notes: list[str]  # On everything that was passed over.
    classes: NotRequired[list[str]]  # Those of the splits below, if they have labels.
    splits: NotRequired[dict[str, SplitSummary]]  # Of train, validation and test, those that the run uses.
    identical: NotRequired[int]  # Test examples that are also among the training examples.


def summary_lines(summary: DataSummary) -> list[str]:
    lines = []
    if classes := summary.get("classes"):
        shown = ", ".join(classes[:_CLASSES_SHOWN]) + (", ..." if len(classes) > _CLASSES_SHOWN else "")
        lines.append(f"{len(classes):,} {'class' if len(classes) == 1 else 'classes'}: {shown}")
    if splits := summary.get("splits"):
        lines.append(", ".join(f"{name} {split['examples']:,} ({split['origin']})" for name, split in splits.items()))
    if identical := summary.get("identical"):
        lines.append(f"test examples identical to a training example: {identical:,}")
    return lines + summary["notes"]


def count_identical(test: Part, training: Part) -> int:
    """Each fingerprint costs more than the one before, and is taken only of the examples that still match."""
    groups = [dict.fromkeys(map(int, part.indices), 0) for part in (test, training)]
    for fingerprints in zip(test.examples.fingerprints(), training.examples.fingerprints(), strict=True):
        tested, trained = (
            {index: hash((key, fingerprint(index))) for index, key in group.items()}
            for group, fingerprint in zip(groups, fingerprints, strict=True)
        )
        common = set(tested.values()) & set(trained.values())
        groups = [{index: key for index, key in group.items() if key in common} for group in (tested, trained)]
    return len(groups[0])
