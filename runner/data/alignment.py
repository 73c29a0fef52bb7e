"""Where a mask or image lies on its input, when the two differ in size."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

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


def align(pairs: Mapping[tuple[Size, Size], int], name: Callable[[int], str]) -> Alignment:
    """The one rule that all pairs of an input's and its target's size follow. Each pair has an example, to `name`."""
    rules = {pair: _rules(*pair) for pair in pairs}
    votes = Counter(rule for found in rules.values() for rule in dict.fromkeys(found))
    best = max(votes, key=lambda rule: votes[rule])
    usual = next(pair for pair in pairs if best in rules[pair])
    for (size, target), example in pairs.items():
        if best not in rules[size, target]:
            raise ShapeError(
                f"{name(example)} is {dims(target)} for an input of {dims(size)}, but {name(pairs[usual])} is "
                f"{dims(usual[1])} for one of {dims(usual[0])}; all targets should fit their inputs in one way"
            )
    other = next(rule for rule in reversed(rules[usual]))
    may_be_trimmed = len(set(other.margin)) == 1 and 0 < other.margin[0] <= _LIKELY_MARGIN
    return best._replace(is_sure=not (best != other and votes[other] == votes[best] and may_be_trimmed))


def _rules(size: Size, target: Size) -> list[Alignment]:
    """The likelier first."""
    scale = tuple(map(Fraction, target, size))
    margin = tuple(length - cells for length, cells in zip(size, target, strict=True))
    scaled, trimmed = Alignment(scale, (0,) * len(size)), Alignment((Fraction(1),) * len(size), margin)
    is_multiple = all(1 in (each.numerator, each.denominator) for each in scale)
    is_scaled = (is_multiple and (len(set(scale)) == 1 or min(scale) >= 1)) or len(set(scale)) < len(set(margin))
    return [scaled, trimmed] if is_scaled else [trimmed, scaled]
