"""Where a mask or image lies on its input, when the two differ in size."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from runner.data.dataset import Part
from runner.data.examples import Run
from runner.data.resampling import Span
from runner.errors import ShapeError, dims

Size: TypeAlias = tuple[int, ...]  # A shape without its channels.
_LIKELY_MARGIN = 16  # A few valid convolutions may trim this many cells.


class Alignment(NamedTuple):
    """Along each axis, a target has `scale` cells for each of its input's, less a `margin` shared by both ends."""

    scale: tuple[Fraction, ...]
    margin: tuple[int, ...]
    is_sure: bool = True

    def size(self, size: Size, key: str) -> Size:
        """Of the target, once the setting `key` has given its input this size."""
        cells = [length - margin for length, margin in zip(self.cells(size, key), self.margin, strict=True)]
        if min(cells) < 1:
            raise ShapeError(f"{key} leaves nothing of the targets, which are {dims(self.margin)} smaller than inputs")
        return tuple(cells)

    def cells(self, lengths: Sequence[int], key: str) -> list[int]:
        """Lengths in the input's cells, in the target's."""
        if not self.is_sure:
            raise ShapeError(
                f"{key} cannot move the targets with their inputs: they may be the inputs' middle, or the whole at "
                f"{self.scale[0]} of the size; leave {key} out"
            )
        cells = [length * scale for length, scale in zip(lengths, self.scale, strict=True)]
        if any(length.denominator > 1 for length in cells):
            raise ShapeError(
                f"{key} would cut through cells of the targets, which are {min(self.scale)} of their inputs' size; "
                f"choose sizes and offsets that are multiples of {max(scale.denominator for scale in self.scale)}"
            )
        return list(map(int, cells))

    def require_whole_view(self, key: str) -> None:
        self.cells([0] * len(self.scale), key)
        if any(self.margin):
            raise ShapeError(
                f"{key} cannot rescale the targets with their inputs, as they differ by a border of "
                f"{dims(list(map(abs, self.margin)))} cells; use targets of the inputs' size, or leave {key} out"
            )

    def spans(self, spans: Sequence[Span], key: str) -> list[Span]:
        """The part of the target that belongs to this part of the input."""
        size = self.size(tuple(span.cells for span in spans), key)
        return [
            Span(span.start * float(scale), span.step, cells)
            for span, scale, cells in zip(spans, self.scale, size, strict=True)
        ]


def align(parts: Sequence[Part]) -> Alignment:
    """The one rule that the sizes of all these examples and their targets follow."""
    pairs: dict[tuple[Size, Size], str] = {}  # With the name of a target.
    counts = Counter[tuple[Size, Size]]()
    for part in parts:
        targets = part.targets
        assert targets
        sizes = _sizes(part.examples.runs(part.indices)), _sizes(targets.stored.runs(targets.indices))
        found = list(zip(*sizes, strict=True))
        counts.update(found)
        pairs |= {
            pair: targets.stored.called(index) for pair, index in dict(zip(found, targets.indices, strict=True)).items()
        }
    rules = {pair: _rules(*pair) for pair in pairs}
    votes = Counter[Alignment]()
    for pair, count in counts.items():
        votes.update(dict.fromkeys(rules[pair], count))
    best = max(votes, key=lambda rule: votes[rule])
    usual = next(pair for pair in pairs if best in rules[pair])
    for (size, target), name in pairs.items():
        if best not in rules[size, target]:
            raise ShapeError(
                f"{name} is {dims(target)} for an input of {dims(size)}, but {pairs[usual]} is "
                f"{dims(usual[1])} for one of {dims(usual[0])}; all targets should fit their inputs in one way"
            )
    other = rules[usual][-1]
    may_be_trimmed = len(set(other.margin)) == 1 and 0 < other.margin[0] <= _LIKELY_MARGIN
    return best._replace(is_sure=not (best != other and votes[other] == votes[best] and may_be_trimmed))


def _sizes(runs: Sequence[Run]) -> list[Size]:
    return [size for shape, count in runs for size in [shape[:-1]] * count]


def _rules(size: Size, target: Size) -> list[Alignment]:
    """The likelier first."""
    if len(size) != len(target):
        raise ShapeError(f"an input of {dims(size)} cannot have a target of {dims(target)}; check input.layout")
    scale = tuple(map(Fraction, target, size))
    margin = tuple(length - cells for length, cells in zip(size, target, strict=True))
    scaled, trimmed = Alignment(scale, (0,) * len(size)), Alignment((Fraction(1),) * len(size), margin)
    is_multiple = all(1 in (each.numerator, each.denominator) for each in scale)
    is_scaled = (is_multiple and (len(set(scale)) == 1 or min(scale) >= 1)) or len(set(scale)) < len(set(margin))
    return [scaled, trimmed] if is_scaled else [trimmed, scaled]
