"""`train.augment`: random crops, flips, shifts and mixup, on any number of axes. Targets move with their inputs."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runner.config.training import Augment
from runner.data.alignment import Alignment
from runner.data.resampling import Span, resample
from runner.data.targets import IGNORE
from runner.layers.base import Array

_STRETCH = 4 / 3  # A random crop's sides change their ratio by up to this factor.


class TrainBatch(NamedTuple):
    values: Array
    targets: Array
    partners: Array | None = None  # Under mixup, the class numbers of the examples that were mixed in.
    share: float = 1.0  # Of the loss, for `targets`. The rest is for `partners`.


class Moves(NamedTuple):
    flipped: np.ndarray | None  # [N]
    offsets: np.ndarray | None  # [axes, N]: where each example's window starts.


class Motion(NamedTuple):
    """What is done to one array of a batch: first its crops, one span for each axis or none, then its moves."""

    crops: Sequence[Span]
    moves: Moves


class Draw(NamedTuple):
    """All the chance in augmenting one batch, so that the host and an accelerator do the same to it."""

    of_values: Motion | None
    of_targets: Motion | None  # None unless they are masks or images.
    share: float | None  # Under mixup, of each example in its blend.


class Augmenter:
    """For examples of one `size`. Targets have an `alignment` if they are masks or images."""

    def __init__(self, settings: Augment, size: Sequence[int], alignment: Alignment | None = None) -> None:
        self._settings, self._size, self._alignment = settings, tuple(size), alignment
        self.is_off = settings == Augment()
        self._reach = min(settings.shift, max(size))
        # A target that is coarser than its input can follow only steps of whole cells.
        self._steps = [scale.denominator for scale in alignment.scale] if alignment else [1] * len(size)
        if alignment and self._reach:
            alignment.cells([min(step, self._reach) for step in self._steps], "train.augment.shift")
        if alignment and settings.crop:
            alignment.require_whole_view("train.augment.crop")

    def draw(self, count: int, rng: np.random.Generator, own_rng: Callable[[], np.random.Generator]) -> Draw:
        """Moves come from `rng`, the rest from the batch's own. Recorded runs depend on their order and shapes."""
        if self.is_off:
            return Draw(None, None, None)
        own = own_rng() if self._settings.crop or self._settings.mixup else rng  # Seeding one takes a while.
        motion = Motion(self._draw_crops(count, own) if self._settings.crop else [], self._draw_moves(count, rng))
        share = float(own.beta(alpha, alpha)) if (alpha := self._settings.mixup) else None
        return Draw(motion, self._alignment and _followed(motion, self._alignment), share)

    def _draw_moves(self, count: int, rng: np.random.Generator) -> Moves:
        flipped = rng.random(count) < 0.5 if self._settings.flip else None
        if not (reach := self._reach):
            return Moves(flipped, None)
        offsets = rng.integers(2 * reach + 1, size=(len(self._size), count)) - reach
        return Moves(flipped, offsets - np.fmod(offsets, np.array(self._steps)[:, None]))

    def _draw_crops(self, count: int, rng: np.random.Generator) -> list[Span]:
        axes = len(self._size)
        sides = np.log(rng.uniform(self._settings.crop, 1, count)) / axes  # Of the whole, were they all alike.
        stretch = rng.uniform(-0.5, 0.5, (axes, count)) * math.log(_STRETCH)
        stretch -= stretch.mean(0)
        stretch *= np.minimum(-sides / np.maximum(stretch.max(0), 1e-9), 1)  # Less, where it would stick out.
        shares = np.minimum(np.exp(sides + stretch), 1)
        return [Span(rng.uniform(0, 1 - share) * n, share, n) for share, n in zip(shares, self._size, strict=True)]


def _followed(motion: Motion, alignment: Alignment) -> Motion:
    """On the grid of the targets."""
    crops, moves = motion
    if moves.offsets is not None:
        scale = np.array(alignment.scale, float)[:, None]
        moves = moves._replace(offsets=np.rint(moves.offsets * scale).astype(int))
    return Motion(crops and alignment.spans(crops, "train.augment.crop"), moves)


def augmented(values: Array, targets: Array | None, draw: Draw, move: Callable[[Array, Motion], Array]) -> TrainBatch:
    """Without `targets`, the values are their own. `move` takes [N, ..., W, C]; it is `moved` for NumPy's arrays."""
    targets = values if targets is None else targets
    values, has_classes = move(values, draw.of_values) if draw.of_values else values, targets.dtype.kind == "i"
    if motion := draw.of_targets:
        targets = move(targets[..., None], motion)[..., 0] if has_classes else move(targets, motion)
    if (share := draw.share) is None:
        return TrainBatch(values, targets)
    xp = values.__array_namespace__()

    def blended(x: Array) -> Array:
        """Each example with the one before it. The batch is already in random order."""
        return xp.asarray(x * share + xp.roll(x, 1, 0) * (1 - share), x.dtype)

    if has_classes:
        return TrainBatch(blended(values), targets, xp.roll(targets, 1, 0), share)
    return TrainBatch(blended(values), blended(targets))


def moved(x: np.ndarray, motion: Motion) -> np.ndarray:
    (crops, moves), is_mask = motion, x.dtype.kind == "i"
    if crops:
        exact = x.dtype if is_mask else np.promote_types(x.dtype, np.float32)
        x = resample(x, crops, exact).astype(x.dtype, copy=False)
    if moves.flipped is not None:
        x = x.copy()
        cells = x.view(f"V{x.shape[-1] * x.itemsize}")[..., 0]  # Whole cells copy faster than their channels do.
        cells[moves.flipped] = cells[moves.flipped, ..., ::-1]
    if moves.offsets is not None:
        size, reach = x.shape[1:-1], int(abs(moves.offsets).max())
        padding = [(0, 0), *[(reach, reach)] * len(size), (0, 0)]
        # Repeating the edge suits any `mean` and `std`, where a fixed fill would not.
        padded = np.pad(x, padding, constant_values=IGNORE) if is_mask else np.pad(x, padding, "edge")
        windows = sliding_window_view(padded, x.shape[1:], axis=tuple(range(1, x.ndim)))
        x = windows[np.arange(len(x)), *(moves.offsets + reach), 0]
    return np.ascontiguousarray(x)
