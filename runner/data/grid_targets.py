"""Targets that have a value for each cell: whether they are masks or images."""

from collections import Counter
from collections.abc import Sequence

from runner.data.dataset import Part
from runner.data.examples import ArrayExamples
from runner.data.masks import COLOUR, FEW_LEVELS, UNLABELLED, codes_of, count_codes, is_blurred_binary, mask_targets
from runner.data.notes import Notes
from runner.data.targets import Hints, Targets
from runner.errors import ConfigError

_SAMPLED_EXAMPLES = 32


def grid_targets(parts: Sequence[Part], hints: Hints, notes: Notes, *, are_called_masks: bool = False) -> list[Targets]:
    """`parts` hold each split's targets as they are stored."""
    largest = max(parts, key=lambda part: len(part.indices))
    counts = _sampled_codes(largest)
    if hints.loss == "cross_entropy" or (
        counts and not hints.wants_values and _are_masks(largest, counts, hints, are_called_masks=are_called_masks)
    ):
        return mask_targets(parts, hints, notes)
    stored = [part.examples for part in parts]
    if all(isinstance(each, ArrayExamples) and each.is_scaled for each in stored) and all(map(_holds_marks, parts)):
        stored = [each.unscaled() for each in stored if isinstance(each, ArrayExamples)]
    return [Targets("image", each, part.indices) for each, part in zip(stored, parts, strict=True)]


def _holds_marks(part: Part) -> bool:
    """Bytes that are all 0 or 1 are not a nearly black picture."""
    return all(part.examples.samples(index).max() <= 1 for index in part.indices)


def _sampled_codes(part: Part) -> Counter[int] | None:
    """None if the targets cannot be masks."""
    counts = Counter[int]()
    for index in part.indices[:: -(-len(part.indices) // _SAMPLED_EXAMPLES)]:
        if (codes := codes_of(part.examples.samples(index))) is None:
            return None
        counts.update(count_codes(codes))
        if len(counts) > 256:
            break
    return counts


def _are_masks(part: Part, counts: Counter[int], hints: Hints, *, are_called_masks: bool) -> bool:
    examples, levels = part.examples, [code for code in counts if code not in (*UNLABELLED, hints.ignore or 0)]
    are_files, are_few = examples.place(0) is not None, len(levels) <= FEW_LEVELS
    is_blurred = are_files and is_blurred_binary(counts)
    if min(levels, default=0) < 0:
        return False
    if hints.loss == "bce":
        return (are_few or is_blurred) and (are_files or examples.shape[-1] == 1)
    if hints.classes or hints.ignore is not None or (are_called_masks and (are_few or is_blurred)):
        return True
    if not (are_few or is_blurred or are_called_masks or examples.is_indexed):
        return False
    are_floats = examples.stored_dtype is not None and examples.stored_dtype.kind == "f"
    top = max(levels, default=0)
    if (top <= 1 and examples.count > 1) if are_floats else top < FEW_LEVELS or (examples.is_indexed and are_few):
        return True
    if hints.loss != "auto":
        return False
    found = "a few colours" if top >= COLOUR and are_few else f"{len(counts):,} different whole numbers"
    raise ConfigError(
        f"the targets hold {found}, so they may be masks or images; "
        "set train.loss to cross_entropy for masks of classes, or to mse or l1 for images"
    )
