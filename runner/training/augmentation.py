"""`train.augment`: random crops, flips, shifts and mixup, on any number of axes. Targets move with their inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from runner.config.training import Augment
from runner.data.alignment import Alignment
from runner.data.resampling import Span, resample
from runner.data.targets import IGNORE

_STRETCH = 4 / 3  # A random crop's sides change their ratio by up to this factor.


class TrainBatch(NamedTuple):
    values: np.ndarray
    targets: np.ndarray
    partners: np.ndarray | None = None  # Under mixup, the class numbers of the examples that were mixed in.
    share: float = 1.0  # Of the loss, for `targets`. The rest is for `partners`.


class Moves(NamedTuple):
    flipped: np.ndarray | None  # [N]
    offsets: np.ndarray | None  # [axes, N]: where each example's window starts.


class Augmenter:
    """For examples of one `size`. Targets have an `alignment` if they are masks or images."""

    def __init__(self, settings: Augment, size: Sequence[int], alignment: Alignment | None = None) -> None:
        self._settings, self._size, self._alignment = settings, tuple(size), alignment
        self._reach = min(settings.shift, max(size))
        # A target that is coarser than its input can follow only steps of whole cells.
        self._steps = [scale.denominator for scale in alignment.scale] if alignment else [1] * len(size)
        if alignment and self._reach:
            alignment.cells([min(step, self._reach) for step in self._steps], "train.augment.shift")
        if alignment and settings.crop:
            alignment.require_whole_view("train.augment.crop")

    def draw(self, count: int, rng: np.random.Generator) -> Moves:
        """Recorded runs depend on the order and the shapes of these draws."""
        flipped = rng.random(count) < 0.5 if self._settings.flip else None
        if not (reach := self._reach):
            return Moves(flipped, None)
        offsets = rng.integers(2 * reach + 1, size=(len(self._size), count)) - reach
        return Moves(flipped, offsets - np.fmod(offsets, np.array(self._steps)[:, None]))

    def move(self, values: np.ndarray, targets: np.ndarray, moves: Moves, rng: np.random.Generator) -> TrainBatch:
        """Crops, flips and shifts."""
        crops = self._draw_crops(len(values), rng) if self._settings.crop else []
        values = _moved(values, crops, moves)
        if alignment := self._alignment:
            is_mask = targets.dtype.kind == "i"
            crops = crops and alignment.spans(crops, "train.augment.crop")
            if moves.offsets is not None:
                scale = np.array(alignment.scale, float)[:, None]
                moves = moves._replace(offsets=np.rint(moves.offsets * scale).astype(int))
            targets = _moved(targets[..., None], crops, moves)[..., 0] if is_mask else _moved(targets, crops, moves)
        return TrainBatch(values, targets)

    def mix(self, batch: TrainBatch, rng: np.random.Generator) -> TrainBatch:
        """Blends each example with the one before it. The batch is already in random order."""
        if not (alpha := self._settings.mixup):
            return batch
        share = float(rng.beta(alpha, alpha))

        def blended(x: np.ndarray) -> np.ndarray:
            return np.asarray(x * share + np.roll(x, 1, 0) * (1 - share), x.dtype)

        if batch.targets.dtype.kind == "i":
            return TrainBatch(blended(batch.values), batch.targets, np.roll(batch.targets, 1, 0), share)
        return TrainBatch(blended(batch.values), blended(batch.targets))

    def _draw_crops(self, count: int, rng: np.random.Generator) -> list[Span]:
        axes = len(self._size)
        sides = np.log(rng.uniform(self._settings.crop, 1, count)) / axes  # Of the whole, were they all alike.
        stretch = rng.uniform(-0.5, 0.5, (axes, count)) * math.log(_STRETCH)
        stretch -= stretch.mean(0)
        stretch *= np.minimum(-sides / np.maximum(stretch.max(0), 1e-9), 1)  # Less, where it would stick out.
        shares = np.minimum(np.exp(sides + stretch), 1)
        return [Span(rng.uniform(0, 1 - share) * n, share, n) for share, n in zip(shares, self._size, strict=True)]


def _moved(x: np.ndarray, crops: Sequence[Span], moves: Moves) -> np.ndarray:
    """`x` is [N, ..., W, C]."""
    is_mask = x.dtype.kind == "i"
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
